"""Drawing slots in proportion to their mass, in logarithmic time."""

import numpy as np
from numba import njit

# Neither kernel allocates, so reference counting is off, which makes them quicker to compile.
kernel = njit(cache=True, _nrt=False, no_cfunc_wrapper=True)  # type: ignore[call-overload]


class SumTree:
    """Node 1 is the root, node n has children 2n and 2n + 1, and the upper half of the nodes are the slots.

    A parent is always recomputed from its children, never nudged by a difference. So rounding cannot build up,
    and the tree depends on the masses alone, whatever the order in which they were set.
    """

    def __init__(self, capacity: int) -> None:
        self._nodes = np.zeros(2 << (capacity - 1).bit_length())
        self.masses = self._nodes[len(self._nodes) // 2 :][:capacity]
        """A view of each slot's mass. Write through `assign` only."""

    @property
    def total(self) -> float:
        return float(self._nodes[1])

    def assign(self, slots: np.ndarray, priorities: np.ndarray, exponent: float) -> None:
        """Give each slot the mass priority ** exponent. The slots are not checked."""
        _assign(self._nodes, slots, priorities, float(exponent))

    def draw(self, offsets: np.ndarray) -> np.ndarray:
        """Cut the mass into one equal slice for each offset in [0, 1], and find the slot that far into each."""
        slots = np.empty(len(offsets), np.int64)
        _draw(self._nodes, offsets, slots)
        return slots


@kernel
def _assign(nodes: np.ndarray, slots: np.ndarray, priorities: np.ndarray, exponent: float) -> None:
    for i in range(len(slots)):
        node = len(nodes) // 2 + slots[i]
        nodes[node] = priorities[i] ** exponent
        while node > 1:
            node >>= 1
            nodes[node] = nodes[2 * node] + nodes[2 * node + 1]


@kernel
def _draw(nodes: np.ndarray, offsets: np.ndarray, slots: np.ndarray) -> None:
    leaves = len(nodes) // 2
    for i in range(len(offsets)):
        mass = (i + offsets[i]) / len(offsets) * nodes[1]
        node = 1
        while node < leaves:
            node *= 2
            # Rounding can leave more mass than a subtree holds. It must never lead into an empty one.
            if mass >= nodes[node] and nodes[node + 1] > 0:
                mass -= nodes[node]
                node += 1
        slots[i] = node - leaves
