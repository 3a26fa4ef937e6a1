"""NEC's memory in numbers: its distributions, its fill, its ages and one decision."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlviz.analysis.entries import ages_over_time, counted, sample_scale
from rlviz.analysis.histograms import bin_edges
from rlviz.figures.base import SILENT, Figure, axis, escape, figure, packed, short, upright
from rlviz.figures.curves import Mark, markers
from rlviz.figures.memory_map import COLOURS, NO_OUTLINE
from rlviz.figures.palette import BLUE, GREY, RED, action_colour, faded
from rlviz.figures.plots import action_bars, binned, heat
from rlviz.tree import Tree

DISTRIBUTIONS = ("value", "age", "idle", "hits")
BINS = 24


def distributions_figure(snapshot: Tree, rows: np.ndarray) -> Figure:
    """Histograms of some rows, side by side. Behind a part of the memory lies the whole, scaled to as many entries."""
    table, scale = snapshot["table"], sample_scale(snapshot)
    share, traces = len(rows) / max(1, len(table["id"])), []
    layout: dict[str, Any] = {"barmode": "overlay", "showlegend": False, "hovermode": "x"}
    for index, name in enumerate(DISTRIBUTIONS):
        number, edges = str(index + 1) if index else "", bin_edges(table[name], BINS)
        on, small = {"xaxis": f"x{number}", "yaxis": f"y{number}"}, {"nticks": 4, "tickfont": {"size": 10}}
        if 0 < share < 1:
            whole = binned("", edges, counted(table[name], edges) * share * scale, faded(GREY, 0.45))
            traces.append(whole | on | SILENT)
        traces.append(binned(name, edges, np.rint(counted(table[name][rows], edges) * scale), faded(BLUE, 0.75)) | on)
        left = index / (len(DISTRIBUTIONS) - 0.25)
        across = {"domain": [left, min(1, left + 0.2)], "anchor": on["yaxis"], "tickangle": 0}
        layout[f"xaxis{number}"] = axis(COLOURS[name]) | small | across
        layout[f"yaxis{number}"] = axis("" if index else "entries") | small | {"anchor": on["xaxis"]}
    return {"data": traces if len(rows) else [], "layout": layout}


def fill_figure(snapshot: Tree, names: Sequence[str]) -> Figure:
    sizes, capacity = snapshot["sizes"], snapshot["capacity"]
    fill = action_bars(names, sizes, "entries")
    shares = [f"{100 * size / capacity:.3g}%" for size in sizes]
    fill["data"][0] |= {"text": shares, "textposition": "outside", "cliponaxis": False}
    fill["layout"]["margin"] = {"t": 20}
    fill["layout"]["yaxis"]["rangemode"] = "nonnegative"
    return fill


def ages_figure(snapshots: Sequence[Tree], marks: Sequence[Mark]) -> Figure:
    """Each snapshot, oldest first, fills the steps since the one before it."""
    edges, counts = ages_over_time(snapshots)
    steps = [0, *(one["step"] for one in snapshots)]
    hover = "%{z:,.0f} entries aged about %{y:,.0f}<extra></extra>"
    cells = heat(np.where(counts > 0, counts, np.nan), steps, edges, name="entries", hovertemplate=hover)
    return figure([cells] if counts.any() else [], "step", "age (steps)", yaxis={"showgrid": False}, **markers(marks))


def with_cursor(over_time: Figure, step: int) -> Figure:
    cursor = upright(step, RED, width=2)
    return over_time | {"layout": over_time["layout"] | {"shapes": [*over_time["layout"]["shapes"], cursor]}}


def q_figure(names: Sequence[str], q: np.ndarray, allowed: np.ndarray, before: np.ndarray | None) -> Figure:
    """A bar for each action, grey if the mask bars it. Ticks mark the Q from before an edit."""
    labels = [escape(name if fine else f"{name} (barred)") for name, fine in zip(names, allowed, strict=True)]
    rows, hover = {"y": labels, "orientation": "h"}, "%{x:.6~g}<extra></extra>"
    colours = [action_colour(action) if fine else GREY for action, fine in enumerate(allowed)]
    texts = {"text": [short(one) for one in q.tolist()], "textposition": "auto", "textangle": 0}
    bar = {"type": "bar", "x": packed(q, "f8"), "marker": {"color": colours}, "hovertemplate": hover}
    traces = [bar | rows | texts | {"insidetextanchor": "middle", "constraintext": "none"}]
    if before is not None:
        tick = {"symbol": "line-ns", "size": 20, "line": {"color": GREY, "width": 2.5}}
        unedited = {"x": packed(before, "f8"), "marker": tick, "hovertemplate": f"unedited: {hover}"}
        traces.append({"type": "scatter", "mode": "markers"} | rows | unedited)
    down = {"type": "category", "autorange": "reversed", "showgrid": False, "fixedrange": True}
    return figure(traces, "Q", "action", xaxis={"fixedrange": True}, yaxis=down, showlegend=False, margin={"l": 10})


def pixels_figure(pixels: np.ndarray) -> Figure:
    """An RGB picture whose axes count pixels."""
    trace = {"type": "image", "z": pixels.tolist(), "hovertemplate": "%{x}, %{y}<extra></extra>"}
    # Plotly offers a lasso only where some trace has points to select.
    corner = {"type": "scatter", "mode": "markers", "x": [0], "y": [0], "opacity": 0} | SILENT
    rows, columns = pixels.shape[:2]
    axes: dict[str, Any] = {"xaxis": {"range": [-0.5, columns - 0.5]}, "yaxis": {"range": [rows - 0.5, -0.5]}}
    return figure([trace, corner], "column", "row", showlegend=False, **axes, **NO_OUTLINE)
