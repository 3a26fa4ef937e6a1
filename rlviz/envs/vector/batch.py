"""Several environments stepped in turn, with episodes that can be replayed to resume a run exactly."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

from rlviz.core.errors import RlvizError
from rlviz.core.tree import Tree
from rlviz.envs.environment import Environment
from rlviz.envs.generators import episode_seed
from rlviz.envs.info import Reported

_LONGEST_WITNESS = 1000


class Step(NamedTuple):
    """The result of one step of every environment in a batch. Do not modify its arrays, since steps share them.

    Where an episode ended, `next_observations` and `next_masks` are those of its final state, not of the next episode's
    first.
    """

    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    next_observations: np.ndarray
    next_masks: np.ndarray
    finished: list[tuple[float, int, bool, Reported]]
    """For each episode that ended: its return, its length, whether it was truncated, and what its `info` gave."""


class EnvBatch:
    """Several copies of an environment, stepped in turn in this process, each of which resets when its episode ends.

    `observations` and `masks` are the current ones, on which the next actions are chosen. Each step replaces these
    arrays and never modifies them.
    """

    def __init__(
        self, make: Callable[[], Environment], count: int, seed: int, repeats: int = 1, first: int = 0
    ) -> None:
        """Each environment starts `repeats` episodes in a row from the same seed.

        `first` is the index of the first environment, if this batch is one process's share of a larger one.
        """
        with ExitStack() as stack:
            self._players = []
            for index in range(first, first + count):
                env = make()
                stack.callback(env.close)
                self._players.append(_Player(env, seed, index, repeats))
            self._closing = stack.pop_all()
        self.first = self._players[0].env
        self.spaces, self.side_by_side = self.first.spaces, count
        """`side_by_side` counts the copies that share this process."""
        self._nobody = np.zeros(count, bool)
        self._gather()

    def step(self, actions: np.ndarray) -> Step:
        rewards, ended = np.empty(len(self._players)), False
        for index, action in enumerate(actions.tolist()):
            player = self._players[index]
            rewards[index] = player.step(action)
            ended |= player.ended or player.env.lost_life
        self._gather()
        if ended:
            return self._end_episodes(rewards)
        return Step(rewards, self._nobody, self._nobody, self.observations, self.masks, [])

    def raw_observations(self) -> list[Any]:
        """The current observations as the environments gave them, which is how a user's function takes them."""
        return [player.env.raw_observation for player in self._players]

    def state(self) -> Tree:
        return {"episodes": [player.state() for player in self._players]}

    def load(self, state: Tree) -> list[int]:
        """Restore a saved state by replaying each episode's actions. Returns the environments whose replay diverged.

        Each of those starts a new episode instead.
        """
        pairs = zip(self._players, episodes_in(state, len(self._players)), strict=True)
        inexact = [player.index for player, saved in pairs if not player.replay(saved)]
        self._gather()
        return inexact

    @property
    def between_episodes(self) -> bool:
        """Whether the first environment has yet to take a step of its episode."""
        return not self._players[0].actions

    @contextmanager
    def lent(self) -> Iterator[Environment]:
        """Lend out the first environment between episodes.

        Afterwards its state is restored and its episode restarted.
        """
        player = self._players[0]
        state = player.env.attributes.state() | player.carried
        try:
            yield player.env
        finally:
            player.begin(player.episode, state)
            self._gather()

    def adopt(self, state: Tree) -> None:
        """Give every environment the state that another run's first one had in a checkpoint. Call before any step."""
        for player in self._players:
            player.begin(0, stored_state(state) or {})
        self._gather()

    def close(self) -> None:
        self._closing.close()

    def _end_episodes(self, rewards: np.ndarray) -> Step:
        terminated, truncated = self._nobody.copy(), self._nobody.copy()
        step = Step(rewards, terminated, truncated, self.observations, self.masks, [])
        for index, player in enumerate(self._players):
            if player.ended:
                (terminated if player.terminated else truncated)[index] = True
                env = player.env
                step.finished.append((env.episode_return(), len(player.actions), not player.terminated, env.reported))
                player.move_on()
            elif player.env.lost_life:  # The agent sees a terminal step, as the wrappers ask. The game goes on.
                terminated[index] = True
        self._gather()
        return step

    def _gather(self) -> None:
        if len(self._players) == 1:  # Its arrays are fresh, so views of them will do.
            (player,) = self._players
            self.observations, self.masks = player.observation[None], player.mask[None]
        else:
            self.observations = np.array([player.observation for player in self._players])
            self.masks = np.array([player.mask for player in self._players])


def episodes_in(state: Tree, count: int) -> list[Tree]:
    if len(episodes := state["episodes"]) != count:
        raise RlvizError(f"The checkpoint holds {len(episodes)} environments, but the run has {count}.")
    return episodes


def stored_state(state: Tree) -> Tree | None:
    """The first environment's attribute state (see `Attributes`) in a checkpoint, or None if it is unknown."""
    return state["episodes"][0]["attributes"]


class _Player:
    """One environment and its episode so far."""

    _checksum: int

    def __init__(self, env: Environment, seed: int, index: int, repeats: int) -> None:
        self.env, self._seed, self.index, self._repeats_of_seed = env, seed, index, repeats
        self._witness: Tree | None = None
        self.begin(0)

    def move_on(self) -> None:
        # Keep the finished episode as a witness: a new one is too short to show whether replays are deterministic.
        self._witness = self._record() if len(self.actions) <= _LONGEST_WITNESS else None
        self.begin(self.episode + 1)

    def step(self, action: Any) -> float:
        self.observation, self.mask, reward, self.terminated, truncated = self.env.step(action)
        self.actions.append(action)
        self.total += reward
        self.ended = self.terminated or truncated
        self._checksum = self._checksum_after(self._checksum)
        return reward

    def state(self) -> Tree:
        return {"current": self._record(), "previous": self._witness, "attributes": self.env.attributes.state()}

    def replay(self, saved: Tree) -> bool:
        """Replay a saved episode, and return whether it matched. If it did not, begin the following episode."""
        current, self._witness, state = saved["current"], saved["previous"], saved["attributes"] or {}
        if (self._witness is None or self._repeats(self._witness, state)) and self._repeats(current, state):
            return True
        self._witness = None
        self.begin(current["number"] + 1, state)
        return False

    def begin(self, episode: int, state: Tree | None = None) -> None:
        if state is not None:
            self.env.attributes.restore(state)
        self.carried = self.env.attributes.carried()
        self.episode = episode
        self.actions: list[Any] = []
        self.total = 0.0
        self.ended = False
        seed = episode_seed(self._seed, self.index, episode // self._repeats_of_seed)
        self.observation, self.mask = self.env.reset(seed)
        self._checksum = self._checksum_after(0)

    def _checksum_after(self, earlier: int) -> int:
        """Extend the episode's running checksum. The last observation alone would not prove the same hidden state."""
        return zlib.crc32(self.observation.tobytes() + self.mask.tobytes(), earlier)

    def _record(self) -> Tree:
        return {
            "number": self.episode,
            "actions": np.array(self.actions, self.env.spaces.action_space.encoded_dtype),
            "return": self.total,
            "ended": self.ended,
            "checksum": self._checksum,
            "carried": self.carried,
        }

    def _repeats(self, record: Tree, state: Tree) -> bool:
        self.begin(record["number"], state | record["carried"])
        for action in record["actions"].tolist():
            if self.ended:
                return False
            try:
                self.step(action)
            except RlvizError:  # Once a replay has strayed, the environment may rightly refuse an old action.
                return False
        return (self.total, self.ended, self._checksum) == (record["return"], record["ended"], record["checksum"])
