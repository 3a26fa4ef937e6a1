"""The rollout buffer: the steps played since the last update, and how they are arranged into a batch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from rlviz.core.tree import Tree

_COLUMNS = ("observations", "masks", "actions", "rewards", "logits")


@dataclass
class Trajectory:
    """Consecutive steps of one episode.

    `observations` may start earlier than the other lists. Those extra steps have already been trained on, and are kept
    as history for a recurrent layer.
    """

    origin: np.ndarray
    """The recurrent state before the first observation."""
    observations: list[np.ndarray] = field(default_factory=list)
    masks: list[np.ndarray] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    """The draws from the policy's distribution or, during imitation, those that the teacher's actions stand for."""
    rewards: list[float] = field(default_factory=list)
    logits: list[np.ndarray] = field(default_factory=list)
    """The policy's logits at the time of acting."""
    successor: np.ndarray | None = None
    """The observation after the last action."""
    terminated: bool = False
    """Whether the episode terminated after the last action. Truncation by a time limit does not count."""
    held_out: bool = False
    """Whether this episode is held out in imitation: it is scored, but not trained on."""
    number: int = 0
    """The episode's number: its environment's index + `num_envs` × the episodes before it there."""
    is_whole: bool = True
    """Whether it has the actions from its episode's first step on."""

    def state(self) -> Tree:
        successor = None if self.successor is None else self.successor.copy()
        columns = {name: np.array(getattr(self, name)) for name in _COLUMNS}
        return vars(self) | columns | {"origin": self.origin.copy(), "successor": successor}

    @classmethod
    def restore(cls, state: Tree) -> Self:
        columns: Tree = {name: list(state[name]) for name in _COLUMNS}
        return cls(**state | columns)


class Samples(NamedTuple):
    """The inputs of the loss, with a row per step. They are built as arrays, and the loss gets them as tensors."""

    observations: Any
    """One per step. A recurrent network instead gets all those of a `Batch`, with its next three fields below."""
    layout: Any = None
    origins: Any = None
    wanted: Any = None
    masks: Any = None
    actions: Any = None
    advantages: Any = None
    value_targets: Any = None
    played_logits: Any = None

    def take(self, rows: np.ndarray) -> "Samples":
        """Select a minibatch by row. This is only valid for a network without a recurrent layer."""
        return Samples(*(None if column is None else column[rows] for column in self))


class Batch:
    """Several trajectories concatenated. Each column has a row per step, one trajectory after another.

    Take a trajectory a of two steps and a trajectory b of one. `observations` is [a₀ a₁ a₂ b₀ b₁], where a₂ and b₁ are
    the successors, the observations after the last actions. `layout` is then [[0 1 2] [3 4 4]], `wanted` is [[0 0 1 0
    1] [0 1 0 2 1]], and `rows` is [0 1 3 2 4].
    """

    def __init__(self, trajectories: Sequence[Trajectory]) -> None:
        self.trajectories = trajectories
        self.masks = np.array([mask for trajectory in trajectories for mask in trajectory.masks])
        self.actions = np.array([action for trajectory in trajectories for action in trajectory.actions])
        self.rewards = np.array([reward for trajectory in trajectories for reward in trajectory.rewards], np.float64)
        self.logits = np.array([logits for trajectory in trajectories for logits in trajectory.logits])
        self.lengths = np.array([len(trajectory.actions) for trajectory in trajectories])
        """The number of actions in each trajectory."""
        self.terminated = np.array([trajectory.terminated for trajectory in trajectories])
        self.origins = np.array([trajectory.origin for trajectory in trajectories])
        self.observations = np.array(
            [one for trajectory in trajectories for one in (*trajectory.observations, trajectory.successor)]
        )

        last = np.array([len(trajectory.observations) for trajectory in trajectories])
        starts = np.cumsum(last + 1) - last - 1
        self.layout = starts[:, None] + np.minimum(np.arange(last.max() + 1), last[:, None])
        """Indices into `observations`, [trajectories, steps]. A short trajectory is padded with its successor."""
        numbers = np.arange(len(trajectories))
        steps = np.arange(len(self)) + np.repeat(last - np.cumsum(self.lengths), self.lengths)
        self.wanted = np.array([np.r_[np.repeat(numbers, self.lengths), numbers], np.r_[steps, last]])
        """The (trajectory, step) position in `layout` of each action, followed by that of each successor."""
        self.rows = self.layout[tuple(self.wanted)]
        """The positions in `wanted`, as indices into `observations`."""

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def acted_on(self) -> np.ndarray:
        """The observation in which each action was taken."""
        return self.observations[self.rows[: len(self)]]

    def inputs(self, places: slice | np.ndarray, *, recurrent: bool) -> Samples:
        """The network's inputs for the positions in `wanted` that `places` selects."""
        if recurrent:
            return Samples(self.observations, self.layout, self.origins, self.wanted[:, places])
        return Samples(self.observations[self.rows[places]])
