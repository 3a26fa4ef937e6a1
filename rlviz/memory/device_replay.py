"""Prioritized replay on a GPU, where drawing a batch and setting its priorities never wait for the host."""

import numpy as np
import torch
from torch import Tensor

from rlviz.accel.arrays import Array, as_tensor, on_host
from rlviz.accel.graphs import Graphed
from rlviz.memory.replay import PrioritizedReplay, Transition, importance_weights, priorities_of
from rlviz.tree import Tree

GRAINS = 2.0**52
"""The total mass is cut into this many, so that its running sum is exact in whatever order it is taken."""


class DeviceReplay:
    """The same rows as `host`, byte for byte. What updates write in them is copied back only to be looked at."""

    def __init__(self, host: PrioritizedReplay, device: torch.device) -> None:
        self._host, self.ring, self._device = host, host.ring, device
        self._table = torch.zeros(self.ring.bytes.shape, dtype=torch.uint8, device=device)
        self._columns = self._columns_of(self._table)
        self._masses = torch.zeros(self.ring.capacity, dtype=torch.float64, device=device)
        self._sorted_errors = torch.zeros(self.ring.capacity, device=device)
        self._largest, self._evicted_unseen = self._masses.new_zeros(()), self._columns["samples"].new_zeros(())
        self._graphs = self._insert, self._draw, self._set = [
            Graphed(work, device) for work in (self._insert_rows, self._draw_slots, self._set_priorities)
        ]
        self._upload_all()

    def __len__(self) -> int:
        return len(self.ring)

    def add(self, transition: Transition) -> None:
        self._host.add(transition)
        self._ahead = True
        if self.ring.added - self._uploaded == self.ring.capacity:
            self._upload_new()

    def sample(self, count: int, beta: float, rng: np.random.Generator) -> tuple[Array, Array]:
        self._upload_new()
        return self._draw((np.arange(count) + rng.random(count)) / count, np.array([beta]))

    def take(self, slots: Array) -> dict[str, Tensor]:
        return self._columns_of(self._table[slots])

    def update(self, slots: Array, errors: Array, weights: Array) -> None:
        self._upload_new()
        self._set(slots, errors, weights)
        self._ahead = True
        if self._host.sort_due_after(len(slots)):
            self.on_host().sort()
            self._upload_all()

    def configure(self, alpha: float, prioritization: str) -> None:
        if (alpha, prioritization) != (self._host.alpha, self._host.prioritization):
            self.on_host().configure(alpha, prioritization)
            self._upload_all()
            for graph in self._graphs:
                graph.forget()

    def on_host(self) -> PrioritizedReplay:
        host = self._host
        if self._ahead:
            self._upload_new()
            self.ring.bytes[: len(self)] = on_host(self._table[: len(self)])
            host.largest, host.evicted_unseen = self._largest.item(), int(self._evicted_unseen.item())
            host.rebuild()
            self._ahead = False
        return host

    def state(self) -> Tree:
        return self.on_host().state()

    def load(self, state: Tree) -> None:
        self._host.load(state)
        self._upload_all()

    def _upload_all(self) -> None:
        host, filled = self._host, len(self)
        self._table[:filled].copy_(as_tensor(self.ring.bytes[:filled]))
        self._masses.zero_()[:filled].copy_(self._columns["priority"][:filled] ** host.alpha)
        # Errors below all others fill it up, since a graph needs one length.
        self._sorted_errors.fill_(-1)[self.ring.capacity - len(host.sorted_errors) :].copy_(
            as_tensor(host.sorted_errors)
        )
        self._largest.fill_(host.largest)
        self._evicted_unseen.fill_(host.evicted_unseen)
        self._uploaded, self._ahead = self.ring.added, False

    def _upload_new(self) -> None:
        if self._uploaded < self.ring.added:
            ids, self._uploaded = np.arange(self._uploaded, self.ring.added), self.ring.added
            self._insert(ids, self.ring.bytes[ids % self.ring.capacity])

    def _insert_rows(self, ids: Tensor, rows: Tensor) -> None:
        slots = ids % self.ring.capacity
        self._evicted_unseen += ((ids >= self.ring.capacity) & (self._columns["samples"][slots] == 0)).sum()
        self._table[slots] = rows
        self._assign(slots, self._largest.expand(len(slots)))

    def _draw_slots(self, points: Tensor, beta: Tensor) -> tuple[Tensor, Tensor]:
        """The slot at each of those shares of the mass. A running sum does the work of the CPU's tree."""
        ends = (self._masses * (GRAINS / self._masses.sum())).ceil_().long().cumsum(0)
        grains = (points * ends[-1]).long().minimum(ends[-1] - 1)
        # Only the NaN of a diverged run, which is about to be reported, can point past the end.
        slots = torch.searchsorted(ends, grains, side="right").clamp_(max=self.ring.capacity - 1)
        return slots, importance_weights(self._masses[slots], beta)

    def _set_priorities(self, slots: Tensor, errors: Tensor, weights: Tensor) -> None:
        self._columns["error"][slots], self._columns["weight"][slots] = errors, weights
        self._columns["samples"].index_add_(0, slots, torch.ones_like(slots))
        priorities = priorities_of(errors, weights, self._host.prioritization, self._sorted_errors)
        self._largest.clamp_(min=priorities.max())
        self._assign(slots, priorities)

    def _assign(self, slots: Tensor, priorities: Tensor) -> None:
        self._columns["priority"][slots] = priorities
        # Read back, so that a slot that was drawn twice gets the mass of whichever priority it kept.
        self._masses[slots] = self._columns["priority"][slots] ** self._host.alpha

    def _columns_of(self, table: Tensor) -> dict[str, Tensor]:
        """Views of the fields in rows of bytes."""
        columns = {}
        for name, (kind, start, *_) in (self.ring.rows.dtype.fields or {}).items():
            column = table[:, start : start + kind.itemsize].view(getattr(torch, kind.base.name))
            columns[name] = column if kind.shape else column[:, 0]
        return columns
