"""Runs side by side over their seeds, and whether they differ. Sweeps start here, and other programs' logs come in."""

import streamlit as st

from rlviz.sweep import list_sweeps
from rlviz.ui.compare import choice, results
from rlviz.ui.server import runs_root
from rlviz.ui.shell import choose_view, visit
from rlviz.ui.text import notice
from rlviz.ui.upload import upload_form

listing, run = visit()
sweeps = {sweep.name: sweep for sweep in list_sweeps(runs_root())}


def compare() -> None:
    if not listing.runs and not sweeps:
        notice("There is nothing to compare yet. Start a sweep or a run, or import another program's logs.")
        return
    which = st.container(horizontal=True)
    how = st.container(horizontal=True, vertical_alignment="bottom")
    with which:
        chosen = choice.pick_runs(listing, sweeps, run.name if run else None)
    with st.container():
        for complaint in chosen.complaints:
            notice(complaint, "warning")
    if not (records := results.read(chosen)):
        return
    with which:
        by = choice.pick_grouping(records)
    with how:
        measure = choice.pick_measure(records, by)
        results.points_button(chosen, measure)
    results.results(chosen, measure, records)


VIEWS = {"Compare": compare, "Import": upload_form}
VIEWS[choose_view(VIEWS)]()
