"""Several environments stepped in turn, with episodes that can be replayed to resume a run exactly."""

import hashlib
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from rlviz.envs.environment import Environment
from rlviz.errors import RlvizError
from rlviz.tree import Tree


class Step(NamedTuple):
    """`next_*` are the true successors: at an episode's end its final state, not the next one's first."""

    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    next_observations: np.ndarray
    next_masks: np.ndarray
    finished: list[tuple[float, int]]
    """The return and the length of each episode that ended."""


class EnvBatch:
    """`observations` and `masks` are what the next actions must answer. They are replaced, never changed."""

    def __init__(self, make: Callable[[], Environment], count: int, seed: int) -> None:
        with ExitStack() as stack:
            self._players = []
            for index in range(count):
                env = make()
                stack.callback(env.close)
                self._players.append(_Player(env, seed, index))
            self._closing = stack.pop_all()
        self.spaces = self._players[0].env.spaces
        self._gather()

    def step(self, actions: np.ndarray) -> Step:
        outcomes = [player.step(int(action)) for player, action in zip(self._players, actions, strict=True)]
        rewards, terminated, truncated = zip(*outcomes, strict=True)
        self._gather()
        step = Step(np.array(rewards), np.array(terminated), np.array(truncated), self.observations, self.masks, [])
        for player in self._players:
            if player.ended:
                step.finished.append((player.total, len(player.actions)))
                player.begin(player.episode + 1)
        if step.finished:
            self._gather()
        return step

    def state(self) -> Tree:
        return {"episodes": [player.state() for player in self._players]}

    def load(self, state: Tree) -> list[int]:
        """Replays each episode. Returns the environments that went elsewhere, and so began a new one."""
        pairs = zip(self._players, state["episodes"], strict=True)
        inexact = [index for index, (player, saved) in enumerate(pairs) if not player.replay(saved)]
        self._gather()
        return inexact

    def close(self) -> None:
        self._closing.close()

    def _gather(self) -> None:
        self.observations = np.array([player.observation for player in self._players])
        self.masks = np.array([player.mask for player in self._players])


def episode_seed(seed: int, index: int, episode: int) -> int:
    """From 2**30 up, clear of the small seeds of evaluation, and below 2**31, which C libraries accept."""
    digest = hashlib.blake2b(f"{seed} {index} {episode}".encode(), digest_size=4).digest()
    return 2**30 + int.from_bytes(digest) % 2**30


class _Player:
    """One environment and its episode so far."""

    def __init__(self, env: Environment, seed: int, index: int) -> None:
        self.env, self._seed, self._index = env, seed, index
        self.begin(0)

    def begin(self, episode: int) -> None:
        self.episode = episode
        self.actions: list[int] = []
        self.total = 0.0
        self.ended = False
        self.observation, self.mask = self.env.reset(episode_seed(self._seed, self._index, episode))
        # Covers the whole episode: ending on the same observation does not prove the same hidden state.
        self._checksum = zlib.crc32(self.mask, zlib.crc32(self.observation))

    def step(self, action: int) -> tuple[float, bool, bool]:
        self.observation, self.mask, reward, terminated, truncated = self.env.step(action)
        self.actions.append(action)
        self.total += reward
        self.ended = terminated or truncated
        self._checksum = zlib.crc32(self.mask, zlib.crc32(self.observation, self._checksum))
        return reward, terminated, truncated

    def state(self) -> Tree:
        actions = np.array(self.actions, np.int32)
        return {"number": self.episode, "actions": actions, "return": self.total, "checksum": self._checksum}

    def replay(self, saved: Tree) -> bool:
        """Returns to a saved place, or failing that begins the episode after it."""
        self.begin(int(saved["number"]))
        exact = (
            self._follow(saved["actions"].tolist())
            and self.total == saved["return"]
            and self._checksum == saved["checksum"]
        )
        if not exact:
            self.begin(self.episode + 1)
        return exact

    def _follow(self, actions: list[int]) -> bool:
        # Once a replay has strayed, the old actions may be illegal, and the environment may rightly object.
        try:
            for action in actions:
                if self.ended or not self.mask[action]:
                    return False
                self.step(action)
        except RlvizError:
            return False
        return not self.ended
