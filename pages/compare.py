"""The Compare page: compares runs over their seeds, starts sweeps, and imports other programs' logs."""

import streamlit as st

from rlviz.experiments.sweep import list_sweeps
from rlviz.ui.compare import choice, results
from rlviz.ui.compare.sweep import sweep_form, sweep_progress
from rlviz.ui.compare.tuning import tuning_card
from rlviz.ui.compare.upload import upload_form
from rlviz.ui.server import runs_root
from rlviz.ui.shell import EndOfPage, choose_view, visit
from rlviz.ui.widgets.text import notice

listing, run = visit()
toolbar = st.container(horizontal=True, horizontal_alignment="distribute", vertical_alignment="center")
with toolbar:
    view = choose_view(["Compare", "Import"])
if view == "Import":
    upload_form()
    raise EndOfPage

with toolbar:
    sweep_form()
sweep_progress()
sweeps = {sweep.name: sweep for sweep in list_sweeps(runs_root())}
if not listing.runs and not sweeps:
    notice("There is nothing to compare yet. Start a sweep or a run, or import another program's logs.")
    raise EndOfPage

which, how = (st.container(horizontal=True, vertical_alignment="bottom") for _ in range(2))
with which:
    chosen, complaints = choice.pick_runs(listing, sweeps, run.name if run else None)
with st.container():
    for complaint in complaints:
        notice(complaint, "warning")
with st.container():
    names = {path.name for path in chosen}
    for sweep in sweeps.values():
        if sweep.plan.search and (names & set(sweep.runs) or sweep.name in st.session_state["sweep"]):
            tuning_card(sweep, names)
if records := results.read(chosen):
    with which:
        by = choice.pick_grouping(records)
    with how:
        measure = choice.pick_measure(records, by)
        results.downloads(chosen, measure)
    results.results(chosen, measure, records)
