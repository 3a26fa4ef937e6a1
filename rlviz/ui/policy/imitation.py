"""Policy distillation on the dashboard: start a student run that imitates a teacher run, and chart how well it does."""

import streamlit as st

from rlviz.agents.pg.config import IMITATION_STEPS
from rlviz.core.config.settings import MOST_STEPS
from rlviz.figures.curves import lines_figure
from rlviz.training.launch import start_student
from rlviz.ui.gestures.buttons import control_button, form
from rlviz.ui.sidebar import show_run
from rlviz.ui.view import RunView
from rlviz.ui.widgets.chart import chart, signal_row
from rlviz.ui.widgets.live import live
from rlviz.ui.widgets.text import code, notice

CHARTS = {
    "loss": ("Imitation loss", "How far the student is from the teacher's actions. Held-out episodes make no update."),
    "accuracy": ("Imitation accuracy", "How often the student's greedy action is the teacher's."),
}


def is_student(run: RunView) -> bool:
    return bool(run.state.config.settings["imitate_steps"])


@live
def imitation_curves(run: RunView) -> None:
    until, marks = run.state.settings["imitate_steps"], run.marks
    if run.state.step < until:
        notice(f"This run copies its teacher until step {until:,}, and learns from reward after that.")
    else:
        notice("This run has left its teacher. Any further steps learn from reward.")
        marks = [*marks, (until, "imitation ends")]
    for column, (measure, (title, about)) in zip(st.columns(2), CHARTS.items(), strict=True):
        curves = {"training": run.curve(f"imitation_{measure}"), "held out": run.curve(f"held_out_{measure}")}
        with column:
            unit = run.signals[f"imitation_{measure}"].unit
            chart(lines_figure(curves, unit, marks), key=f"imitation-{measure}", title=title, help=about)
    signal_row(run, "return", "eval_return")


def offer_imitation(run: RunView) -> None:
    if not run.state.offers("checkpoints"):
        return
    with st.container(border=True):
        st.markdown(
            f"**Distil {code(run.name)} into a small policy.** A new policy-gradient run plays, and this run's last "
            "checkpoint tells it what to do at each step. Afterwards it can go on learning from reward."
        )
        with form("imitate", horizontal=True, vertical_alignment="bottom"):
            steps = st.number_input("Steps", 1, MOST_STEPS, IMITATION_STEPS, 1_000, key="imitate/steps", width=160)
            control_button(
                "Imitate this run",
                lambda: show_run(start_student(run.folder, steps).name),
                run,
                doing="Starting the student…",
                reads_fields=True,
                icon=":material/school:",
            )
