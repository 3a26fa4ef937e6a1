"""The Lab page's figures: how one run is learning, or a fork beside its control."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlviz.analysis.downsampling import Curve
from rlviz.config.signals import Signal
from rlviz.figures.base import SILENT, Figure, level, packed
from rlviz.figures.curves import Mark, line, over_steps, signal_figure
from rlviz.figures.palette import BLUE, GREEN, PAPER, faded, series_colour


def learning_figure(
    signal: Signal, curves: Mapping[str, Curve], marks: Sequence[Mark], *, smooth: bool = False
) -> Figure:
    """A signal of one run, or of several by name. The first is drawn last, so that it lies on top."""
    if len(curves) == 1:
        return signal_figure(signal, next(iter(curves.values())), marks, smooth=smooth)
    raw, lines = [], []
    for rank, (name, curve) in reversed(list(enumerate(curves.items()))):
        colour = series_colour(rank)
        shared: dict[str, Any] = {"legendgroup": str(rank), "legendrank": rank + 1, "uid": f"run{rank}"}
        if len(curve):
            points = curve.smoothed if smooth else (curve.steps, curve.values)
            lines.append(line(name, *points, colour, showlegend=smooth, **shared))
        if len(curve) and smooth:
            quiet = shared | SILENT | {"uid": f"raw{rank}"}
            raw.append(line(name, curve.steps, curve.values, faded(colour, 0.35), 1, **quiet))
    return over_steps([*raw, *lines], signal.unit, marks, log=signal.log)


def with_best(figure: Figure, signal: str, best: float | None) -> Figure:
    """A figure of returns gets a level line at the best that the task allows."""
    if signal not in ("return", "eval_return") or best is None:
        return figure
    best = float(np.float32(best))  # As the curves are sent, or the axis would zoom in on the rounding.
    figure["layout"]["shapes"].append(level(best, GREEN) | {"layer": "below"})
    label = {"text": "best possible", "showarrow": False, "font": {"size": 10, "color": GREEN}}
    place = {"xref": "paper", "x": 0, "xanchor": "left", "y": best, "yanchor": "bottom"}
    figure["layout"]["annotations"].append(label | place)
    return figure


def checkpoint_places(returns: Curve, steps: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Where checkpoints lie on the smoothed return. Until there is one, they have no place."""
    if not len(returns.smoothed[0]):
        return np.empty(0), np.empty(0)
    return np.array(steps, float), np.interp(steps, *returns.smoothed)


def mark_checkpoints(figure: Figure, steps: np.ndarray, heights: np.ndarray) -> None:
    """The pins of changes catch the pointer, so they get a band above the plot, where no checkpoint can lie."""
    figure["layout"]["yaxis"]["domain"] = [0, 0.91]
    figure["layout"]["xaxis"]["rangemode"] = "normal"  # Or half of the one at step 0 would lie outside the plot.
    marker = {"symbol": "diamond", "size": 9, "color": PAPER, "line": {"color": BLUE, "width": 1.5}}
    trace = {"type": "scatter", "mode": "markers", "name": "checkpoint", "uid": "checkpoints", "cliponaxis": False}
    places = {"x": packed(steps, "f8"), "y": packed(heights)}
    figure["data"].append(trace | places | {"marker": marker, "hovertemplate": "step %{x:,d}"})
