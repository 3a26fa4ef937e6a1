"""The rows of a differentiable neural dictionary (Pritzel et al. 2017), and the kernel that reads them."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rlviz.errors import RlvizError
from rlviz.memory.ledger import Ledger
from rlviz.memory.search import Search, make_search

Array = TypeVar("Array", Tensor, np.ndarray)


class Written(NamedTuple):
    row: int
    id: int
    kind: str


def kernel_weights(distances: Array, delta: float, prior: Any = 0.0) -> Array:
    """wᵢ ∝ 1 / (dᵢ + δ) along the last axis. The weight that they leave short of 1 is the prior's."""
    kernel: Any = 1 / (distances + delta)
    total = kernel.sum(-1)[..., None] + prior
    return kernel / (total + (total == 0))


def read(
    queries: Tensor, keys: Tensor, values: Tensor, rows: Tensor, delta: float, prior: float = 0.0
) -> tuple[Tensor, Tensor, Tensor]:
    """Q, weights and squared distances for queries [batch, width] and their neighbours [batch, actions, k]."""
    # By subtraction: a matrix product would cancel, and could give a distance below zero.
    distances = (queries[:, None, None] - keys).square().sum(-1).masked_fill(rows < 0, torch.inf)
    weights = kernel_weights(distances, delta, prior)
    return (weights * values).sum(-1), weights, distances


class Entries(nn.Module):
    """Keys and values for each action, with their ledger and their index. It works on rows and trusts its input."""

    def __init__(self, actions: int, key_size: int, capacity: int, device: str | torch.device) -> None:
        super().__init__()
        self.actions, self.key_size, self.capacity = actions, key_size, capacity
        # NumPy's zeros take no memory until they are written, so a large capacity costs little while it is empty.
        self.keys = nn.Parameter(torch.from_numpy(np.zeros((actions * capacity, key_size), np.float32)).to(device))
        self.values = nn.Parameter(torch.from_numpy(np.zeros((actions * capacity, 1), np.float32)).to(device))
        self.ledger = Ledger(actions, capacity)
        self._indexed: tuple[int, int] | None = None

    def nearest(self, queries: Tensor, k: int, actions: np.ndarray | None = None) -> tuple[Tensor, Tensor]:
        return self._search().nearest(queries.detach(), k, actions)

    def gather(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Keys and values, differentiably. A missing neighbour gets some row, which its weight of 0 leaves alone."""
        rows = torch.where(rows < 0, rows.max().clamp(min=0), rows) if rows.numel() else rows
        values = functional.embedding(rows, self.values, sparse=True)
        return functional.embedding(rows, self.keys, sparse=True), values.squeeze(-1)

    def write(
        self, actions: Sequence[int], keys: Tensor, targets: Sequence[float], tags: Sequence[int], rate: float
    ) -> list[Written]:
        """A tag that its action holds moves that value by `rate` and refreshes the key. Any other is a new entry."""
        ledger, written = self.ledger, []
        for action, tag in zip(actions, tags, strict=True):
            row, kind = ledger.place(action, tag)
            written.append(Written(row, int(ledger.ids[row]), kind))
        # One row can be written twice in a batch, so its values are folded in order and its last key stays.
        last = {one.row: position for position, one in enumerate(written)}
        rows = torch.tensor(list(last), dtype=torch.long, device=keys.device)
        stored = self.values.detach()
        values = dict(zip(last, stored.take(rows).tolist(), strict=True))
        for (row, _, kind), target in zip(written, targets, strict=True):
            values[row] = values[row] + rate * (target - values[row]) if kind == "rewrite" else target
        stored.put_(rows, stored.new_tensor(list(values.values())))
        self.move_keys(rows, keys.detach() if len(last) == len(keys) else keys.detach()[list(last.values())])
        return written

    def move_keys(self, rows: Tensor, keys: Tensor) -> None:
        search = self._search()
        self.keys.detach().index_copy_(0, rows, keys)
        self._tell(search, rows)

    def descend(self, key_gradient: Tensor, value_gradient: Tensor, rate: float) -> None:
        """Plain SGD on the rows of two sparse gradients, so its cost does not grow with the capacity."""
        search, rows = self._search(), key_gradient._indices()[0]
        self.keys.detach().index_add_(0, rows, key_gradient._values(), alpha=-rate)
        self.values.detach().index_add_(0, value_gradient._indices()[0], value_gradient._values(), alpha=-rate)
        self._tell(search, rows)

    def remove(self, rows: np.ndarray) -> None:
        self.ledger.remove(rows)
        self.reindex()

    def reindex(self) -> None:
        """Have the next search start from a new index, which is quicker after many keys have moved."""
        self._indexed = None

    def _search(self) -> Search:
        """The index, made anew if the keys were changed behind its back, as by an optimiser or by `to`."""
        if self._indexed != self._key_stamp():
            shape = self.actions, self.capacity
            self._index = make_search(self.keys.detach().view(*shape, -1), self.ledger.ids.reshape(shape))
            self._indexed = self._key_stamp()
        return self._index

    def _tell(self, search: Search, rows: Tensor) -> None:
        search.changed(rows.numpy(force=True))
        self._indexed = self._key_stamp()

    def _key_stamp(self) -> tuple[int, int]:
        keys = self.keys
        return keys.data_ptr(), keys._version

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        """A state dict holds the filled rows alone, with their bookkeeping."""
        state = {name: torch.from_numpy(column) for name, column in self.ledger.state().items()}
        state |= {name: parameter.detach()[state["rows"]] for name, parameter in self.named_parameters()}
        destination.update({prefix + name: tensor for name, tensor in state.items()})

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        state = {name.removeprefix(prefix): value for name, value in state_dict.items() if name.startswith(prefix)}
        saved = [*state["counters"][2:].tolist(), state["keys"].shape[1]]
        if saved != [self.actions, self.capacity, self.key_size]:
            raise RlvizError(f"This state is from a DND with other actions, capacity or key size: {saved}.")
        for name, parameter in self.named_parameters():
            parameter.detach()[state["rows"]] = state.pop(name).to(parameter)
        self.ledger.load({name: column.numpy(force=True) for name, column in state.items()})
        self.reindex()
