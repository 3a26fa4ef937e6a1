"""The Lab's and the report's charts of how well an agent does: returns, references, success and the reward's terms."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rlviz.core.config.signals import TEST_REFERENCE, TEST_RETURN
from rlviz.core.downsampling import Curve
from rlviz.envs.reward_terms import term_label
from rlviz.figures.base import Figure, Trace, packed, short, unpacked
from rlviz.figures.charts import Card, ChartedRun, declared
from rlviz.figures.curves import Mark, curve_traces, final_mark, learning_figure, line, over_steps, with_best
from rlviz.figures.palette import BLUE, BROWN, GREEN, GREY, INK, ORANGE, PINK, RED, SKY, VIOLET, series_colour
from rlviz.runs.store.score import RANDOM
from rlviz.runs.store.state import RunState

REFERENCE_COLOURS = (PINK, VIOLET, BROWN, RED, SKY, GREEN, BLUE)
FAR_BELOW = 1.0
"""Random play counts as far below a chart's other returns when the gap exceeds this many times their range."""


def signal_card(
    run: ChartedRun,
    name: str,
    marks: Sequence[Mark] | None = None,
    siblings: Sequence[ChartedRun] = (),
    *,
    greedy: bool = False,
) -> Card:
    """The chart of one signal. A chart of returns also shows the references and the best possible return.

    `siblings` are other runs to draw on the same axes, and `greedy` adds the run's greedy evaluations.
    """
    state, signal, curves = run.state, run.signals[name], {one.folder.name: one.curve(name) for one in (run, *siblings)}
    smooth = name == "return" and run.episodes > 0
    left = [(state.taught_until, "stops imitating the rule")] * (0 < state.taught_until <= state.step)
    drawn = learning_figure(signal, curves, [*left, *(run.marks if marks is None else marks)], smooth=smooth)
    about = [signal.help]
    if greedy:
        drawn["data"] += greedy_line(run.curve("eval_return"))
        about += ["A ■ is the final evaluation, on other episodes."] if state.score else []
    if name in ("return", "eval_return") and drawn["data"]:
        add_references(drawn, state)
    if name == TEST_RETURN and drawn["data"]:
        for trace in drawn["data"]:  # Without the final mark, the legend fits in one row.
            trace["showlegend"] = trace["mode"] != "markers"
        _add_test_references(drawn, run)
        about += ["A ■ is the final evaluation, on other episodes."] if state.score else []
    if name == "return" and (random_play := state.reference_scores.get(RANDOM)):
        about.append(f"Random play returns {random_play}.")
    return Card(name, signal.title, " ".join(about), with_best(drawn, name, state.spaces.get("best_return")))


def reference_line(name: str, rank: int, steps: list[float], values: list[float]) -> Trace:
    """A dashed line for a reference policy. `rank` picks its colour: the user's own references count from 0."""
    label, colour = (
        ("random play", GREY) if name == RANDOM else (name, REFERENCE_COLOURS[rank % len(REFERENCE_COLOURS)])
    )
    trace = line(label, steps, values, colour, 1.5, uid=f"reference{rank}", mode="lines", legendrank=2_000 + rank)
    trace["line"]["dash"] = "dash"
    return trace


def add_references(figure: Figure, state: RunState) -> None:
    """Add random play and the user's reference policies to a figure of returns.

    Call it after the agent's returns are in the figure, because they decide whether random play gets a line or a label.
    """
    ends, finals = [float(state.first_step), float(state.step)], state.reference_scores if state.score else {}
    for rank, (name, reference) in enumerate(state.references.items(), -1):
        if name != RANDOM and reference.score:
            final = finals[name].mean if name in finals else None
            figure["data"] += _reference_traces(name, rank, ends, reference.score.mean, final)
    if random := state.reference_scores.get(RANDOM):
        _add_random_play(figure, ends, random.mean, may_leave=len(state.references) > 1)


def _add_test_references(figure: Figure, run: ChartedRun) -> None:
    """Add what random play and the references return on the test's episodes."""
    state, random = run.state, run.curve(TEST_REFERENCE + RANDOM)
    ends = [float(state.first_step), float(state.step)]
    for rank, name in enumerate(state.references, -1):
        curve = run.curve(TEST_REFERENCE + name)
        if name != RANDOM and len(curve):
            periodic = curve if curve.periodic is None else curve.periodic
            final = None if curve.periodic is None else curve.last
            figure["data"] += _reference_traces(name, rank, ends, periodic.last, final)
    if (value := (random.periodic or random).last) is not None:
        _add_random_play(figure, ends, value, may_leave=len(state.references) > 1)


