"""Exact k-nearest-neighbour search over a memory's keys.

A squared distance is summed from differences in float64 and rounded to float32. Indexes and matrix products
only rule keys out, so an answer never depends on an index's state, and no index needs saving.
"""

import numpy as np
from torch import Tensor

from rlviz.memory.search.batched import BatchedSearch
from rlviz.memory.search.cpu import CpuSearch


def make_search(keys: Tensor, ids: np.ndarray) -> CpuSearch | BatchedSearch:
    """A search over float32 `keys` [actions, capacity, key_size] with host `ids` (-1 in empty slots)."""
    return CpuSearch(keys, ids) if keys.device.type == "cpu" else BatchedSearch(keys, ids)
