"""Where behaviour is studied: an environment, an agent, and the episodes that it and random play have played there."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rlviz.envs import Spaces
from rlviz.envs.info import SUCCESS
from rlviz.training.evaluation.episodes import Player, Rollout, Stage, play, within
from rlviz.training.evaluation.recording import Recording
from rlviz.training.evaluation.references import random_player

MOST_PIXELS = 512
"""Pictures are compared by an even sample of about this many of their numbers."""
EPISODES_SHARE = 1 / 3
"""The share of the budget that a policy's episodes on the arena's seeds may take."""


class Episode:
    """A recorded episode, as arrays. One that is longer than a recording has only its first `features`."""

    def __init__(self, rollout: Rollout) -> None:
        assert rollout.recording
        self.rollout, self.moments = rollout, rollout.recording.moments
        self.seed, self.total, self.terminated = rollout.seed, rollout.total, rollout.terminated
        self.rewards = np.array(rollout.rewards)
        flag = rollout.reported.get(SUCCESS) or rollout.reported.get("success")
        self.success = bool(flag[1]) if flag else None
        """Whether it ended in success, or None if its `info` does not say."""

    def __len__(self) -> int:
        return len(self.rewards)

    @cached_property
    def features(self) -> np.ndarray:
        """A row before each step, and one more after the last."""
        return np.array([features_of(moment.observation) for moment in self.moments])

    @cached_property
    def actions(self) -> np.ndarray:
        """A row for each step, with each dimension's value in the environment's units."""
        return np.array([np.ravel(moment.action) for moment in self.moments[:-1]], np.float64)

    @property
    def ordinary(self) -> np.ndarray:
        """The rewards of the steps that did not terminate the episode."""
        return self.rewards[: -1 if self.terminated else None]


class Sign(NamedTuple):
    """A finding about the agent's behaviour, with the episode that shows it."""

    code: str
    message: str
    episode: Episode
    steps: tuple[int, int]
    """The first and the last step that show it."""
    beside: tuple[str, Episode] | None = None
    """The episode to compare it with, and a name for that."""


@dataclass
class Arena:
    """`budget` is the number of steps that one part of the study may play. `seeds` are those that policies share."""

    stage: Stage
    agent: Player
    seeds: list[int]
    budget: int
    between_steps: Callable[[], None] = lambda: None
    references: Sequence[Player] = ()
    """The user's own policies, which may know a way to the goal."""

    @property
    def spaces(self) -> Spaces:
        return self.stage.env.spaces

    def play(self, player: Player, seed: int) -> Episode:
        return self.series(player, [seed])[0]

    def series(self, player: Player, seeds: Iterable[int], steps: float = np.inf) -> list[Episode]:
        """An episode for each seed, or for as many as fit in `steps`, and at least two."""
        rollouts = (
            play(self.stage.env, player, seed, Recording(), between_steps=self.between_steps)
            for seed in self.stage.seeded(seeds)
        )
        return [Episode(rollout) for rollout in within(rollouts, steps)]

    def beside_own(self, player: Player) -> list[Episode]:
        """Another policy's episodes on the seeds that the agent has played. It may not afford them all."""
        return self.series(player, self.seeds[: len(self.own)], self.budget)

    @cached_property
    def own(self) -> list[Episode]:
        return self.series(self.agent, self.seeds, EPISODES_SHARE * self.budget)

    @cached_property
    def random(self) -> list[Episode]:
        return self.series(random_player, self.seeds, EPISODES_SHARE * self.budget)

    @cached_property
    def ranges(self) -> np.ndarray:
        """How far each feature ranged under the agent and in random play, or 1 for one that never changed."""
        spans = np.ptp(np.concatenate([one.features for one in self.own + self.random]), axis=0)
        return np.where(spans > 0, spans, 1)

    @cached_property
    def clocks(self) -> np.ndarray:
        """Which features move one way at nearly every step, whoever plays, as the time left or a battery does."""
        changes = np.concatenate([np.diff(one.features, axis=0) for one in self.own + self.random])
        return np.abs(np.sign(changes).mean(0)) > 0.9

    @cached_property
    def pay_for_moving(self) -> float:
        """The highest correlation, in random play, between a step's reward and how far one of the features moves."""
        moves = np.concatenate([np.abs(np.diff(one.features, axis=0))[: len(one.ordinary)] for one in self.random])
        rewards = np.concatenate([one.ordinary[: len(one.features) - 1] for one in self.random])
        if not len(rewards) or np.isclose(rewards, rewards[0]).all():
            return 0.0
        spreads = moves.std(0) * rewards.std()
        return float(((rewards - rewards.mean()) @ moves / len(rewards) / np.where(spreads > 0, spreads, np.inf)).max())

    def allows(self, action: Any, mask: np.ndarray) -> bool:
        return bool(mask.all() or mask[self.spaces.choices.places(self.spaces.choices.encode(action))].all())


def features_of(observation: np.ndarray) -> np.ndarray:
    stride = (observation.size // MOST_PIXELS) | 1 if observation.ndim > 1 else 1  # An odd one visits every column.
    return observation.ravel()[::stride].astype(np.float64)


def totals(episodes: Iterable[Episode]) -> np.ndarray:
    return np.array([one.total for one in episodes])