def _reference_traces(
    name: str, rank: int, ends: list[float], periodic: float | None, final: float | None
) -> list[Trace]:
    """A line at a reference's score on the periodic evaluations' episodes, and a square at its final score."""
    trace = reference_line(name, rank, ends, [periodic or 0.0] * 2)
    trace["legendgroup"] = trace["uid"]
    own = {"uid": trace["uid"], "legendgroup": trace["uid"], "showlegend": periodic is None}
    mark = [] if final is None else [final_mark(name, ends[-1], final, trace["line"]["color"], **own)]
    return [trace] * (periodic is not None) + mark


def _add_random_play(figure: Figure, ends: list[float], value: float, *, may_leave: bool) -> None:
    """Add random play's line. If it lies far below the rest and `may_leave` is set, hide the line and add a label.

    The line would otherwise stretch the axis until the agent and the user's references could not be told apart.
    """
    drawn = np.concatenate([[], *(unpacked(trace["y"]) for trace in figure["data"])])
    drawn, trace = drawn[np.isfinite(drawn)], reference_line(RANDOM, -1, ends, [value] * 2)
    if may_leave and len(drawn) and drawn.min() - value > FAR_BELOW * np.ptp(drawn) > 0:
        trace["visible"] = "legendonly"
        label = {"text": f"↓ random play: {short(value)}", "showarrow": False, "font": {"size": 11, "color": GREY}}
        place = {"xref": "paper", "x": 1, "xanchor": "right", "yref": "paper", "y": 0, "yanchor": "bottom"}
        figure["layout"]["annotations"].append(label | place)
    figure["data"].append(trace)


def greedy_line(evaluations: Curve) -> list[Trace]:
    """The traces of the greedy evaluations' curve."""
    return curve_traces("greedy", evaluations, ORANGE, uid="greedy")


def best_mark(step: int, value: float) -> Trace:
    """The star that marks the best checkpoint."""
    marker = {"symbol": "star", "size": 15, "color": ORANGE, "line": {"color": INK, "width": 1}}
    trace: dict[str, Any] = {"type": "scatter", "mode": "markers", "name": "best", "uid": "best", "cliponaxis": False}
    return trace | {"x": packed([step], "f8"), "y": packed([value]), "marker": marker, "hovertemplate": "step %{x:,d}"}


def success_card(run: ChartedRun, marks: Sequence[Mark]) -> Card:
    """The success rate in training and in the greedy evaluations, with a level line for each reference's."""
    state, curve = run.state, run.curve
    traces = [line("training", *_as_the_return(curve, "success_rate"))] if len(curve("success_rate")) else []
    traces += greedy_line(curve("eval_success_rate"))
    for rank, name in enumerate(state.references, -1):
        if traces and (score := state.reference_scores.get(name)) and "success_rate" in score.info:
            traces.append(reference_line(name, rank, [state.first_step, state.step], [score.info["success_rate"]] * 2))
    drawn = over_steps(traces, "share of episodes", marks)
    drawn["layout"]["yaxis"] |= {"range": [-0.03, 1.03], "tickformat": ".0%"}
    return Card("success_rate", "Success", "The share of episodes whose last is_success was true.", drawn)


@declared("lab/terms", "The return, term by term", offered=lambda state: state.reward_terms)
def terms(run: ChartedRun, marks: Sequence[Mark] | None = None) -> Figure:
    """What each term of the reward adds to a training episode's return.

    The terms are keys of info that sum to the reward.
    """
    traces = []
    for index, (key, factor) in enumerate(run.state.reward_terms.items()):
        steps, sums = _as_the_return(run.curve, f"info/{key}")
        if len(steps):
            traces.append(line(term_label(key, factor), steps, factor * sums, series_colour(index), uid=f"term{index}"))
    return over_steps(traces, "return", run.marks if marks is None else marks)


def _as_the_return(curve: Callable[[str], Curve], name: str) -> tuple[np.ndarray, np.ndarray]:
    """A signal's steps and its moving average, over the same number of episodes as the smoothed return.

    One logged point of the signal may be the mean of several episodes, so it needs fewer points than the return.
    """
    rows, episodes = (curve(one).sums[:, 1].sum() for one in (name, "return"))
    return curve(name).smoothed_over(max(1.0, episodes / max(1.0, rows)))
