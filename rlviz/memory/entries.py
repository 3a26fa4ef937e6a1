"""The rows of a differentiable neural dictionary (Pritzel et al. 2017), and the kernel that reads them."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rlviz.errors import RlvizError
from rlviz.memory.ledger import Ledger
from rlviz.memory.search import make_search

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
    queries: Tensor, keys: Tensor, values: Tensor, missing: Tensor, delta: float, prior: float = 0.0
) -> tuple[Tensor, Tensor, Tensor]:
    """Q, weights and squared distances for queries [batch, width] and their neighbours [batch, actions, k]."""
    # By subtraction: a matrix product would cancel, and could give a distance below zero.
    distances = (queries[:, None, None] - keys).square().sum(-1).masked_fill(missing, torch.inf)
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
        self.reindex()

    @torch.inference_mode(False)  # An index that is first asked for in that mode is changed outside it.
    def reindex(self) -> None:
        """Start from a new index: quicker after many keys have moved, and needed after any change from outside."""
        keys, values, shape = self.keys.detach(), self.values.detach()[:, 0], (self.actions, self.capacity)
        self._search = make_search(keys.view(*shape, -1), self.ledger.ids.reshape(shape))
        self._keys, self._values = _Column(keys), _Column(values)

    def nearest(self, queries: np.ndarray, k: int, actions: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Rows and squared distances, as `Search.nearest` gives them."""
        rows, distances = self._search.nearest(self._keys.tensor(queries), k, actions)
        return rows.cpu().numpy(), distances.cpu().numpy()

    def gather(self, rows: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
        """Keys and values, differentiably, and which neighbours are missing. Those get a stand-in of no weight."""
        index = self._keys.tensor(np.where(rows < 0, rows.max(initial=0), rows))
        values = functional.embedding(index, self.values, sparse=True).squeeze(-1)
        return functional.embedding(index, self.keys, sparse=True), values, self._keys.tensor(rows < 0)

    def keys_at(self, rows: np.ndarray) -> np.ndarray:
        return self._keys[rows]

    def values_at(self, rows: np.ndarray) -> np.ndarray:
        return self._values[rows]

    def set_keys(self, rows: np.ndarray, keys: np.ndarray) -> None:
        self._keys[rows] = keys
        self._search.changed(rows)

    def set_values(self, rows: np.ndarray, values: np.ndarray) -> None:
        self._values[rows] = values.astype(np.float32)

    def write(
        self, actions: Sequence[int], keys: np.ndarray, targets: Sequence[float], tags: Sequence[int], rate: float
    ) -> list[Written]:
        """A tag that its action holds moves that value by `rate` and refreshes the key. Any other is a new entry."""
        ledger, written = self.ledger, []
        for action, tag in zip(actions, tags, strict=True):
            row, kind = ledger.place(action, tag)
            written.append(Written(row, ledger.ids.item(row), kind))
        # One row can be written twice in a batch, so its values are folded in order and its last key stays.
        last = {one.row: position for position, one in enumerate(written)}
        rows = np.array(list(last), np.int64)
        values = dict(zip(last, self._values[rows].tolist(), strict=True))
        for (row, _, kind), target in zip(written, targets, strict=True):
            values[row] = values[row] + rate * (target - values[row]) if kind == "rewrite" else target
        self._values[rows] = np.array(list(values.values()), np.float32)
        self.set_keys(rows, keys if len(last) == len(keys) else keys[list(last.values())])
        return written

    def descend(self, key_gradient: Tensor, value_gradient: Tensor, rate: float) -> None:
        """Plain SGD on the rows of two sparse gradients, so its cost does not grow with the capacity."""
        for parameter, gradient in [(self.keys, key_gradient), (self.values, value_gradient)]:
            parameter.detach().add_(gradient, alpha=-rate)
        self._search.changed(key_gradient._indices()[0].cpu().numpy())

    def remove(self, rows: np.ndarray) -> None:
        self.ledger.remove(rows)
        self.reindex()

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


class _Column:
    """A tensor that is read and written by row from the host. On the CPU, a NumPy view spares PyTorch's dispatch."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self._view = tensor.data, tensor.numpy() if tensor.is_cpu else None

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self._tensor[self.tensor(rows)].cpu().numpy() if self._view is None else self._view[rows]

    def __setitem__(self, rows: np.ndarray, data: np.ndarray) -> None:
        if self._view is None:
            self._tensor[self.tensor(rows)] = self.tensor(data)
        else:
            self._view[rows] = data

    def tensor(self, array: np.ndarray) -> Tensor:
        """An array on this column's device."""
        return torch.from_numpy(array) if self._view is not None else torch.tensor(array, device=self._tensor.device)
