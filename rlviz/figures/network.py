"""The Network page's figures: histograms over time, dormant units, clipping and where the time goes."""

from collections.abc import Mapping, Sequence

import numpy as np

from rlviz.analysis.downsampling import Curve
from rlviz.figures.base import Figure
from rlviz.figures.curves import Mark, line, over_steps
from rlviz.figures.palette import BLUE, ORANGE, RED, SERIES, faded
from rlviz.figures.plots import heat
from rlviz.tree import Tree

ROWS = 41
TAIL = 0.002
"""The share at each end of a histogram that may lie off the chart, so that one outlier does not flatten the rest."""
# Steep at first, so that thin tails show beside the spike that a ReLU leaves at zero.
INK = [[at, faded(BLUE, opacity)] for at, opacity in [(0, 0), (0.01, 0.14), (0.1, 0.45), (0.4, 0.8), (1, 1)]]


def quantiles(histogram: Tree, shares: Sequence[float]) -> np.ndarray:
    edges, below = _cumulative(histogram)
    return np.interp(shares, below, edges)


def common_bins(histograms: Sequence[Tree]) -> tuple[np.ndarray, np.ndarray]:
    """One set of edges, and the share of each histogram between them: [bins, histograms]."""
    ends = np.array([quantiles(one, [TAIL, 1 - TAIL]) for one in histograms])
    low, high = ends.min(), ends.max()
    margin = (high - low) / ROWS or 0.5
    edges = np.linspace(low - margin, high + margin, ROWS + 1)
    return edges, np.transpose([np.diff(_share_below(one, edges)) for one in histograms])


def spread_figure(histograms: Mapping[int, Tree], unit: str, marks: Sequence[Mark] = ()) -> Figure:
    """Histograms by step: a column for each, under lines at the 5th, 50th and 95th percentiles."""
    if not histograms:
        return over_steps([], unit)
    steps, columns = np.array(list(histograms), float), list(histograms.values())
    edges, shares = common_bins(columns)
    sides = np.concatenate([[steps[0] - max(1, np.diff(steps, prepend=0)[:2].min())], steps])
    hover = "%{z:.1%} near %{y:.3~g}<extra></extra>"
    traces = [heat(shares, sides, edges, colorscale=INK, zmin=0, showscale=False, hovertemplate=hover)]
    levels = np.transpose([quantiles(one, [0.05, 0.5, 0.95]) for one in columns])
    for name, level, width in zip(["5%", "median", "95%"], levels, [1, 1.5, 1], strict=True):
        hover = "%{y:.3~g} at step %{x:,d}"
        traces.append(line(name, steps, level, ORANGE, width, mode="lines", hovertemplate=hover))
    figure = over_steps(traces, unit, marks)
    figure["layout"] |= {"hovermode": "closest", "showlegend": False}
    figure["layout"]["yaxis"]["exponentformat"] = "e"
    return figure


def mark_limit(figure: Figure, limit: float) -> None:
    """Add the level that gradients are clipped to."""
    rule = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": limit, "y1": limit}
    figure["layout"]["shapes"].append(rule | {"line": {"color": RED, "width": 1, "dash": "dash"}})


def shares_figure(curves: Mapping[str, Curve], unit: str, marks: Sequence[Mark] = ()) -> Figure:
    """Parts of a whole, smoothed and stacked. A part that is always zero is left out; the rest keep their colours."""
    traces = []
    for index, (name, curve) in enumerate(curves.items()):
        if np.any(curve.values):
            colour = SERIES[index % len(SERIES)]
            area = {"stackgroup": "all", "stackgaps": "interpolate", "groupnorm": "fraction"}
            style = {"fillcolor": faded(colour, 0.65), "hovertemplate": "%{y:.0%}"}
            traces.append(line(name, *curve.smoothed, colour, 1, **area, **style))
    figure = over_steps(traces, unit, marks)
    figure["layout"] |= {"legend": {"traceorder": "normal"}}
    figure["layout"]["yaxis"] |= {"range": [0, 1], "tickformat": ".0%"}
    return figure


def _cumulative(histogram: Tree) -> tuple[np.ndarray, np.ndarray]:
    """The bins' edges, and the share of the numbers below each."""
    counts = np.array(histogram["counts"])
    edges = np.linspace(histogram["low"], histogram["high"], len(counts) + 1)
    return edges, np.append(0, counts.cumsum()) / counts.sum()


def _share_below(histogram: Tree, levels: np.ndarray) -> np.ndarray:
    if histogram["low"] == histogram["high"]:
        return (levels > histogram["low"]).astype(float)
    return np.interp(levels, *_cumulative(histogram))
