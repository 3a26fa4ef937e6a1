"""NEC's greedy policy, and a PyTorch module that computes the same Q from a copy of the memory, for ONNX export."""

import warnings
from math import prod

import numpy as np
import torch
from torch import Tensor, nn

from rlviz.agents.base import Decision, Policy
from rlviz.agents.nec.memory import EpisodicMemory


class RecallPolicy(Policy):
    def __init__(self, memory: EpisodicMemory) -> None:
        self._memory = memory

    def decide(self, observation: np.ndarray, mask: np.ndarray) -> Decision:
        recall = self._memory.recall(observation[None])
        rows = recall.rows[0]
        reasons = {
            "q": recall.q[0],
            "key": recall.keys[0],
            "ids": np.where(rows >= 0, self._memory.metadata.ids[rows], -1),
            "distances": recall.distances[0],
            "weights": recall.weights[0],
            "values": recall.values[0],
            "has_prior": np.array(self._memory.settings.prior_weight > 0),
            "baseline": recall.baselines[0],
        }
        if self._memory.follows_critic:  # Each of the `values` is an entry's own value plus this shift.
            reasons["shifts"] = (recall.baselines[0] - self._memory.origin["baseline"][rows]) * (rows >= 0)
        return Decision(int(self._memory.context.spaces.choices.best(recall.q[0], mask)), reasons)

    def scores(self, observations: np.ndarray, states: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        q = np.concatenate([self._memory.recall(batch).q for batch in self._memory.batches(observations)])
        return q, np.empty((len(q), 0))

    def module(self) -> nn.Module:
        return FrozenMemory(self._memory)


class FrozenMemory(nn.Module):
    """The Q of `EpisodicMemory.recall`, from a copy of the entries that is searched in full."""

    def __init__(self, memory: EpisodicMemory) -> None:
        super().__init__()
        self.network, self.settings, metadata = memory.network, memory.settings, memory.metadata
        self.kernel, rows = memory.kernel, metadata.rows()
        self.kernel(np.ones((1, 1, self.settings.neighbours)))  # A user's kernel must be loaded before it is traced.
        rows = rows[metadata.ids[rows].argsort()]  # ONNX gives a tie to the earlier place, and so to the lower id.
        # One more entry, infinitely far away, fills the places of the actions that hold fewer than the fullest.
        self.keys = _buffer(np.pad(memory.dnd.keys_at(rows), [(0, 1), (0, 0)], constant_values=np.inf))
        self.critic = memory.critic if memory.follows_critic else None
        self.floor = memory.floor
        self.values = _buffer(np.append(_advantages(memory, rows), 0.0))
        places = np.full((metadata.actions, max(1, *metadata.sizes())), len(rows), np.int32)
        for action, size in enumerate(metadata.sizes()):
            places[action, :size] = np.flatnonzero(rows // metadata.capacity == action)
        self.places = _buffer(places)
        self.exact = ExactRecall(memory) if self.settings.exact_recall else None

    def forward(self, observations: Tensor) -> Tensor:
        """It searches for one observation at a time, so that its memory use does not grow with the batch."""
        keys = self.network(observations)
        keys, baselines = (
            self.critic(observations, keys) if self.critic else (keys, keys.new_zeros(keys.shape[0]) + self.floor)
        )

        def answer(row: Tensor, answers: Tensor) -> tuple[Tensor, Tensor]:
            q = self.read(keys.index_select(0, row[None]))
            q = q if self.exact is None else self.exact(observations.index_select(0, row[None]), q)
            return row + 1, answers.index_copy(0, row[None], q)

        start = torch.tensor(0), self.values.new_zeros(keys.shape[0], len(self.places))
        return torch.while_loop(lambda row, answers: row < answers.shape[0], answer, start)[1] + baselines[:, None]

    def read(self, key: Tensor) -> Tensor:
        """Σ wᵢvᵢ over each action's k nearest keys, and the prior."""
        distances = (self.keys - key).square().sum(1).index_select(0, self.places.flatten()).view_as(self.places)
        nearest, chosen = distances.topk(min(self.settings.neighbours, distances.shape[1]), largest=False)
        weights = self.kernel(nearest.double())
        return (weights * self.values[self.places.gather(1, chosen).long()]).sum(1)[None]


class ExactRecall(nn.Module):
    """Q for one observation, except that an action that holds this very observation gives that entry's value."""

    def __init__(self, memory: EpisodicMemory) -> None:
        super().__init__()
        spaces, metadata, kept = memory.context.spaces, memory.metadata, memory.kept_rows()
        tags, first = np.unique(metadata.tags[kept], return_index=True)
        own = metadata.find(tags.tolist())
        if lost := sum(metadata.sizes()) - np.count_nonzero(own >= 0):
            warnings.warn(
                f"{lost:,} entries kept no observation, so in the export they answer as ordinary neighbours and not by "
                "exact recall. A larger observation_budget avoids that.",
                stacklevel=2,
            )
        self.held, self.values = _buffer(own >= 0), _buffer(_advantages(memory, own))
        # An image is recognised by three random weighted sums of its pixels. These are whole numbers under 2⁵³, so
        # they come out exactly the same in any order of summing.
        size = prod(spaces.shape)
        weights = np.random.default_rng(0).integers(2**53 // (256 * size), size=(size, 3)).astype(np.float64)
        self.weights = _buffer(weights) if spaces.dtype == np.uint8 else None
        batches = (torch.from_numpy(memory.observations(rows)) for rows in memory.batches(kept[first]) or [kept])
        self.known = _buffer(known := np.concatenate([self.signature(batch).numpy() for batch in batches]))
        # The export averages an image in another order than NumPy, so there the two agree only up to rounding.
        pooled = np.concatenate([np.full(prod(field.pooled_shape), field.pool > 1) for field in spaces.fields])
        self.tolerance = _buffer(1e-5 * np.abs(known).max(0, initial=0) * pooled) if pooled.any() else 0

    def signature(self, observations: Tensor) -> Tensor:
        return observations.flatten(1) if self.weights is None else observations.flatten(1).double() @ self.weights

    def forward(self, observation: Tensor, q: Tensor) -> Tensor:
        if not len(self.known):
            return q
        excess, match = ((self.known - self.signature(observation)).abs() - self.tolerance).amax(1).min(0, keepdim=True)
        return torch.where((excess <= 0) & self.held.index_select(0, match), self.values.index_select(0, match), q)


def _advantages(memory: EpisodicMemory, rows: np.ndarray) -> np.ndarray:
    """The entries' values less the prior's."""
    priors = memory.origin["baseline"][rows] if memory.follows_critic else memory.floor
    return memory.dnd.values_at(rows).astype(np.float64) - priors


def _buffer(array: np.ndarray) -> Tensor:
    """Inside a loop, `torch.export` finds only the tensors that a module has registered."""
    return nn.Buffer(torch.from_numpy(array))
