"""Is it learning? The agent's return beside random play's, each reference's and its own best."""

import math
import statistics
from dataclasses import dataclass
from typing import Literal

import numpy as np

from rlviz.doctor.evidence import ROUNDING, Evidence, Level, Readings, TooEarlyError
from rlviz.store.score import RANDOM, Score
from rlviz.wording import about, listed

GAIN_ERRORS, LOSS_ERRORS = 2, 3
"""Standard errors. The best of many evaluations is partly luck, so a fall from it takes more."""
LOST_SHARE, RISEN_SHARE = 0.5, 0.05
"""Of what the agent has gained over random play."""
RECENT_EVALUATIONS = 2
FEWEST_READINGS = 3
FEW_EPISODES = 10
"""Fewer say little of their own spread, so random play's is the least that is assumed."""

Trend = Literal["rising", "level", "fallen"]


@dataclass(frozen=True)
class Verdict:
    sentence: str
    now: Level | None = None
    beats_random: bool | None = None
    trend: Trend | None = None
    best: Level | None = None
    best_step: int = 0


def judge(run: Evidence) -> Verdict:
    """A finished run is judged by its final evaluation, and any other by its latest evaluations or episodes."""
    history, scores = _history(run), dict(run.references)
    random = scores.pop(RANDOM, None)
    if (now := _now(run, history, random)) is None:
        return Verdict("It is too early to say whether it is learning: no episode has been scored yet.")
    floor = level_of(random) if random else None
    beats = floor and (is_above(now, floor) or _trains_above(run, floor, now))
    if history and len(history) < FEWEST_READINGS:
        history = _training_stretches(run)
    trend, best, best_step = _trend(run, history, now, floor)
    if floor and not beats and (not run.is_mature or (run.live and trend == "rising")):
        beats = None
    parts = []
    if random:
        standing = "better" if beats else "not yet better" if beats is None else "no better"
        parts.append(f"{standing} than random play ({about(random.mean)})")
    parts += [f"{_beside(run.score, now, score)} {name} ({about(score.mean)})" for name, score in scores.items()]
    sentence = (
        f"With a return of {about(now.mean)}, it is {listed(parts, 10)}" if parts else f"It returns {about(now.mean)}"
    )
    if trend and best:
        fallen = f"has fallen from its best of {about(best.mean)} at step {best_step:,}"
        sentence += ", and it " + {"rising": "is still rising", "level": "has levelled off", "fallen": fallen}[trend]
    sentence += "." if random else ". Random play's score is not known."
    return Verdict(sentence, now, beats, trend, best, best_step)


def level_of(score: Score) -> Level:
    return Level(score.mean, score.error if len(score.returns) > 1 else 0.0)


def is_above(one: Level, other: Level, errors: float = GAIN_ERRORS) -> bool:
    rounding = ROUNDING * max(abs(one.mean), abs(other.mean))
    return one.mean - other.mean > errors * math.hypot(one.error, other.error) + rounding


def recent_training(run: Evidence) -> Level | None:
    """Over the last quarter of the episodes, exploration included."""
    returns = _readings(run, "return")
    return (
        returns.level(slice(3 * len(returns) // 4, None)) if returns and len(returns) >= 4 * FEWEST_READINGS else None
    )


def _readings(run: Evidence, name: str) -> Readings | None:
    try:
        return run.readings(name)
    except TooEarlyError:
        return None


def _history(run: Evidence) -> Readings | None:
    """The periodic evaluations, or without any the training episodes."""
    if (evaluations := _readings(run, "eval_return")) and run.score:
        earlier = evaluations.steps < run.step
        evaluations = Readings(evaluations.steps[earlier], evaluations.values[earlier], evaluations.counts[earlier])
    return evaluations or _training_stretches(run)


def _training_stretches(run: Evidence) -> Readings | None:
    """Up to twenty."""
    if not (returns := _readings(run, "return")):
        return None
    starts = np.unique(np.linspace(0, len(returns), min(20, 1 + len(returns) // 5), endpoint=False).astype(int))
    counts = np.add.reduceat(returns.counts, starts)
    steps, values = (np.add.reduceat(one * returns.counts, starts) / counts for one in (returns.steps, returns.values))
    return Readings(steps, values, np.ones(len(steps)))


def _now(run: Evidence, history: Readings | None, random: Score | None) -> Level | None:
    spread = statistics.pstdev(random.returns) if random else 0.0
    if run.score:
        level, count = level_of(run.score), len(run.score.returns)
        return Level(level.mean, max(level.error, spread / math.sqrt(count))) if count < FEW_EPISODES else level
    if not history:
        return None
    recent = history.values[-RECENT_EVALUATIONS:]
    if not len(run.curve("eval_return")):
        return recent_training(run) or Level(float(recent.mean()), history.noise)
    # Every evaluation plays the same few episodes, whose luck does not average out.
    return Level(float(recent[-1]), spread / math.sqrt(run.settings.get("eval_episodes", 1)))


def _trains_above(run: Evidence, floor: Level, now: Level) -> bool:
    """Training's many episodes can show what an evaluation's few cannot, unless the final one clearly does worse."""
    training = recent_training(run)
    return bool(training and is_above(training, floor) and not (run.score and is_above(training, now)))


def _beside(own: Score | None, now: Level, other: Score) -> str:
    """A reference plays the agent's episodes, so where both played all of them only the differences count."""
    ours, theirs = Level(now.mean, 0.0), level_of(other)
    if own and len(own.returns) == len(other.returns):
        gaps = Score([one - two for one, two in zip(own.returns, other.returns, strict=True)])
        theirs = Level(other.mean, level_of(gaps).error)
    return "ahead of" if is_above(ours, theirs) else "behind" if is_above(theirs, ours) else "even with"


def _trend(
    run: Evidence, history: Readings | None, now: Level, floor: Level | None
) -> tuple[Trend | None, Level | None, int]:
    if not history or len(history) < FEWEST_READINGS:
        return None, None, 0
    values, noise = history.values, float(np.median(np.abs(np.diff(history.values))))
    floor = floor or Level(float(values[0]), noise)
    if run.best_score and run.best_step is not None:
        best, best_step, latest = level_of(run.best_score), run.best_step, now
    else:
        pairs = (values[1:] + values[:-1]) / 2
        peak = int(pairs.argmax())
        best, latest = (Level(float(one), noise / math.sqrt(2)) for one in (pairs[peak], pairs[-1]))
        best_step = int(history.steps[peak + values[peak : peak + 2].argmax()])
    lost = best.mean - latest.mean > LOST_SHARE * (best.mean - floor.mean)
    if lost and is_above(best, floor, LOSS_ERRORS) and is_above(best, latest, LOSS_ERRORS):
        return "fallen", best, best_step
    # A steady climb is no noise. It must have come from below, and the latest score must not have gone back.
    third, climbs = max(1, len(values) // 3), np.diff(values)
    error = float(np.abs(climbs - np.median(climbs)).mean()) / math.sqrt(third)
    first, before, late = (
        Level(float(part.mean()), error) for part in (values[:third], values[-2 * third : -third], values[-third:])
    )
    gained = min(late.mean, now.mean) - before.mean > RISEN_SHARE * abs(late.mean - floor.mean)
    rose = gained and is_above(late, before, 0.5) and is_above(late, first)
    # What rose to a ceiling and has stayed there is level.
    stays = third > 1 and np.ptp(values[-RECENT_EVALUATIONS - 1 :]) <= RISEN_SHARE / 5 * abs(late.mean - floor.mean)
    return "rising" if rose and not stays else "level", best, best_step
