"""Which settings mattered in a search.

The usual importances share 100% out among the settings even when the scores are pure noise. This is a test instead, and
may find that none mattered.
"""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
from scipy import stats

from rlviz.experiments.tune.space import Choices, Dimension
from rlviz.experiments.tune.trials import SearchTrial

FALSE_EFFECTS = 0.025
"""The chance of naming any setting when none has an effect."""
FEWEST_SPARE_TRIALS = 4
"""The trials that a test needs beyond one for each coefficient of its fit."""


def settings_that_mattered(space: Sequence[Dimension], trials: Sequence[SearchTrial]) -> list[str] | None:
    """The settings with a clear effect on the scores, clearest first. None if there are too few trials to test.

    The trials' ranks are fitted by a sum of one term for each setting: a parabola for a range, and a level for each
    choice. A setting mattered if the fit is worse without its term, by an F-test with Bonferroni's correction.
    """
    scored = [one for one in trials if one.outcome in ("complete", "stopped early")]
    terms = {one.name: _term(one, scored) for one in space}
    if len(scored) < 1 + sum(term.shape[1] for term in terms.values()) + FEWEST_SPARE_TRIALS:
        return None
    ranks = stats.rankdata(_projected_scores(scored))
    error, used = _fit(list(terms.values()), ranks)
    p = {}
    for name in terms:
        error_without, used_without = _fit([term for other, term in terms.items() if other != name], ranks)
        if (freedom := used - used_without) and error_without - error > 1e-6:
            ratio = (error_without - error) / freedom / max(error / (len(ranks) - used), 1e-12)
            p[name] = stats.f.sf(ratio, freedom, len(ranks) - used)
    return [name for name in sorted(p, key=p.__getitem__) if p[name] * len(terms) < FALSE_EFFECTS]


def _projected_scores(trials: Sequence[SearchTrial]) -> np.ndarray:
    """Each trial's last score. One that was stopped early is credited with the others' median gain in later stages."""
    stages = np.array(list(zip_longest(*(one.scores for one in trials))), float)
    projected = stages[0]
    for scores in stages[1:]:
        gains = (scores - projected)[~np.isnan(scores - projected)]
        projected = np.where(np.isnan(scores), projected + (np.median(gains) if len(gains) else 0), scores)
    return projected


def _term(dimension: Dimension, trials: Sequence[SearchTrial]) -> np.ndarray:
    positions = np.array([dimension.position(one.values[dimension.name]) for one in trials], float)[:, None]
    if isinstance(dimension, Choices):
        return (positions == np.arange(1, len(dimension.choices))).astype(float)
    return positions ** np.array([1, 2])


def _fit(terms: list[np.ndarray], ranks: np.ndarray) -> tuple[float, int]:
    """The squared error of a least-squares fit with a constant, and how many coefficients it could tell apart."""
    design = np.column_stack([np.ones(len(ranks)), *terms])
    coefficients, _, used, _ = np.linalg.lstsq(design, ranks)
    return float(np.sum((design @ coefficients - ranks) ** 2)), int(used)
