"""A download that works beside live fragments. `st.download_button` loses its file to their next two refreshes."""

import uuid
from collections.abc import Callable

import pandas as pd
import streamlit as st

from rlviz.ui.widgets.chart import STATIC

MOST_CELLS = 12_000_000
"""What fits in one message to the browser."""
_save = st.components.v2.component("rlviz_download", js=(STATIC / "download.js").read_text("utf-8"))


@st.fragment
def csv_button(rows: Callable[[], pd.DataFrame], name: str, help: str) -> None:
    """Call it outside any live fragment, which would take the file away again."""
    with st.container(width=70, gap=None):
        if not st.button("CSV", icon=":material/download:", help=help):
            return
        table = rows()
        if table.size > MOST_CELLS:
            st.toast(f"A download holds {MOST_CELLS // table.shape[1]:,} rows at most. Filter them, or use Python.")
        else:
            _save(data={"name": name, "text": table.to_csv(index=False), "id": uuid.uuid4().hex})
