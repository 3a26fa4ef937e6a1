"""Whether a run's return has risen, judged against its noise. Some symptoms are no fault in a run that is learning."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rlviz.doctor.evidence import Evidence, Level

STRETCHES = 10
"""Returns are compared as means over so many parts of the run, since single episodes are noisy."""
ENOUGH_PROGRESS = 0.5
"""Of the way from the first returns to the best."""
GAIN_ERRORS, SHORTFALL_ERRORS = 1, 3
"""Standard errors. The run gets the benefit of the doubt, and the best of several stretches is partly luck."""
ROUNDING = 1e-6


class Progress(NamedTuple):
    first: Level
    """In the first stretch, and before the symptom: an easy task is learned within one stretch."""
    since: Level
    """Over all the time that the symptom has lasted."""
    now: Level
    best: Level
    solved: bool
    """The environment declares its best return, and the run has reached it."""

    @property
    def is_good(self) -> bool:
        """The return rose by more than its noise, and is not clearly short of halfway to its best."""
        first, since, now, best, solved = self
        rose = any(
            later.mean - first.mean > GAIN_ERRORS * math.hypot(first.error, later.error) + ROUNDING
            for later in (since, now)
        )
        enough = first.mean + ENOUGH_PROGRESS * (best.mean - first.mean)
        return solved or (rose and enough - now.mean <= SHORTFALL_ERRORS * now.error)


def progress_of(run: Evidence, symptom_since: int) -> Progress:
    returns = run.readings("return")
    bounds = np.unique(np.linspace(0, len(returns), STRETCHES + 1).astype(int))
    stretches = [returns.level(slice(start, end)) for start, end in pairwise(bounds)]
    before = int(np.searchsorted(returns.steps, symptom_since))
    return Progress(
        first=returns.level(slice(np.clip(before, 1, bounds[1]))),
        since=returns.level(slice(min(before, bounds[-2]), None)),
        now=stretches[-1],
        best=max(stretches) if run.best_return is None else Level(run.best_return, 0),
        solved=run.best_return is not None and stretches[-1].mean >= run.best_return - ROUNDING,
    )
