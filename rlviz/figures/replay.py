"""DQN's replay: its priorities, how unevenly it draws, and whether its priorities still hold."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rlviz.analysis.downsampling import steady_sample
from rlviz.analysis.priorities import aligned_profiles, share_curve
from rlviz.figures.base import Figure, NothingToShowError, Trace, figure
from rlviz.figures.curves import Mark, line, markers
from rlviz.figures.palette import BLUE, GREY, ORANGE, SERIES
from rlviz.figures.plots import heat, histogram, points
from rlviz.tree import Tree

Draw = Callable[[Tree], Figure]
SNAPSHOT_CHARTS: dict[str, tuple[str, Draw]] = {}
"""A title and a function by name. The function's docstring is the help under the chart."""


def snapshot_chart(name: str, title: str) -> Callable[[Draw], object]:
    return lambda draw: SNAPSHOT_CHARTS.setdefault(name, (title, draw))


def filled(snapshot: Tree) -> Tree:
    if not snapshot["rows"]:
        raise NothingToShowError("The replay is empty. A transition enters once its n-step return is known.")
    return snapshot


@snapshot_chart("priorities", "Priorities")
def _priorities(snapshot: Tree) -> Figure:
    """Raw, before α. The wider they spread, the more α matters. New transitions enter at the far right."""
    return histogram(snapshot["table"]["priority"], "priority", "transitions", log_x=True)


@snapshot_chart("ages", "Priority against age")
def _ages(snapshot: Tree) -> Figure:
    """Up to 1,000 transitions. An old one with a low priority may never be looked at again."""
    table = snapshot["table"]
    rows = steady_sample(table["id"], 1_000)
    traces = _by_drawn(table["age"][rows], table["priority"][rows], table["samples"][rows] > 0)
    return figure(traces, "age (steps)", "priority", log_y=True)


@snapshot_chart("td_errors", "TD errors")
def _td_errors(snapshot: Tree) -> Figure:
    """Each transition's error when it was last drawn. Right of zero, things went better than Q expected."""
    return histogram(_of_drawn(snapshot, "td_error"), "target − Q", "transitions", log_y=True)


@snapshot_chart("weights", "Importance weights")
def _weights(snapshot: Tree) -> Figure:
    """Each transition's weight when it was last drawn. Likely transitions get small ones; at β 0, all are 1."""
    return histogram(_of_drawn(snapshot, "weight"), "importance weight", "transitions")


@snapshot_chart("samples", "Times drawn")
def _samples(snapshot: Tree) -> Figure:
    """How often each transition has been drawn. A long tail is a few that are replayed again and again."""
    return histogram(snapshot["table"]["samples"], "times drawn", "transitions", log_y=True)


@snapshot_chart("staleness", "Stored priority against a fresh TD error")
def _staleness(snapshot: Tree) -> Figure:
    """A uniform sample. Fresh priorities lie along a rising line; at the bottom right are surprises being missed."""
    fresh = snapshot["fresh"]
    traces = _by_drawn(np.abs(fresh["error"]), fresh["priority"], fresh["drawn"])
    return figure(traces, "|TD error| now", "stored priority", log_x=True, log_y=True)


def positions_figure(snapshots: Sequence[Tree], marks: Sequence[Mark]) -> Figure:
    """Each snapshot, oldest first, fills the steps since the one before it."""
    edges, means = aligned_profiles([one["profile"] for one in snapshots], [one["rows"] for one in snapshots])
    steps = [0, *(one["step"] for one in snapshots)]
    hover = "10<sup>%{z:.2f}</sup> near slot %{y:,.0f}<extra></extra>"
    cells = heat(np.log10(means), steps, edges, name="log₁₀ mean priority", hovertemplate=hover)
    return figure([cells] if means.size else [], "step", "slot", yaxis={"showgrid": False}, **markers(marks))


def shares_figure(probabilities: Mapping[str, np.ndarray]) -> Figure:
    """For each named way of drawing, the share of draws that the likeliest transitions take."""
    traces = []
    for (name, chances), colour in zip(probabilities.items(), SERIES, strict=False):
        shares, held = share_curve(chances)
        traces.append(line(name, shares, held, colour, hovertemplate="%{y:.1%}"))
    traces.append(line("uniform", shares, shares, GREY, 1, hovertemplate="%{y:.1%}"))
    axes: dict[str, Any] = {
        "xaxis": {"tickformat": "~%", "hoverformat": ".2~%", "dtick": 1},
        "yaxis": {"tickformat": ".0%"},
    }
    return figure(traces, "likeliest share of transitions", "share of draws", log_x=True, hovermode="x unified", **axes)


def _of_drawn(snapshot: Tree, column: str) -> np.ndarray:
    return snapshot["table"][column][snapshot["table"]["samples"] > 0]


def _by_drawn(x: np.ndarray, y: np.ndarray, drawn: np.ndarray) -> list[Trace]:
    groups = [("drawn", drawn, BLUE), ("never drawn", ~drawn, ORANGE)]
    return [points(x[rows], y[rows], colour, name=name, size=4) for name, rows, colour in groups if len(x)]
