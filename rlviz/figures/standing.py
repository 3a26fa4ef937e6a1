"""Where an agent stands: beside the references, at its best, in successes, and in the terms of its reward."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rlviz.analysis.downsampling import Curve
from rlviz.analysis.reward_terms import term_label
from rlviz.figures.base import Figure, Trace, packed
from rlviz.figures.curves import Mark, line, over_steps
from rlviz.figures.palette import BLUE, BROWN, GREEN, GREY, INK, ORANGE, PINK, RED, SKY, VIOLET, series_colour
from rlviz.store.score import RANDOM, Score
from rlviz.store.state import RunState
from rlviz.store.tables import reference_returns

REFERENCE_COLOURS = (PINK, VIOLET, BROWN, RED, SKY, GREEN, BLUE)
Curves = Callable[[str], Curve]


def reference_line(name: str, rank: int, steps: list[float], values: list[float]) -> Trace:
    """`rank` counts the user's own references from 0."""
    label, colour = (
        ("random play", GREY) if name == RANDOM else (name, REFERENCE_COLOURS[rank % len(REFERENCE_COLOURS)])
    )
    trace = line(label, steps, values, colour, 1.5, uid=f"reference{rank}", mode="lines", legendrank=2_000 + rank)
    trace["line"]["dash"] = "dash"
    return trace


def reference_lines(state: RunState, evaluations: Curve) -> list[Trace]:
    """Each on the episodes that the evaluations played, so it bends where the final evaluation takes other ones."""
    steps = [0.0, *evaluations.steps[evaluations.steps < state.step][-1:].tolist(), float(state.step)]
    ranks = {name: rank for rank, name in enumerate(state.references, -1)}
    return [
        reference_line(name, ranks[name], steps, reference_returns(state, name, steps))
        for name in state.reference_scores
    ]


def greedy_line(evaluations: Curve) -> list[Trace]:
    return [line("greedy", evaluations.steps, evaluations.values, ORANGE, uid="greedy")] if len(evaluations) else []


def best_mark(step: int, value: float) -> Trace:
    marker = {"symbol": "star", "size": 15, "color": ORANGE, "line": {"color": INK, "width": 1}}
    trace: dict[str, Any] = {"type": "scatter", "mode": "markers", "name": "best", "uid": "best", "cliponaxis": False}
    return trace | {"x": packed([step], "f8"), "y": packed([value]), "marker": marker, "hovertemplate": "step %{x:,d}"}


def success_figure(state: RunState, curve: Curves, marks: list[Mark]) -> Figure:
    traces = [line("training", *_as_the_return(curve, "success_rate"))] if len(curve("success_rate")) else []
    traces += greedy_line(curve("eval_success_rate"))
    for rank, name in enumerate(state.references, -1):
        if traces and (score := state.reference_scores.get(name)) and "success_rate" in score.info:
            traces.append(reference_line(name, rank, [0, state.step], [score.info["success_rate"]] * 2))
    drawn = over_steps(traces, "share of episodes", marks)
    drawn["layout"]["yaxis"] |= {"range": [-0.03, 1.03], "tickformat": ".0%"}
    return drawn


def terms_figure(state: RunState, curve: Curves, marks: list[Mark]) -> Figure:
    """What each term adds to a training episode's return, smoothed as the return is."""
    traces = []
    for index, (key, factor) in enumerate(state.reward_terms.items()):
        steps, sums = _as_the_return(curve, f"info/{key}")
        if len(steps):
            traces.append(line(term_label(key, factor), steps, factor * sums, series_colour(index), uid=f"term{index}"))
    return over_steps(traces, "return", marks)


def _as_the_return(curve: Curves, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Smoothed over as many episodes as the return is, though a row may hold several."""
    rows, episodes = (curve(one).sums[:, 1].sum() for one in (name, "return"))
    return curve(name).smoothed_over(max(1.0, episodes / max(1.0, rows)))


def side_by_side(
    state: RunState, agent: Mapping[str, float], references: Mapping[str, Score]
) -> dict[str, list[float | None]]:
    """Rows of the agent's number and each reference's: the return, success, each term, then each other sum."""
    columns = [agent, *({"return": score.mean} | score.info for score in references.values())]
    rows = {"return": ("return", 1.0), "success": ("success_rate", 1.0)}
    rows |= {term_label(key, factor): (f"info/{key}", factor) for key, factor in state.reward_terms.items()}
    shown = {name for name, _ in rows.values()} | {"info/is_success"}
    sums = (name for column in columns for name in column if name.startswith("info/") and not name.endswith("/last"))
    rows |= {name: (name, 1.0) for name in sums if name not in shown}
    return {
        label: [factor * column[name] + 0.0 if name in column else None for column in columns]
        for label, (name, factor) in rows.items()
        if any(name in column for column in columns)
    }
