"""Measures how well some inputs predict a number, on episodes that the fit has not seen."""

from copy import copy

import numpy as np
from threadpoolctl import threadpool_limits

RANDOM_FEATURES = 160
MOST_PAIRED = 12
"""With up to so many inputs, the trees also get each pair's difference, since rewards often depend on a distance."""


class Regression:
    """Fits on the rows that are not `held_out`, and gives the mean squared error on those that are."""

    def __init__(self, inputs: np.ndarray, held_out: np.ndarray, paired: int = 0) -> None:
        """The first `paired` inputs are features of an observation, which may share their units."""
        self._inputs, self._test, self._train = inputs, held_out, ~held_out
        self._paired = paired if paired <= MOST_PAIRED else 0

    def with_fewer_rows(self) -> "Regression":
        """The same fit on the first third of its rows, which are those of the first episodes."""
        fewer = copy(self)
        fewer._train = self._train & (3 * self._train.cumsum() <= self._train.sum() + 2)
        return fewer

    def quick_errors(self, targets: np.ndarray) -> np.ndarray:
        """The error for each column of `targets`, from a ridge regression on random features. It takes milliseconds."""
        return self._errors(self._ridge(targets), targets)

    def best_error(self, target: np.ndarray) -> float:
        """The least error among ridge regression, boosted trees, and looking up rows that have the same inputs."""
        from sklearn.ensemble import HistGradientBoostingRegressor  # Importing it takes over a second.

        ridge = self._ridge(target[:, None])[:, 0]
        left, right = np.triu_indices(self._paired, 1)
        inputs = np.column_stack([self._inputs, self._inputs[:, left] - self._inputs[:, right], ridge])
        with threadpool_limits(1):
            trees = HistGradientBoostingRegressor(
                learning_rate=0.2, max_iter=50, min_samples_leaf=10, max_bins=127, early_stopping=False, random_state=0
            )
            boosted = trees.fit(inputs[self._train], target[self._train]).predict(inputs)
        kinds = np.unique(self._inputs, axis=0, return_inverse=True)[1].ravel()
        counts, sums = (np.bincount(kinds, self._train * weights)[kinds] for weights in (1.0, target))
        looked_up = np.where(counts > 0, sums / np.maximum(counts, 1), boosted)
        return float(self._errors(np.column_stack([ridge, boosted, looked_up]), target[:, None]).min())

    def _ridge(self, targets: np.ndarray) -> np.ndarray:
        inputs = self._inputs[:, np.ptp(self._inputs[self._train], axis=0) > 0]
        scaled = ((inputs - inputs.mean(0)) / inputs.std(0)).clip(-6, 6)
        rng, count = np.random.default_rng(0), scaled.shape[1]
        # Each random feature mixes only a few inputs, as the terms of a simulation do.
        weights = rng.normal(size=(count, RANDOM_FEATURES)) * (rng.random((count, RANDOM_FEATURES)) * count < 3)
        bent = np.maximum(scaled @ weights + rng.normal(0, 0.7, RANDOM_FEATURES), 0)
        design = np.column_stack([np.ones(len(scaled)), scaled, bent])
        known, wanted = design[self._train], targets[self._train]
        penalty = np.diag([1e-9] + [1e-2] * count + [3.0] * RANDOM_FEATURES)
        return (design @ np.linalg.solve(known.T @ known + penalty, known.T @ wanted)).clip(
            wanted.min(0), wanted.max(0)
        )

    def _errors(self, predicted: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return ((predicted - targets)[self._test] ** 2).mean(0)
