"""The form that brings in another program's logs as a run."""

import streamlit as st

from rlviz.errors import RlvizError
from rlviz.importing import LARGEST_MEGABYTES, import_files
from rlviz.ui.server import read_only, require_control, runs_root
from rlviz.ui.text import errors_shown, notice

IMPORTED_RUN = "imported run"
"""A key in the session's state: the name and the notes of the run that was last uploaded."""


def upload_form() -> None:
    """After an import the whole page runs again, so that it lists the new run."""
    locked = read_only()
    with st.form("upload", clear_on_submit=True, border=False):
        uploads = st.file_uploader(
            "The files of one run: Stable-Baselines3's `monitor.csv` or `progress.csv`, or TensorBoard's event files",
            accept_multiple_files=True,
            max_upload_size=LARGEST_MEGABYTES,
            disabled=locked,
            key="upload/files",
        )
        with st.container(horizontal=True, vertical_alignment="bottom"):
            name = st.text_input("The run's name", placeholder="automatic", disabled=locked, key="upload/name").strip()
            pressed = st.form_submit_button("Import", icon=":material/upload:", disabled=locked, key="upload/import")
    if pressed:
        st.session_state.pop(IMPORTED_RUN, None)
        with errors_shown(), st.spinner("Reading…"):
            require_control()
            files = {upload.name: upload.getvalue() for upload in uploads}
            if not files:
                raise RlvizError(f"Choose a file first, of up to {LARGEST_MEGABYTES} MB.")
            if len(files) < len(uploads):
                raise RlvizError("Two of the files have the same name, so they are of two runs. Import one at a time.")
            folder = import_files(files, runs_root(), name or None)
            st.session_state[IMPORTED_RUN] = folder.name, folder.state().notes
            st.rerun()
    if IMPORTED_RUN in st.session_state:
        name, notes = st.session_state[IMPORTED_RUN]
        notice("\n".join([f"The new run is {name}.", *notes]))
