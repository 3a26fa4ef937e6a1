"""Links between pages. The browser follows them as it follows its Back button, which stops the page's timers first.

`st.switch_page` is undone by a timer that ticks during it, and `st.page_link` lets this page's query override its own.
"""

from collections.abc import Mapping, Sequence
from html import escape
from urllib.parse import urlencode

import streamlit as st

from rlviz.ui.widgets.chart import STATIC

Query = Mapping[str, str | Sequence[str]]
LAB = ""
"""The first page has no name in the URL."""
SIDEBAR_KEYS = ("run", "guide")
DESTINATION = "destination"
_links = st.components.v2.component("rlviz_links", js=(STATIC / "links.js").read_text("utf-8"))


def link(label: str, page: str, query: Query, chart: str = "") -> str:
    """HTML. Once there, the browser scrolls to `chart`, which is a chart's key or a strip's signal, and outlines it."""
    address = _address(page, query) + f"#{chart}" * bool(chart)
    return f'<a class="rl-link" href="{escape(address)}">{escape(label)}</a>'


def go_to(page: str, query: Query) -> None:
    aim_at(page, query)
    st.rerun()


def aim_at(page: str, query: Query) -> None:
    st.session_state[DESTINATION] = page, _address(page, query)


def follow_links(page: str) -> bool:
    """Whether the tab is about to leave this page. It is asked to at every rerun until it has."""
    wanted, address = st.session_state.get(DESTINATION, (page, None))
    leaving = wanted != page
    if not leaving:
        st.session_state.pop(DESTINATION, None)
    _links(key="links", data={"page": page, "destination": address if leaving else None})
    return leaving


def _address(page: str, query: Query) -> str:
    """It keeps the sidebar's choices, but for those that the query names. An empty list leaves a key out."""
    kept = {key: st.query_params[key] for key in SIDEBAR_KEYS if key in st.query_params}
    return f"./{page}?{urlencode({**kept, **query}, doseq=True)}".removesuffix("?")
