"""Downloads that work beside live fragments. `st.download_button` loses its file to their next two refreshes."""

import base64
import uuid
from collections.abc import Callable

import pandas as pd
import streamlit as st

from rlviz.errors import RlvizError
from rlviz.export.spreadsheet import csv_text
from rlviz.ui.widgets.chart import STATIC
from rlviz.ui.widgets.text import code

MOST_CELLS = 9_000_000
"""What fits in one message to the browser."""
_save = st.components.v2.component("rlviz_download", js=(STATIC / "download.js").read_text("utf-8"))


@st.fragment
def download_button(label: str, content: Callable[[], bytes], name: str, help: str) -> None:
    """Call it outside any live fragment, which would take the file away again."""
    with st.container(width="content", gap=None, key=f"file-{label}"):
        if not st.button(label, icon=":material/download:", help=help):
            return
        try:
            data = content()
        except RlvizError as error:
            st.toast(code(str(error)))
        else:
            _save(
                data={
                    "name": name,
                    "base64": base64.b64encode(data).decode(),
                    "size": len(data),
                    "id": uuid.uuid4().hex,
                }
            )


def csv_button(rows: Callable[[], pd.DataFrame], name: str, help: str) -> None:
    def content() -> bytes:
        if (table := rows()).size > MOST_CELLS:
            raise RlvizError(
                f"A download holds {MOST_CELLS // table.shape[1]:,} rows at most. Filter them, or use Python."
            )
        return csv_text(table).encode()

    download_button("CSV", content, name, help)
