"""Statistics for a handful of seeds whose scores may be tied, skewed or in two clumps."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from scipy import stats

FALSE_VERDICTS = 0.05
"""The most that the chance may be of naming any difference among groups that are alike."""
CONFIDENCE = 0.95
RESAMPLES = 2_000
MOST_EXACT = 3_000
"""The exact test takes time as the square of all seeds times the smaller group's. This bounds that product."""

Outcome = Literal["higher", "lower", "no detectable difference", "too few seeds"]


class Contrast(NamedTuple):
    """One group against the baseline."""

    outcome: Outcome
    improvement: float | None
    """The chance that one of its seeds scores above one of the baseline's. None for a single seed."""
    p: float | None
    """Adjusted for the other groups. None where the seeds are too few to test."""


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """The mean of the middle half of the rows."""
    return stats.trim_mean(values, 0.25, axis=0)


def bootstrap_band(values: np.ndarray) -> np.ndarray:
    """The low and the high end of a percentile interval for each column's interquartile mean. Rows are seeds."""
    estimates = _resampled_weights(len(values)) @ np.sort(values, axis=0)
    return np.quantile(estimates, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0)


def probability_of_improvement(scores: np.ndarray, baseline: np.ndarray) -> float:
    """Over all pairs of seeds. A tie counts half."""
    return float((1 + np.sign(scores[:, None] - baseline).mean()) / 2)


def rank_test(scores: np.ndarray, baseline: np.ndarray) -> float:
    """The two-sided p-value of the rank sum, counted over every way to deal the scores into two such groups.

    SciPy's exact method ignores ties, and solved tasks are full of them.
    """
    size, total = min(len(scores), len(baseline)), len(scores) + len(baseline)
    if size * total > MOST_EXACT:
        p = stats.mannwhitneyu(scores, baseline, method="asymptotic").pvalue
        return float(np.nan_to_num(p, nan=1.0))  # It is NaN when every score is the same.
    pooled = np.concatenate(sorted([scores, baseline], key=len))
    # Twice the mean rank among its ties, which is a whole number.
    ranks = 1 + np.searchsorted(np.sort(pooled), pooled) + np.searchsorted(np.sort(pooled), pooled, side="right")
    ways = _ways_to_sum(tuple(np.sort(ranks).tolist()), size)
    expected = size * (total + 1)
    as_extreme = np.abs(np.arange(len(ways)) - expected) >= abs(ranks[:size].sum() - expected)
    return float(ways[as_extreme].sum() / ways.sum())


def holm(p: np.ndarray) -> np.ndarray:
    """P-values adjusted so that a level bounds the chance of any false finding among them."""
    order = np.argsort(p)
    adjusted = np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)


def contrasts(groups: Sequence[np.ndarray], baseline: np.ndarray) -> list[Contrast]:
    """Each group's scores, one for each independent seed, against the baseline's."""
    least = [2 / math.comb(len(scores) + len(baseline), len(baseline)) for scores in groups]
    # Sizes alone decide who is tested, so leaving out the hopeless costs the others nothing in honesty.
    tested = [index for index, p in enumerate(least) if p <= FALSE_VERDICTS]
    adjusted = holm(np.array([rank_test(groups[index], baseline) for index in tested]))
    p_values = dict(zip(tested, adjusted.tolist(), strict=True))
    found = []
    for index, scores in enumerate(groups):
        p = p_values.get(index)
        chance = probability_of_improvement(scores, baseline) if min(len(scores), len(baseline)) > 1 else None
        if p is not None and chance is not None and p <= FALSE_VERDICTS:
            found.append(Contrast("higher" if chance > 0.5 else "lower", chance, p))
        elif p is None or chance is None or least[index] * len(tested) > FALSE_VERDICTS:
            found.append(Contrast("too few seeds", chance, None))
        else:
            found.append(Contrast("no detectable difference", chance, p))
    return found


@lru_cache(maxsize=64)
def _resampled_weights(seeds: int) -> np.ndarray:
    """A row for each resample: the weight of the lowest score, the second lowest and so on in its middle half."""
    draws = np.sort(np.random.default_rng(0).integers(seeds, size=(RESAMPLES, seeds)))
    middle = draws[:, seeds // 4 : seeds - seeds // 4]
    weights = np.zeros((RESAMPLES, seeds))
    np.add.at(weights, (np.arange(RESAMPLES)[:, None], middle), 1 / middle.shape[1])
    return weights


@lru_cache(maxsize=256)
def _ways_to_sum(ranks: tuple[int, ...], size: int) -> np.ndarray:
    """For each sum, how many choices of `size` of these sorted ranks have it."""
    ways = np.zeros((size + 1, sum(ranks[-size:]) + 1))
    ways[0, 0] = 1
    for rank in ranks:
        ways[1:, rank:] += ways[:-1, :-rank].copy()
    return ways[size].copy()
