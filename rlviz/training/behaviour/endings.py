"""Telling an episode that reached the goal from one that failed, and searching for a way to the goal."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from rlviz.training.behaviour.arena import Arena, Episode, features_of
from rlviz.training.evaluation.episodes import Choose, EvaluationEnv, Move

PRIZE = 1.5
"""A last reward is a prize if it is this many times the largest that any other step has paid."""
HIGH, NEARLY_ALL, FEWEST_ENDINGS = 0.9, 0.9, 3
"""Without a prize, endings are taken for the goal if nearly all that pay at all are above this quantile of rewards."""
ENOUGH_GOALS = 5
CELLS = 8
"""The search tells this many levels of each feature's range apart."""
SHORTEST_BURST = 20
STICKINESS = (0.0, 0.7, 0.95)
"""The chances that a burst of random play repeats its last action. Holding an action travels further."""


class Finish(NamedTuple):
    episode: Episode
    is_sure: bool
    """Whether success or a prize marks its end as the goal. If not, that is a guess from a high last reward."""


class Endings:
    """What an arena's episodes say about how the task ends."""

    def __init__(self, arena: Arena) -> None:
        self._arena, self._searched = arena, dict[int, list[Episode]]()
        played = arena.own + arena.random
        self.ordinary = np.concatenate([one.ordinary for one in played])
        """The rewards of all steps that did not terminate an episode."""
        self.horizon = arena.spaces.time_limit or max(map(len, played))
        self.reports_success = any(one.success is not None for one in played)
        self._largest = self.ordinary.max(initial=0)
        self._is_flat = np.ptp(np.concatenate([one.rewards for one in played])) == 0

    def is_goal(self, episode: Episode) -> bool:
        """Whether the episode ended by reaching the goal, going by `is_success` or else by a prize at its end."""
        if not episode.terminated and len(episode) >= self.horizon:
            return False
        if episode.success is not None or self.reports_success:
            return bool(episode.success)
        largest = max(self._largest, episode.ordinary.max(initial=0))
        return bool(episode.terminated and len(self.ordinary) and episode.rewards[-1] > PRIZE * largest)

    def searched(self, start: Episode) -> list[Episode]:
        """The episodes that a search played to their end, from the seed of one of the agent's."""
        if start.seed not in self._searched:
            found = self._searched[start.seed] = []
            goals = 0
            for episode in explore(self._arena, start):
                found.append(episode)
                if (goals := goals + self.is_goal(episode)) >= ENOUGH_GOALS:
                    break
        return self._searched[start.seed]

    def finish(self, start: Episode) -> Finish | None:
        """The quickest way to the goal that is found, from the seed of `start` if possible."""
        if self._is_flat and self._largest > 0 and not self.reports_success:
            return None  # Only survival is paid, as in CartPole.
        played = [*self.searched(start), *self._arena.random]
        sure = [one for one in played + self._arena.own if self.is_goal(one)]
        goals = sure or self._high_endings(played)
        quickest = min(goals, key=lambda one: (one.seed != start.seed, len(one)), default=None)
        return None if quickest is None else Finish(quickest, bool(sure))

    def _high_endings(self, played: Sequence[Episode]) -> list[Episode]:
        """Endings that look like a goal with no prize: the reward is at its highest just as the episode terminates."""
        paying = [one for one in played if one.terminated and len(one) < self.horizon and one.rewards[-1] > 0]
        usual = np.concatenate([one.ordinary for one in self._arena.random])
        if self.reports_success or any(one.success is not None for one in played) or not len(usual):
            return []
        high = [one for one in paying if np.median(usual) < one.rewards[-1] >= np.quantile(usual, HIGH)]
        return high if len(high) >= max(FEWEST_ENDINGS, NEARLY_ALL * len(paying)) else []


class _BurstOverError(Exception):
    pass


def explore(arena: Arena, start: Episode) -> Iterator[Episode]:
    """Search for endings from the seed of `start`, within the arena's budget, after Go-Explore (Ecoffet et al. 2021).

    Each try repeats the actions that led somewhere, and adds a burst of random ones. Half of the tries leave the
    agent's own path, and the others a place that has seldom been visited.
    """
    rng, own = np.random.default_rng(start.seed), [moment.action for moment in start.moments[:-1]]
    ways: dict[bytes, list[Any]] = {}
    """The shortest list of actions that has led to each cell of the observation space."""
    visits, spent = Counter[bytes](), 0
    width = np.where(arena.clocks, np.inf, arena.ranges / CELLS)

    def cell_of(features: np.ndarray) -> bytes:
        return (features / width).round().astype(np.int64).tobytes()

    for t, features in enumerate(start.features[:-1]):
        ways.setdefault(cell_of(features), own[:t])
    on_path = list(ways.values())

    def player(env: EvaluationEnv, seed: int) -> Choose:
        odds = np.array([1 / (1 + visits[cell]) ** 2 for cell in ways])
        seldom = list(ways)[rng.choice(len(ways), p=odds / odds.sum())]
        visits[seldom] += 1
        way = ways[seldom] if rng.random() < 0.5 else on_path[rng.integers(len(on_path))]
        draw, stickiness = env.random_actions(int(rng.integers(2**31))), rng.choice(STICKINESS)
        last, taken, met = len(way) + max(SHORTEST_BURST, len(start) // 8), list[Any](), set[bytes]()

        def choose(observation: np.ndarray, mask: np.ndarray) -> Move:
            nonlocal spent
            if (t := len(taken)) > len(way):
                if (cell := cell_of(features_of(observation))) not in ways or t < len(ways[cell]):
                    ways[cell] = taken.copy()
                visits[cell] += cell not in met
                met.add(cell)
            if t >= last:
                raise _BurstOverError
            action = way[t] if t < len(way) else taken[-1] if taken and rng.random() < stickiness else None
            taken.append(action if action is not None and arena.allows(action, mask) else draw(mask))
            spent += 1
            return Move(np.copy(taken[-1]) if isinstance(taken[-1], np.ndarray) else taken[-1])

        return choose

    while spent < arena.budget:
        with suppress(_BurstOverError):
            yield arena.play(player, start.seed)
