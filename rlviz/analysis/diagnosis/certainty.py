"""A policy that went deterministic too early, told from one that is sure because it has learned."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rlviz.analysis.diagnosis.evidence import RECENT_READINGS, Evidence, Level
from rlviz.analysis.diagnosis.findings import Symptom, Trial, about, slower

DECIDED_NATS = 0.2
"""The entropy of two actions at 95% and 5%."""
ENOUGH_PROGRESS = 0.5
"""Of the way from the first returns to the best. Past it, a policy has earned the right to be sure."""
GAIN_ERRORS, SHORTFALL_ERRORS = 1, 3
"""Standard errors. A sure policy gets the benefit of the doubt, and the best of several stretches is partly luck."""
STRETCHES = 10
"""Returns are compared as means over so many parts of the run, since single episodes are noisy."""
ROUNDING = 1e-6


class Progress(NamedTuple):
    first: Level
    """In the first stretch, and before the policy was sure: an easy task is learned within one stretch."""
    while_sure: Level
    now: Level
    best: Level


def policy_decides_too_early(run: Evidence) -> Symptom | None:
    """The policy has all but stopped exploring, and its return has little to show for it."""
    entropy = run.readings("entropy")
    spell = entropy.spell(entropy.values < DECIDED_NATS)
    if not spell or run.actions == 1 or run.step <= run.settings.imitate_steps:
        return None
    progress = _progress(run, spell.since)
    if _has_earned_it(run, progress) and not _stands_still(run):
        return None
    first, _, now, best = (about(level.mean) for level in progress)
    seen = (
        f"The policy's entropy is down to {about(spell.typical)} nats, of a possible {about(math.log(run.actions))}. "
        f"Episodes return {now}, against {first} at first and {best} at best."
    )
    if run.settings.learning_rate > 5 * run.default("learning_rate"):
        return Symptom(seen, spell.since, slower(run, "Smaller steps should keep it exploring until it has learned."))
    bonus = min(max(0.1, 3 * run.settings.entropy_bonus), 10)
    return Symptom(seen, spell.since, Trial("entropy_bonus", bonus, "A larger bonus should keep it exploring."))


def _progress(run: Evidence, sure_since: int) -> Progress:
    returns = run.readings("return")
    bounds = np.unique(np.linspace(0, len(returns), STRETCHES + 1).astype(int))
    stretches = [returns.level(slice(start, end)) for start, end in pairwise(bounds)]
    undecided = int(np.searchsorted(returns.steps, sure_since))
    return Progress(
        first=returns.level(slice(np.clip(undecided, 1, bounds[1]))),
        while_sure=returns.level(slice(min(undecided, bounds[-2]), None)),
        now=stretches[-1],
        best=max(stretches) if run.best_return is None else Level(run.best_return, 0),
    )


def _has_earned_it(run: Evidence, progress: Progress) -> bool:
    """The return rose by more than its noise, and is not clearly short of halfway to its best."""
    first, while_sure, now, best = progress
    if run.best_return is not None and now.mean >= best.mean - ROUNDING:
        return True
    rose = any(
        later.mean - first.mean > GAIN_ERRORS * math.hypot(first.error, later.error) + ROUNDING
        for later in (while_sure, now)
    )
    enough = first.mean + ENOUGH_PROGRESS * (best.mean - first.mean)
    return rose and enough - now.mean <= SHORTFALL_ERRORS * now.error


def _stands_still(run: Evidence) -> bool:
    """Running out the clock at the same cost each time can be a gain over random play, and nowhere near the goal."""
    recent = run.readings("return").values[-RECENT_READINGS:]
    times_out = run.time_limit is not None and run.episode_length >= 0.9 * run.time_limit
    return times_out and recent[-1] < 0 and np.allclose(recent, recent[-1])
