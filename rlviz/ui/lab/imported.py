"""The Lab page of an imported run: its curves, and nothing to steer."""

import streamlit as st

from rlviz.figures.curves import signal_figure
from rlviz.ui.lab import steering
from rlviz.ui.view import RunView
from rlviz.ui.widgets.chart import chart
from rlviz.ui.widgets.text import stats

MOST_CHARTS = 24


def imported_lab(run: RunView) -> None:
    steering.toolbar(run)
    trained = steering.duration(run.state.seconds) if run.state.seconds else "–"
    stats({"Steps": f"{run.state.step:,}", "Time trained": trained, **steering.results(run)})
    steering.notes(run)
    signals = dict(run.signals)
    if signal := signals.pop("return", None):
        figure = signal_figure(signal, run.curve("return"), smooth=run.episodes > 0)
        chart(figure, key="return", title=signal.title, help=signal.help, height=290)
    shown = list(signals)
    if len(shown) > MOST_CHARTS:
        shown = st.multiselect("Signals", shown, shown[:8], max_selections=MOST_CHARTS, key=f"signals/{run.key}")
    with st.container(key="signals"):
        for index, signal in enumerate(signals[name] for name in shown):
            figure = signal_figure(signal, run.curve(signal.name))
            chart(figure, key=f"signal-{index}", title=signal.title, help=signal.help, height=180)
