"""The returns that a verdict rests on, gathered from a run's scores and curves."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rlviz.runs.doctor.evidence import ROUNDING, Evidence, Readings, TooEarlyError
from rlviz.runs.doctor.samples import Sample, critical_t
from rlviz.runs.store.score import RANDOM, Score

RECENT_SHARE, FEWEST_RECENT, MOST_RECENT = 1 / 3, 10, 100
"""The recent training episodes are those in this last share of the steps, but no fewer and no more than these."""
FLOOR_STRETCHES = 16
IMPOSSIBLE = 10
"""A return is taken for a glitch if it exceeds the declared best by this many times the task's range of returns."""
CHANGE_ERROR, CHANGE_SHARE = 0.02, 0.5
"""Training has changed since an evaluation if a t-test at this error rate says so, by this share of the gain."""
BEFORE_EPISODES, LATER_EPISODES = 20, (4, 16, 64)
"""That test compares the training episodes just before the evaluation with each of these numbers of the newest."""


class Evaluated(NamedTuple):
    """The mean return of a periodic evaluation, and the step at which it was played."""

    mean: float
    step: int


@dataclass(frozen=True)
class Returns:
    score: Score | None
    """The final evaluation, or else the latest periodic one, if its episodes were stored."""
    evaluation: Sample | None
    """A summary of `score`. Without one, it is the last logged mean, which counts as one episode."""
    training: Sample | None
    """The recent training episodes, exploration included."""
    newest: Sample | None
    """The last quarter of the recent training episodes."""
    random: Sample | None
    evaluations: Readings | None
    """The curve of the periodic evaluations' means."""
    episodes: Readings | None
    """The curve of the training episodes' returns."""
    best_score: Score | None
    left_out: bool
    """Whether impossible returns were left out."""
    paired_random: Score | None
    """Random play on the first episodes of the final evaluation."""
    past: Evaluated | None
    """The last evaluation, if the run has trained on since. If later training episodes contradict it, then `score`,
    `evaluation` and `evaluations` are None."""

    @property
    def now(self) -> Sample | None:
        return self.evaluation or self.training


def returns_of(run: Evidence) -> Returns:
    """Gather the returns that describe the run as it is now.

    Impossible returns from a glitch in the reward are left out of random play's score, and the curves start after the
    last of them, and after any imitation of a rule.

    An evaluation is left out if later training episodes contradict it.
    """
    limit, score = _possible(run), run.score or run.latest_score
    curves = [run.curve(name) for name in ("eval_return", "return")]
    since = max(curve.steps[curve.values > limit].max(initial=-math.inf) for curve in curves)
    start = max(since, run.taught_until or -math.inf)
    evaluations, episodes = (_readings(run, name, start) for name in ("eval_return", "return"))
    episodes = episodes and _without_repeats(run, episodes)
    evaluation = Sample.of(score.returns) if score else Sample.of(evaluations.values[-1:]) if evaluations else None
    # The final evaluation plays other episodes than the periodic ones, so it is no point of their curve.
    if evaluations and run.score and evaluations.steps[-1] >= run.step and evaluations.values[-1] == run.score.mean:
        evaluations = evaluations[:-1] or None
    played = run.references[RANDOM].returns if RANDOM in run.references else []
    believed = [value for value in played if value <= limit]
    random = Sample.of(believed) if believed else None
    past, current = _past_evaluation(run, evaluation), episodes
    if past and episodes and (later := _contradicting(episodes, past, random)):
        score, evaluation, evaluations, current = None, None, None, later
    recent = current.last(RECENT_SHARE, FEWEST_RECENT).newest(MOST_RECENT, FEWEST_RECENT) if current else None
    newest = recent.last(1 / 4, 1) if recent else None
    return Returns(
        score,
        evaluation,
        Sample.of(recent.values, recent.counts) if recent else None,
        Sample.of(newest.values, newest.counts) if newest else None,
        random,
        evaluations,
        episodes,
        _if_possible(run.best_score, limit),
        left_out=since > -math.inf or len(believed) < len(played),
        paired_random=_if_possible(run.paired_random, limit),
        past=past,
    )


