"""The memory's vital signs, on one axis of steps with the return."""

from rlviz.figures.memory_health import STRIP_PIXELS, STRIPS, full_marks, health_figure, turnover_figure
from rlviz.ui.view import RunView
from rlviz.ui.widgets.chart import chart
from rlviz.ui.widgets.live import latest_snapshot


def health(run: RunView) -> None:
    full = full_marks(run.curve)
    chart(
        health_figure(run.signals, run.curve, run.marks),
        key="health",
        title=f"The memory became full by step {full[0][0]:,}" if full else "The memory has room left",
        help="Dotted lines mark changes to the run. Drag across any strip to zoom them all.",
        height=60 + STRIP_PIXELS * len(STRIPS),
    )
    turnover = turnover_figure(latest_snapshot(run).tree, run.spaces.action_names, run.signals)
    about = "Every write so far. An action that is chosen often fills first, and then evicts."
    chart(turnover, key="turnover", title="Turnover per action", help=about)
