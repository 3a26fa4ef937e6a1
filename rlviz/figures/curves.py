"""Signals over steps, with a marker wherever the run was changed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from rlviz.analysis.downsampling import Curve
from rlviz.figures.base import Figure, Trace, axis, escape, figure, packed, short
from rlviz.figures.palette import BLUE, GREY, SERIES, faded
from rlviz.spec.signals import Signal
from rlviz.store.log import Change

Mark = tuple[int, str]
"""A step, and what happened there."""
MOST_MARKS = 40
FEW_POINTS = 30


def describe(change: Change) -> str:
    if change.old is None:
        return change.name if change.new is None else f"{change.name} {short(change.new)}"
    return f"{change.name}: {short(change.old)} → {short(change.new)}"


def change_marks(changes: Iterable[Change]) -> list[Mark]:
    return [(change.step, describe(change)) for change in changes]


def line(name: str, steps: ArrayLike, values: ArrayLike, colour: str = BLUE, width: float = 2, **more: Any) -> Trace:
    x = packed(steps, "f8")
    return {
        "type": "scatter",
        "name": escape(name),
        "x": x,
        "y": packed(values),
        "mode": "lines+markers" if len(steps) < FEW_POINTS else "lines",  # type: ignore[arg-type]
        "line": {"color": colour, "width": width},
        "marker": {"color": colour, "size": 2 * width + 1},
        "hovertemplate": "%{y:.4~g}",
        **more,
    }


def over_steps(traces: Iterable[Trace], y: str, marks: Sequence[Mark] = (), *, log: bool = False) -> Figure:
    steps = {"hoverformat": ",d", "rangemode": "tozero"}
    return figure(traces, "step", y, log_y=log, xaxis=steps, hovermode="x unified", **markers(marks))


def signal_figure(signal: Signal, curve: Curve, marks: Sequence[Mark] = (), *, smooth: bool = False) -> Figure:
    """One signal. With `smooth`, its moving average lies over a faint raw line."""
    traces = [line(signal.title, curve.steps, curve.values)]
    if smooth:
        traces = [line("raw", curve.steps, curve.values, faded(BLUE, 0.45), 1), line("smoothed", *curve.smoothed)]
    return over_steps(traces if len(curve) else [], signal.unit, marks, log=signal.log)


def lines_figure(curves: Mapping[str, Curve], y: str, marks: Sequence[Mark] = (), *, log: bool = False) -> Figure:
    """Several named curves on one pair of axes."""
    traces = [
        line(name, curve.steps, curve.values, SERIES[index % len(SERIES)])
        for index, (name, curve) in enumerate(curves.items())
        if len(curve)
    ]
    return over_steps(traces, y, marks, log=log)


def stacked_figure(rows: Sequence[tuple[Signal, Curve]], marks: Sequence[Mark] = ()) -> Figure:
    """A strip for each signal, first on top, all on one axis of steps. About 110 pixels a strip is enough."""
    stack = over_steps([], "", marks)
    layout = stack["layout"] | {"hovermode": "x", "hoversubplots": "axis", "showlegend": False}
    for index, (signal, curve) in enumerate(rows):
        number = str(index + 1) if index else ""
        bottom, top = 1 - (index + 1) / len(rows), 1 - (index + 0.24) / len(rows)
        strip: dict[str, Any] = axis(signal.unit, log=signal.log) | {"domain": [max(0, bottom), top], "nticks": 4}
        strip["title"]["font"] = {"size": 10}
        layout[f"yaxis{number}"], layout["xaxis"]["anchor"] = strip, f"y{number}"
        title = {"text": f"<b>{escape(signal.title)}</b>", "hovertext": escape(signal.help), "showarrow": False}
        place = {"xref": "paper", "x": 0, "xanchor": "left", "yref": "paper", "y": top, "yanchor": "bottom"}
        layout["annotations"].append(title | place)
        hover = "%{y:.4~g}<extra></extra>"
        stack["data"].append(line(signal.title, curve.steps, curve.values, yaxis=f"y{number}", hovertemplate=hover))
    return stack | {"layout": layout}


def markers(marks: Sequence[Mark]) -> dict[str, Any]:
    """Layout for the latest marks: a dotted line each, under a pin that says on hover what happened."""
    texts = defaultdict(list)
    for step, text in marks:
        texts[step].append(escape(text))
    steps = sorted(texts)[-MOST_MARKS:]
    rule = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "line": {"color": GREY, "width": 1, "dash": "dot"}}
    pin = {"text": "▼", "yref": "paper", "y": 1, "showarrow": False, "font": {"color": GREY, "size": 14}}
    return {
        "shapes": [rule | {"x0": step, "x1": step} for step in steps],
        "annotations": [
            pin | {"x": step, "hovertext": "<br>".join([f"step {step:,}", *texts[step][-8:]])} for step in steps
        ],
    }