def _without_repeats(run: Evidence, episodes: Readings) -> Readings:
    """One training episode from each round of `repeats`, since the tests take episodes to be independent."""
    repeats, envs = run.settings.get("repeats"), run.settings.get("num_envs")
    # A user's own agent may have other settings of these names.
    if not (isinstance(repeats, int) and isinstance(envs, int) and min(repeats - 1, envs) > 0):
        return episodes
    apart = episodes[(len(episodes) - 1) % (repeats * envs) :: repeats * envs]
    return replace(apart, counts=np.ones(len(apart)))


def floor_of(curve: Readings, random: Sample | None) -> float:
    """The return that a gain is measured from: random play's, or if that is unknown, the curve's lowest stretch."""
    return random.mean if random else float(curve.averaged(FLOOR_STRETCHES).values.min())


def _past_evaluation(run: Evidence, evaluation: Sample | None) -> Evaluated | None:
    """The last evaluation, unless it is of the policy as it is now."""
    step = int(run.curve("eval_return").steps.max(initial=run.first_step))
    return Evaluated(evaluation.mean, step) if evaluation and not run.score and step < run.step else None


def _contradicting(episodes: Readings, past: Evaluated, random: Sample | None) -> Readings | None:
    """The training episodes since an evaluation, if they show that it no longer describes the policy.

    Training explores, so its returns may always have differed from the evaluation's. They contradict it only if they
    have also changed since then, in the direction away from it.
    """
    split = int(np.searchsorted(episodes.steps, past.step, "right"))
    before, later = episodes[:split].newest(BEFORE_EPISODES, FEWEST_RECENT), episodes[split:]
    if not later:
        return None
    before = before or Readings(np.array([past.step]), np.array([past.mean]), np.ones(1))
    floor = floor_of(episodes, random)
    for newest in map(later.newest, LATER_EPISODES):
        now = newest.mean
        is_far = all(abs(now - then) > CHANGE_SHARE * (max(now, then) - floor) for then in (before.mean, past.mean))
        if is_far and (now - before.mean) * (now - past.mean) > 0 and _differ(before, newest):
            return later
    return None


def _differ(one: Readings, other: Readings) -> bool:
    """Whether two stretches of a curve differ, by a t-test on their values or, for skewed returns, on their ranks."""
    ordered = np.sort(np.append(one.values, other.values))

    def ranked(part: Readings) -> Readings:
        below, up_to = ordered.searchsorted(part.values, "left"), ordered.searchsorted(part.values, "right")
        return replace(part, values=(below + up_to) / 2)

    return _means_differ(one, other) or _means_differ(ranked(one), ranked(other))


def _means_differ(one: Readings, other: Readings) -> bool:
    """A two-sample t-test with pooled variance."""
    freedom = len(one) + len(other) - 2
    if freedom < 2:
        return False
    variance = sum(float((part.values - part.mean) ** 2 @ part.counts) for part in (one, other)) / freedom
    error = math.sqrt(variance * (1 / one.counts.sum() + 1 / other.counts.sum()))
    return abs(one.mean - other.mean) > critical_t(CHANGE_ERROR, freedom) * error + ROUNDING * abs(one.mean)


def _if_possible(score: Score | None, limit: float) -> Score | None:
    return score if score and max(score.returns) <= limit else None


def _possible(run: Evidence) -> float:
    """The highest return that is not taken for a glitch.

    There is no limit if the agent's own evaluation exceeds it, since the declared best return is then what is wrong.
    """
    score, best = run.score or run.latest_score, run.best_return
    if best is None or not score or RANDOM not in run.references:
        return math.inf
    span = max(abs(best), best - min(run.references[RANDOM].returns))
    limit = best + IMPOSSIBLE * span
    return limit if span and max(score.returns) <= limit else math.inf


def _readings(run: Evidence, name: str, since: float) -> Readings | None:
    """A signal's readings after step `since`, or None if there are none."""
    try:
        readings = run.readings(name)
    except TooEarlyError:
        return None
    width = run.curve(name).width
    return readings[int(np.searchsorted(readings.steps, since + width)) :] or None
