"""A flat map of many-dimensional points that holds still while they move."""

import numpy as np

from rlviz.tree import Tree

FITTED_POINTS = 4_096


def fit_projection(points: np.ndarray, previous: Tree | None = None) -> Tree:
    """The plane of the two principal components, as a `centre` and two `axes`.

    Within that plane the axes turn to lie closest to the previous ones, so the map neither flips nor spins
    when components change sign or trade places.
    """
    width = points.shape[1]
    sample = points[:: max(1, len(points) // FITTED_POINTS)].astype(np.float64)
    sample = sample[np.isfinite(sample).all(1)]
    before = previous["axes"].astype(np.float64) if previous else np.eye(width, 2)
    if len(sample) < 3 or width < 2:
        return {"centre": np.zeros(width, np.float32), "axes": before.astype(np.float32)}
    centre = sample.mean(0)
    covariance = (sample - centre).T @ (sample - centre)
    # A slight pull towards the previous plane settles ties between components.
    plane = np.linalg.eigh(covariance + 0.02 * np.trace(covariance) / width * before @ before.T)[1][:, :-3:-1]
    if previous:
        left, _, right = np.linalg.svd(plane.T @ before)
        plane = plane @ left @ right
    return {"centre": centre.astype(np.float32), "axes": plane.astype(np.float32)}


def project(points: np.ndarray, projection: Tree) -> np.ndarray:
    return points @ projection["axes"] - projection["centre"] @ projection["axes"]
