"""Exact k-nearest-neighbour search over a memory's keys.

A squared distance is summed from differences in float64 and rounded to float32. Indexes and matrix products
only rule keys out, so an answer never depends on an index's state, and no index needs saving.
"""

from typing import Protocol

import numpy as np
from torch import Tensor

from rlviz.accel.arrays import Array
from rlviz.memory.search.batched import BatchedSearch
from rlviz.memory.search.cpu import CpuSearch

__all__ = ["Search", "make_search"]


class Search(Protocol):
    """Follows keys and ids that their owner changes in place. A row is `action * capacity + slot`."""

    def changed(self, rows: np.ndarray) -> None:
        """These rows, which may repeat, have just been written, moved or emptied."""

    def reset(self) -> None:
        """Anything may have changed."""

    def nearest(self, queries: Array, k: int, actions: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Rows and squared distances, each [batch, actions, k], sorted by distance and then by id.

        With `actions`, each query searches its one action and the shape is [batch, 1, k]. A missing
        neighbour is row -1 at distance inf. A key whose distance is not finite is no neighbour.
        """


def make_search(keys: Tensor, ids: np.ndarray) -> Search:
    """A search over float32 `keys` [actions, capacity, key_size] with host `ids` (-1 in empty slots)."""
    return CpuSearch(keys, ids) if keys.device.type == "cpu" else BatchedSearch(keys, ids)
