"""The health of NEC's memory: its signals in strips on one axis of steps, and what became of its writes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rlviz.analysis.downsampling import Curve
from rlviz.analysis.entries import became_full
from rlviz.config.signals import Signal
from rlviz.figures.base import Figure, axis, escape, figure, upright
from rlviz.figures.curves import Mark, line, over_steps
from rlviz.figures.palette import BLUE, GREEN, GREY, RED
from rlviz.figures.plots import bars
from rlviz.tree import Tree

TURNOVER = {"append_share": BLUE, "rewrite_share": GREEN, "eviction_share": RED}
STRIPS = (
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
"""From the top. The three kinds of write share the strip of the first."""
SHARES = ("self_recall", "append_share", "never_hit")
LANDMARKS = {"key_drift": [0, 1], "key_spread": [0], "action_gap": [0], "eviction_idle": [0]}
"""Values that a strip is read against. Its axis takes them in, or rounding noise would fill it."""
STRIP_PIXELS = 110
HEADING_SHARE = 0.24
"""Of a strip's height."""


def full_marks(curve: Callable[[str], Curve]) -> list[Mark]:
    step = became_full(curve("fullest"), curve("eviction_share"))
    return [] if step is None else [(step, "memory full")]


def health_figure(signals: Mapping[str, Signal], curve: Callable[[str], Curve], marks: Sequence[Mark]) -> Figure:
    """A strip for each signal, under a line that says how to read it."""
    stack = over_steps([], "", marks)
    layout = stack["layout"]
    for index, name in enumerate(STRIPS):
        number = str(index + 1) if index else ""
        bottom, top = max(0, 1 - (index + 1) / len(STRIPS)), 1 - (index + HEADING_SHARE) / len(STRIPS)
        layout[f"yaxis{number}"] = _strip(signals[name], recorded=len(curve(name)) > 0) | {"domain": [bottom, top]}
        layout["annotations"].append(_label(_heading(signals, name), xref="paper", x=0, y=top, yanchor="bottom"))
        if not len(curve(name)):
            waiting = _tinted("Nothing recorded yet.", GREY)
            layout["annotations"].append(_label(waiting, xref="paper", x=0.5, xanchor="center", y=(bottom + top) / 2))
        on_strip: dict[str, Any] = {"yaxis": f"y{number}", "hovertemplate": "%{y:.4~g}<extra></extra>"}
        for one, colour in (TURNOVER if name in TURNOVER else {name: BLUE}).items():
            points = curve(one).steps, curve(one).values
            stack["data"].append(line(signals[one].title, *points, colour, meta=one, **on_strip))
    stack["data"][-1]["mode"] = "lines+markers"  # A dot for each round of consolidation.
    for step, text in full_marks(curve):
        layout["shapes"].append(upright(step, RED, "dash"))
        layout["annotations"].append(_label(_tinted(text, RED), x=step, y=layout["yaxis"]["domain"][1]))
    layout |= {"hovermode": "x", "hoversubplots": "axis", "showlegend": False}
    layout["xaxis"] |= {"side": "top", "anchor": "free", "position": 1, "showspikes": True, "spikemode": "across"}
    return stack


def turnover_figure(snapshot: Tree, names: Sequence[str], signals: Mapping[str, Signal]) -> Figure:
    """All writes so far, stacked by kind for each action."""
    traces = []
    for kind, counts in snapshot["turnover"].items():
        signal = signals[f"{kind}_share"]
        traces.append(bars(names, counts, TURNOVER[signal.name]) | {"name": signal.title})
    stacked: dict[str, Any] = {"barmode": "stack", "bargap": 0.35, "legend": {"traceorder": "normal"}}
    return figure(traces, "action", "writes", xaxis={"type": "category"}, showlegend=True, **stacked)


def _strip(signal: Signal, *, recorded: bool) -> dict[str, Any]:
    """Plotly would make up ticks for a strip with no points."""
    strip: dict[str, Any] = {"nticks": 4} | axis(signal.unit, log=signal.log)
    strip["title"]["font"] = {"size": 10}
    if signal.name in SHARES:
        strip["range"] = [-0.05, 1.05]
    if signal.name in LANDMARKS:
        strip["autorangeoptions"] = {"include": LANDMARKS[signal.name]}
    return strip if recorded else strip | {"showticklabels": False, "showgrid": False, "zeroline": False}


def _heading(signals: Mapping[str, Signal], name: str) -> str:
    if name not in TURNOVER:
        return f"<b>{escape(signals[name].title)}</b>  {_tinted(signals[name].help, GREY)}"
    kinds = "  ".join(_tinted(f"— {signals[one].title}", colour) for one, colour in TURNOVER.items())
    return f"<b>Turnover</b>  {kinds}  {_tinted('What became of each write.', GREY)}"


def _label(markup: str, **place: Any) -> dict[str, Any]:
    return {"text": markup, "showarrow": False, "xanchor": "left", "yref": "paper", **place}


def _tinted(text: str, colour: str) -> str:
    return f'<span style="color:{colour}">{escape(text)}</span>'
