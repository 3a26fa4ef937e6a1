"""NEC's memory in numbers: its distributions, its fill, its turnover, its health and one decision."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rlviz.analysis.downsampling import Curve
from rlviz.analysis.entries import ages_over_time, became_full, counted, sample_scale
from rlviz.analysis.histograms import bin_edges
from rlviz.figures.base import Figure, axis, escape, figure, packed, short
from rlviz.figures.curves import Mark, line, markers, stacked_figure
from rlviz.figures.memory_map import COLOURS, NO_OUTLINE
from rlviz.figures.palette import BLUE, GREEN, GREY, RED, action_colour, faded
from rlviz.figures.plots import action_bars, bars, binned, heat
from rlviz.spec.signals import Signal
from rlviz.tree import Tree

DISTRIBUTIONS = ("value", "age", "idle", "hits")
BINS = 24
TURNOVER = {"append_share": BLUE, "rewrite_share": GREEN, "eviction_share": RED}
HEALTH = (
    "return",
    "effective_neighbours",
    "neighbour_distance",
    "key_norm",
    "key_spread",
    "key_drift",
    "self_recall",
    "append_share",
    "eviction_idle",
    "never_hit",
    "overestimation",
    "action_gap",
    "consolidation_shift",
)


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
            traces.append(whole | on | {"hoverinfo": "skip", "hovertemplate": None})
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
    return fill


def ages_figure(snapshots: Sequence[Tree], marks: Sequence[Mark]) -> Figure:
    """Each snapshot, oldest first, fills the steps since the one before it."""
    edges, counts = ages_over_time(snapshots)
    steps = [0, *(one["step"] for one in snapshots)]
    hover = "%{z:,.0f} entries aged about %{y:,.0f}<extra></extra>"
    cells = heat(np.where(counts > 0, counts, np.nan), steps, edges, name="entries", hovertemplate=hover)
    return figure([cells] if counts.any() else [], "step", "age (steps)", yaxis={"showgrid": False}, **markers(marks))


def with_cursor(over_time: Figure, step: int) -> Figure:
    cursor = {"type": "line", "x0": step, "x1": step, "yref": "paper", "y0": 0, "y1": 1, "line": {"color": RED}}
    return over_time | {"layout": over_time["layout"] | {"shapes": [*over_time["layout"]["shapes"], cursor]}}


def full_marks(curve: Callable[[str], Curve]) -> list[Mark]:
    step = became_full(curve("fullest"), curve("eviction_share"))
    return [] if step is None else [(step, "memory full")]


def health_figure(
    signals: Mapping[str, Signal], curves: Mapping[str, Curve], marks: Sequence[Mark], milestones: Sequence[Mark]
) -> Figure:
    """A strip for each signal, under a line that says how to read it. The three kinds of write share a strip."""
    stack = stacked_figure([(signals[name], curves[name]) for name in HEALTH], marks)
    layout, strips = stack["layout"], dict(zip(HEALTH, stack["data"], strict=True))
    for name, title in zip(HEALTH, layout["annotations"][-len(HEALTH) :], strict=True):
        title["text"] += "  " + _tinted(signals[name].help, GREY)
        if name == "append_share":
            kinds = "  ".join(_tinted(f"— {signals[one].title}", colour) for one, colour in TURNOVER.items())
            title["text"] = f"<b>Turnover</b>  {kinds}  {_tinted('What became of each write.', GREY)}"
        del title["hovertext"]
    for name, colour in list(TURNOVER.items())[1:]:
        strip = {part: strips["append_share"][part] for part in ("yaxis", "hovertemplate")}
        stack["data"].append(line(signals[name].title, curves[name].steps, curves[name].values, colour, **strip))
    for step, text in milestones:
        rule = {"type": "line", "x0": step, "x1": step, "yref": "paper", "y0": 0, "y1": 1}
        layout["shapes"].append(rule | {"line": {"color": RED, "width": 1, "dash": "dash"}})
        label = {"text": escape(text), "font": {"color": RED}, "showarrow": False, "xanchor": "left"}
        layout["annotations"].append(label | {"x": step, "yref": "paper", "y": layout["yaxis"]["domain"][1]})
    strips["consolidation_shift"]["mode"] = "lines+markers"
    for name in ("self_recall", "append_share", "never_hit"):
        layout[strips[name]["yaxis"].replace("y", "yaxis")]["range"] = [-0.05, 1.05]
    layout["xaxis"] |= {"side": "top", "anchor": "free", "position": 1, "showspikes": True, "spikemode": "across"}
    return stack


def turnover_figure(snapshot: Tree, names: Sequence[str], signals: Mapping[str, Signal]) -> Figure:
    """All writes so far, stacked by kind for each action."""
    traces = []
    for kind, counts in snapshot["turnover"].items():
        signal = signals[f"{kind}_share"]
        traces.append(bars(names, counts, "", "", TURNOVER[signal.name])["data"][0] | {"name": signal.title})
    return figure(traces, "action", "writes", xaxis={"type": "category"}, barmode="stack", bargap=0.35, showlegend=True)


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
    return figure(traces, "Q", "", xaxis={"fixedrange": True}, yaxis=down, showlegend=False, margin={"l": 10})


def pixels_figure(pixels: np.ndarray) -> Figure:
    """An RGB picture whose axes count pixels."""
    trace = {"type": "image", "z": pixels.tolist(), "hovertemplate": "%{x}, %{y}<extra></extra>"}
    # Plotly offers a lasso only where some trace has points to select.
    corner = {"type": "scatter", "mode": "markers", "x": [0], "y": [0], "opacity": 0, "hoverinfo": "skip"}
    return figure([trace, corner], "column", "row", showlegend=False, **NO_OUTLINE)


def _tinted(text: str, colour: str) -> str:
    return f'<span style="color:{colour}">{escape(text)}</span>'
