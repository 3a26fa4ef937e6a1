"""NEC's memory: it encodes observations, reads Q from the DND, writes to it, and records where each entry came from."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from rlviz.agents.base import Context
from rlviz.agents.nec.config import NECSettings
from rlviz.agents.nec.network import FrozenCritic, KeyNetwork
from rlviz.core.tree import Tree
from rlviz.memory.entries import Entries
from rlviz.memory.kernels import Kernel
from rlviz.memory.metadata import WRITES, Written
from rlviz.memory.observations import ObservationStore, fingerprint
from rlviz.memory.outcomes import Outcomes
from rlviz.nn.network import load_weights, weights_of

BATCH_NUMBERS = 2**21
"""The most numbers of input in one pass through the network, when a whole memory goes through."""
MOST_CACHED = 1_024
LONGEST_HORIZON = 1_000


class Experience(NamedTuple):
    """One step. An observation is given by its handle in the `ObservationStore`, so that every field fits in JSON."""

    observation: int
    action: int
    step: int
    episode: int
    reward: float
    successor: int
    terminal: bool
    next_mask: list[bool]


class Recall(NamedTuple):
    """The result of a read: Q as [batch, actions], and its neighbours as [batch, actions, k].

    The neighbours' weights may sum to less than 1. The rest goes to the prior (see the setting `prior_weight`).
    """

    q: np.ndarray
    rows: np.ndarray
    distances: np.ndarray
    weights: np.ndarray
    values: np.ndarray
    own: np.ndarray
    """[batch, actions]: the row that holds this very state, or −1."""
    keys: np.ndarray
    baselines: np.ndarray
    """[batch]: the prior's value. That is the critic's V of the state, or without a critic the memory's `floor`."""


