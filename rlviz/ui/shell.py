"""What surrounds every page: navigation, the sidebar, and the choice of a run."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import NamedTuple

import streamlit as st

from rlviz.agents.registry import AGENTS
from rlviz.config.description import OFFERS, Offer
from rlviz.store.runs import Listing, list_runs
from rlviz.ui import sidebar
from rlviz.ui.guided.guide import guide
from rlviz.ui.server import read_only, require_gate, runs_root
from rlviz.ui.view import RunView, view_of
from rlviz.ui.widgets.chart import STATIC, serve_plotly
from rlviz.ui.widgets.links import LAB, follow_links, go_to
from rlviz.ui.widgets.text import code, errors_shown, notice

PAGES = {
    "pages/lab.py": ("Lab", "science"),
    "pages/memory.py": ("Memory", "scatter_plot"),
    "pages/replay.py": ("Replay", "replay"),
    "pages/policy.py": ("Policy", "alt_route"),
    "pages/network.py": ("Network", "account_tree"),
    "pages/compare.py": ("Compare", "stacked_line_chart"),
}


class Visit(NamedTuple):
    listing: Listing
    run: RunView | None


_visit: ContextVar[Visit] = ContextVar("visit")


def main() -> None:
    require_gate()
    st.set_page_config(page_icon=str(STATIC / "icon.svg"), layout="wide", initial_sidebar_state=280)
    pages = [st.Page(path, title=title, icon=f":material/{icon}:") for path, (title, icon) in PAGES.items()]
    page = st.navigation(pages, position="top")
    st.set_page_config(page_title=f"{page.title} · rlviz")
    st.logo(str(STATIC / "logo.svg"), icon_image=str(STATIC / "icon.svg"))
    st.html(STATIC / "style.css")
    serve_plotly()
    leaving = follow_links(page.url_path)
    if page.url_path != LAB and not leaving:
        sidebar.close_forms()
    entered = _visit.set(_choose_run())
    try:
        with errors_shown():
            page.run()
    finally:
        _visit.reset(entered)


def visit() -> Visit:
    """The runs, and the chosen one if there is any."""
    if _visit.get(None) is None:
        # On a server that has not yet run app.py, a deep link runs its page alone.
        main()
        st.stop()
    return _visit.get()


def page_run(offer: Offer, *, about: str, otherwise: Callable[[RunView], None] | None = None) -> RunView:
    """A page's first call. Where the chosen run does not offer this, it says so, offers another, and stops.

    `about` then heads the page, and `otherwise` draws what the page can still do for such a run.
    """
    listing, run = visit()
    if run is None or not run.state.offers(offer):
        st.title(about)
        _offer_another(listing, run, offer)
        if run and otherwise:
            otherwise(run)
        st.stop()
    return run


def choose_view(views: Iterable[str], first: str | None = None) -> str:
    """One of a page's views, kept in the URL. Unlike tabs, the others do no work."""
    names = list(views)
    if st.session_state.get("view") not in names:  # Another page's, which Streamlit would put back into the URL.
        st.session_state.pop("view", None)
    return st.segmented_control(
        "View",
        names,
        default=first or names[0],
        required=True,
        key="view",
        bind="query-params",
        label_visibility="collapsed",
    )


def _offer_another(listing: Listing, run: RunView | None, offer: Offer) -> None:
    reason = f"{run.name} ({run.state.description.title}) has no {OFFERS[offer]}." if run else "There are no runs yet."
    agents = [name for name, spec in AGENTS.items() if offer in spec.description.offers]
    wanted = f"{AGENTS[agents[0]].title} run" if len(agents) == 1 else "run"
    notice(f"{reason} This page looks inside a {wanted}.")
    fitting = [name for name, state in listing.runs.items() if state.offers(offer)]
    with st.container(horizontal=True):
        for name in fitting[:3]:
            st.button(f"Open {code(name)}", key=f"open/{name}", on_click=sidebar.show_run, args=[name])
        if not read_only() and st.button(f"Start a {wanted}", icon=":material/add:", type="primary"):
            start_another(agents[0])


def start_another(agent: str) -> None:
    """Go to the form for a new run. It opens with that agent, if there is one of that name."""
    st.session_state[sidebar.NEW_RUN] = agent
    go_to(LAB, {})


def _choose_run() -> Visit:
    names = sidebar.folder_names()
    listing, run = list_runs(runs_root()), None
    messages = st.container()
    with st.sidebar:
        name, complaint = sidebar.pick_run(listing)
    with messages, errors_shown():
        if complaint:
            notice(complaint, "warning")
        run = view_of(runs_root() / name).refresh() if name else None
    with st.sidebar:
        sidebar.follow(run, names)
        if not listing.runs:
            st.caption(f"No runs yet. They will be kept in {code(str(runs_root()))}.")
        if read_only():
            st.caption(":material/visibility: Read-only, since this server listens on the network.")
        elif run and st.button("New run", icon=":material/add:", width="stretch"):
            start_another(run.state.config.agent)
        if listing.unreadable:
            with st.expander(f"Skipped folders ({len(listing.unreadable)})"):
                st.text("\n\n".join(list(listing.unreadable.values())[:20]))
    with messages, errors_shown():
        guide(listing, run)
    return Visit(listing, run)
