"""The Lab page: how the run is learning, its memory at work, and the controls that steer it."""

from functools import partial

import streamlit as st

from rlviz.figures.curves import Mark
from rlviz.figures.reports.run_report import run_report
from rlviz.runs.store.imported import IMPORTED
from rlviz.ui.gestures.buttons import download_button
from rlviz.ui.lab import learning, steering
from rlviz.ui.lab.check import show_unrun_lines
from rlviz.ui.lab.dialogs import show_dialog
from rlviz.ui.lab.doctor import doctor
from rlviz.ui.lab.memory import memory_cards
from rlviz.ui.lab.player import has_video, player
from rlviz.ui.lab.standing import standing_cards
from rlviz.ui.lab.start import start_screen
from rlviz.ui.shell import visit
from rlviz.ui.view import RunView
from rlviz.ui.widgets.chart import STATIC, preload_plotly
from rlviz.ui.widgets.forms import NEW_RUN, forms
from rlviz.ui.widgets.links import link
from rlviz.ui.widgets.live import live
from rlviz.ui.widgets.text import notice


@live
def lab(run: RunView, *siblings: RunView, forked: list[Mark]) -> None:
    with st.container(key="first-screen", gap="xsmall"):
        steering.toolbar(run)
        steering.progress(run)
        with st.container():  # Always present, so that a new message does not remount the elements below.
            steering.faults(run)
        if run.state.status != IMPORTED:
            doctor(run)
        with st.container(key="stage"):
            learning.return_chart(run, siblings, forked)
            learning.held_out_chart(run, siblings, forked)
            memory_cards(run, player(run) if has_video(run) else ())
    standing_cards(run, forked)
    with st.container():
        learning.changes_due(run)
        if run.state.notes:  # Notes say how the environment was adapted, and what unusual events the run survived.
            notice("\n".join(run.state.notes))
        show_unrun_lines(run.state)
    learning.signal_charts(run, siblings, forked)
    learning.more_signals(run, siblings, forked)
    if run.state.settings:
        learning.all_settings(run)
        learning.change_log(run)
    if run.state.offers("checkpoints") and not run.state.offers("policy"):
        st.html(link("Distil this run into a small policy", "policy", {}))


listing, run = visit()
with st.container(key="dialog-slot"):  # A fixed place, so the dialog keeps its fields as the page changes.
    show_dialog()
if run is None or NEW_RUN in forms():
    preload_plotly()
    start_screen(can_go_back=run is not None)
else:
    st.html(STATIC / "lab.css")
    lab(run, *learning.siblings_of(run, listing), forked=learning.fork_marks(run, listing))
    about = "The verdict, curves, settings and an episode, as one HTML file that needs no network"
    download_button("Report", partial(run_report, run.folder), f"{run.name}.html", about)