def mean_of_neighbours(weighted_sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Q without the prior, given Σ wᵢvᵢ and Σ wᵢ. It is 0 where there are no neighbours."""
    return weighted_sums / np.where(weights > 0, weights, 1)


class EpisodicMemory:
    def __init__(self, settings: NECSettings, context: Context) -> None:
        spaces = context.spaces
        self.context = context
        self.network = KeyNetwork(spaces, settings, context.rng)
        key_size = self.network.encoder.key_size
        self.critic: FrozenCritic | None = None
        if settings.critic_from:  # Its own random generator keeps the run the same until the critic joins.
            self.critic = FrozenCritic(spaces, settings, key_size, context.rng.spawn(1)[0]).to(context.device).eval()
        self.dnd = Entries(spaces.actions, key_size, settings.memory_capacity, context.device)
        self.metadata = self.dnd.metadata
        self.store = ObservationStore(spaces.shape, spaces.dtype, spaces.frames)
        self.outcomes = Outcomes(spaces.actions)
        columns = [("kept", bool), ("observation", int), ("episode", int), ("step", int), ("baseline", np.float32)]
        self.origin = np.zeros(len(self.metadata.ids), columns)
        """For each row: whether its observation was kept, that observation, its episode and step, and its state's V."""
        self.follows_critic = False
        """Whether a critic has joined, and so shapes the keys and values."""
        self._largest_reward = 0.0
        self._encoded: dict[bytes, tuple[np.ndarray, np.ndarray]] = {}
        """A cache for a run with a critic. Its keys are fixed between rounds, and it needs each state three times."""
        self._kept, self._budget = 0, settings.observations_for(spaces.nbytes // spaces.frames)
        self.dnd.eviction.seed, self.dnd.eviction.on_failure = context.seed, context.rule_failed
        self.configure(settings)

    def configure(self, settings: NECSettings) -> None:
        self.settings, self.dnd.eviction.rule = settings, self.context.rule(settings.eviction)
        shape = self.context.rule(settings.kernel), settings.kernel_delta, settings.kernel_width
        self.kernel = Kernel(*shape, settings.prior_weight, self.context.rule_failed)

    @property
    def floor(self) -> float:
        """The prior's value without a critic: 0 or, if `pessimistic`, twice the lowest return that seems possible."""
        if not self.settings.pessimistic:
            return 0.0
        return -2 * (self._largest_reward or 1.0) / max(1 - self.settings.gamma, 1 / LONGEST_HORIZON)

    def encode(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The observations' keys, and the critic's V for each, or 0.

        Batched inference rounds differently, so only single observations are cached.
        """
        if not self.critic or not self.follows_critic:
            return self.network.infer(observations), np.zeros(len(observations), np.float32)
        if len(observations) > 1:
            return self.critic.infer(observations, self.network.infer(observations))
        if (state := observations.tobytes()) not in self._encoded:
            if len(self._encoded) >= MOST_CACHED:
                self._encoded.clear()
            self._encoded[state] = self.critic.infer(observations, self.network.infer(observations))
        return self._encoded[state]

    def recall(self, observations: np.ndarray) -> Recall:
        """Q(s, a) = Σ wᵢvᵢ over the k keys nearest to s, for every action. It changes nothing.

        With a critic, vᵢ is the entry's value plus V(s) − V(sᵢ).
        """
        settings, (keys, baselines) = self.settings, self.encode(observations)
        own = self.metadata.find([fingerprint(observation) for observation in observations])
        exact = own >= 0 if settings.exact_recall and own.max() >= 0 else None
        with self.context.meter.timing("search"):
            rows, distances = (
                self.dnd.nearest(keys, settings.neighbours) if exact is None else self._own_or_nearest(keys, own)
            )
        weights = self._weights(distances, exact)
        values = self.dnd.values_at(rows) * (rows >= 0)
        if not self.follows_critic:
            q = (weights * values).sum(-1)
            if floor := self.floor:
                q, baselines = q + (1 - weights.sum(-1)) * floor, baselines + floor
            return Recall(q, rows, distances, weights, values, own, keys, baselines)
        advantages, here = values.astype(np.float64) - self.origin["baseline"][rows], baselines[:, None]
        q, values = here + (weights * advantages).sum(-1), (here[..., None] + advantages) * (rows >= 0)
        return Recall(q, rows, distances, weights, values, own, keys, baselines)

    def state_values(self, recall: Recall, masks: np.ndarray) -> np.ndarray:
        """The value of each state's best allowed action, for a return to end in.

        A pessimistic prior helps to choose that action, but has no share in its value, or every return would sink.
        """
        allowed = np.where(masks, recall.q, -np.inf)
        if self.follows_critic or not self.floor:
            return allowed.max(1)
        best = np.arange(len(allowed)), allowed.argmax(1)
        return mean_of_neighbours((recall.weights * recall.values)[best].sum(-1), recall.weights[best].sum(-1))

    def _weights(self, distances: np.ndarray, exact: np.ndarray | None) -> np.ndarray:
        """The neighbours' weights. Where `exact` marks an action that holds this very state, that entry has all."""
        distances = distances.astype(np.float64)
        if exact is None:
            return self.kernel(distances)
        distances[exact] = np.inf
        weights = self.kernel(distances)
        weights[exact, 0] = 1
        return weights

    def _own_or_nearest(self, keys: np.ndarray, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Neighbours under `exact_recall`: an action that holds this very state has only that entry, with no search."""
        shape, stored = (*own.shape, self.settings.neighbours), own >= 0
        rows, distances = np.full(shape, -1), np.full(shape, np.inf, np.float32)
        gaps = keys[stored.nonzero()[0]] - self.dnd.keys_at(own[stored])
        rows[stored, 0], distances[stored, 0] = own[stored], (gaps * gaps).sum(1)
        if not stored.all():
            asked = (~stored).nonzero()
            found = self.dnd.nearest(keys[asked[0]], shape[-1], asked[1])
            rows[asked], distances[asked] = (one[:, 0] for one in found)
        return rows, distances

    def touch(self, recall: Recall) -> None:
        """Count these neighbours as used, for their hits, their summed weight and their eviction."""
        self.metadata.now = self.context.step
        self.metadata.touch(recall.rows, recall.weights)

    def write(self, steps: Sequence[Experience], targets: Sequence[float]) -> list[Written]:
        """Append an entry for each step, or move the value of the entry that already holds its state and action.

        A state is recognised by its observation, because every update of the encoder changes its key. A step
        that k-means merges into another entry adds its outcome to that entry's, which keeps its own observation.
        """
        observations = self.store[np.array([step.observation for step in steps])]
        tags = [fingerprint(observation) for observation in observations]
        self.metadata.now = self.context.step
        actions, (keys, baselines) = [step.action for step in steps], self.encode(observations)
        written = self.dnd.write(actions, keys, targets, tags, self.settings.write_rate)
        for step, baseline, (row, id, kind) in zip(steps, baselines, written, strict=True):
            self._largest_reward = max(self._largest_reward, abs(step.reward))
            for one in WRITES:
                self.context.meter.add(f"{one}_share", kind == one)
            if kind != "rewrite":
                self._kept -= int(self.origin["kept"][row])
                kept = self._kept < self._budget
                self.origin[row] = kept, step.observation, step.episode, step.step, baseline
                self._kept += kept
            if self.origin["kept"][row]:
                self.outcomes.add(row, id, step.successor, step.terminal, step.next_mask, step.reward)
        if self.outcomes.untidy:
            self.outcomes.merged(self.metadata.ids)
        return written

    def reencode(self) -> None:
        """Give each entry that kept its observation the key that the encoder gives it now."""
        self._encoded.clear()
        self.dnd.expect_moves()
        for rows in self.batches(self.kept_rows()):
            keys, baselines = self.encode(self.observations(rows))
            self.dnd.set_keys(rows, keys)
            self.origin["baseline"][rows] = baselines

    def forget(self, ids: np.ndarray) -> None:
        rows = self.metadata.rows_with(ids)
        self._kept -= int(self.origin["kept"][rows].sum())
        self.origin["kept"][rows] = False
        self.dnd.remove(rows)

    def kept_rows(self) -> np.ndarray:
        rows = self.metadata.rows()
        return rows[self.origin["kept"][rows]]

    def observations(self, rows: np.ndarray) -> np.ndarray:
        return self.store[self.origin["observation"][rows]]

    def batches(self, items: np.ndarray) -> list[np.ndarray]:
        """Pieces of a long array of rows or handles, each small enough to encode and recall at once."""
        width = max(prod(self.network.features.shape), self.dnd.actions * self.settings.neighbours)
        size = max(1, min(16_384, BATCH_NUMBERS // width))
        return [items[start : start + size] for start in range(0, len(items), size)]

    def held_handles(self) -> np.ndarray:
        successors = self.outcomes.merged(self.metadata.ids)["successor"]
        return np.concatenate([self.origin["observation"][self.kept_rows()], successors])

    def state(self) -> Tree:
        rows = self.metadata.rows()
        state = {
            "dnd": weights_of(self.dnd),
            "origin": {name: self.origin[name][rows] for name in self.origin.dtype.names or ()},
            "store": self.store.state(),
            "outcomes": self.outcomes.state(),
        } | ({"largest_reward": self._largest_reward} if self.settings.pessimistic else {})
        return state | ({"critic": weights_of(self.critic)} if self.critic and self.follows_critic else {})

    def load(self, state: Tree) -> None:
        load_weights(self.dnd, state["dnd"])
        self.follows_critic, self._largest_reward = "critic" in state, state.get("largest_reward", 0.0)
        self._encoded.clear()
        if self.critic and self.follows_critic:
            load_weights(self.critic, state["critic"])
        self.origin = np.zeros(len(self.origin), self.origin.dtype)
        for name, column in state["origin"].items():
            self.origin[name][state["dnd"]["rows"]] = column
        self._kept = int(state["origin"]["kept"].sum())
        self.store.load(state["store"])
        self.outcomes.load(state["outcomes"])
