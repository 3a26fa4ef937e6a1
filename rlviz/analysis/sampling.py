"""Samples of a table that stay the same from one refresh to the next."""

import numpy as np


def steady_sample(ids: np.ndarray, size: int) -> np.ndarray:
    """The positions, in order, of up to `size` ids. Chance depends on the id alone, so a chosen one tends to stay."""
    if len(ids) <= size:
        return np.arange(len(ids))
    # The SplitMix64 finaliser. A plain multiplication would pick evenly spaced ids, and alias with episodes.
    rank = ids.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    rank = (rank ^ (rank >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    rank = (rank ^ (rank >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.sort(np.argpartition(rank, size)[:size])
