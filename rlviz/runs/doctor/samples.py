"""Confidence bounds on a mean return, for episodes that may be few, skewed or all alike."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy  # It loads a subpackage on first use.

FEWEST_PAIRS = 3
"""The fewest paired episodes for a t-test. Two differences can be equal by chance, and would then look exact."""


class Sample(NamedTuple):
    """The returns of some episodes, summarised."""

    episodes: int
    mean: float
    squares: float
    """The sum of squared deviations from the mean."""
    lowest: float
    highest: float

    @classmethod
    def of(cls, returns: Sequence[float] | np.ndarray, counts: np.ndarray | None = None) -> "Sample":
        """Summarise returns. With `counts`, each value is the mean of that many episodes, as on a long run's curve."""
        values = np.asarray(returns, float)
        counts = np.ones(len(values)) if counts is None else counts
        lowest, highest = float(values.min()), float(values.max())
        mean = min(max(float(values @ counts / counts.sum()), lowest), highest)
        variance = float((values - mean) ** 2 @ counts) / max(1, len(values) - 1)
        return cls(int(counts.sum()), mean, variance * (counts.sum() - 1), lowest, highest)

    @property
    def deviation(self) -> float:
        """The standard deviation of one episode's return."""
        return math.sqrt(self.squares / max(1, self.episodes - 1))

    def lower(self, error_rate: float, worst: float) -> float:
        """A lower confidence bound on the true mean, given the worst return that an episode is known to be able to get.

        This is Gaffke's bound: a Bayesian bootstrap of the episodes and one more that returns `worst`. The extra
        episode stands for a rare bad outcome that the sample may have missed, which Student's t overlooks. A beta
        distribution with the same mean and variance takes the place of the resampling. For returns of only two values
        that is exact, and gives the Clopper-Pearson bound.
        """
        worst, count = min(worst, self.lowest), self.episodes
        span = self.highest - worst
        if self.mean <= worst:
            return worst
        above = (self.mean - worst) / span
        mean = above * count / (count + 1)
        variance = (self.squares / span / span + above * mean) / (count + 1) / (count + 2)
        weight = max(mean * (1 - mean) / variance - 1, 1)
        return worst + span * float(scipy.special.betaincinv(mean * weight, (1 - mean) * weight, error_rate))

    def upper(self, error_rate: float, best: float) -> float:
        """An upper confidence bound on the true mean, given the best return known. It mirrors `lower`."""
        mirrored = Sample(self.episodes, -self.mean, self.squares, -self.highest, -self.lowest)
        return -mirrored.lower(error_rate, -best)

    def sign(self, error_rate: float) -> int:
        """The sign of the true mean, 1 or -1, if a one-sided t-test shows it, and otherwise 0.

        This is meant for the differences between paired episodes.
        """
        if self.episodes < FEWEST_PAIRS:
            return 0
        reach = critical_t(error_rate, self.episodes - 1) * self.deviation / math.sqrt(self.episodes)
        return (self.mean > reach) - (self.mean < -reach)


def gaps(ours: Sequence[float], theirs: Sequence[float]) -> np.ndarray:
    """Our returns less theirs, on the episodes that both played. A difference that is only rounding counts as 0."""
    count = min(len(ours), len(theirs))
    one, other = np.array(ours[:count], float), np.array(theirs[:count], float)
    return np.where(np.isclose(one, other, rtol=1e-6, atol=0), 0, one - other)


def differences(ours: Sequence[float], theirs: Sequence[float]) -> Sample:
    return Sample.of(gaps(ours, theirs))


def critical_t(error_rate: float, freedom: float) -> float:
    """The value that Student's t exceeds with this probability."""
    return -float(scipy.special.stdtrit(freedom, error_rate))
