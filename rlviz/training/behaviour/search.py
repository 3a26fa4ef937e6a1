"""Searching for the ways that an episode can end, after Go-Explore (Ecoffet et al. 2021)."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from typing import Any

import numpy as np

from rlviz.training.behaviour.arena import Arena, Episode, features_of
from rlviz.training.evaluation.episodes import Choose, EvaluationEnv, Move

LEVELS = 8
"""A cell is an observation with each feature rounded to one of this many levels across its usual range."""
FURTHEST = 4 * LEVELS
"""Levels further than this from the start count as one."""
SHORTEST_BURST = 20
STICKINESS = (0.0, 0.7, 0.95)
"""The chances that a burst of random play repeats its last action. Holding an action travels further."""


class _BurstOverError(Exception):
    pass


class Search:
    """Each try starts from the seed of the episode `start`, repeats the actions that led to a cell, and adds a burst
    of random ones. So it needs no way to save an environment's state.
    """

    def __init__(self, arena: Arena, start: Episode) -> None:
        self._arena, self._start, self._rng = arena, start, np.random.default_rng(start.seed)
        self._width = np.where(arena.clocks, np.inf, arena.ranges / LEVELS)
        self._ways: dict[bytes, list[Any]] = {}
        """The shortest list of actions that has led to each cell."""
        self._cell_visits = Counter[bytes]()
        self._visits = np.zeros((len(self._width), 2 * FURTHEST + 1))
        """How many tries have met each level of each feature."""
        self._note(start.features[:-1], [moment.action for moment in start.moments[:-1]], 0)
        self._on_path = list(self._ways.values())
        self._seen: list[np.ndarray] = []
        self._taken: list[Any] = []

    def episodes(self) -> Iterator[Episode]:
        """The tries that reached an episode's end, until the arena's budget is spent."""
        spent = 0
        while spent < self._arena.budget:
            self._way, self._seen, self._taken = self._next_way(), [], []
            with suppress(_BurstOverError):
                yield self._arena.play(self._player, self._start.seed)
            if self._seen:
                self._note(np.array(self._seen), self._taken, len(self._way))
            spent += len(self._taken)

    def _next_way(self) -> list[Any]:
        """A way along the agent's own path, to a seldom visited cell, or to one with seldom visited levels."""
        if (kind := self._rng.integers(3)) == 0:
            return self._on_path[self._rng.integers(len(self._on_path))]
        if kind == 1:
            odds = np.array([1 / self._cell_visits[cell] for cell in self._ways]) ** 2
        else:
            cells = np.frombuffer(b"".join(self._ways), np.int8).reshape(len(self._ways), -1)
            odds = (1 / self._visits[np.arange(cells.shape[1]), cells]).sum(1) ** 4
        return list(self._ways.values())[self._rng.choice(len(odds), p=odds / odds.sum())]

    def _player(self, env: EvaluationEnv, seed: int) -> Choose:
        rng, way, taken = self._rng, self._way, self._taken
        draw, stickiness = env.random_actions(int(rng.integers(2**31))), rng.choice(STICKINESS)
        last = len(way) + max(SHORTEST_BURST, len(self._start) // 8)

        def choose(observation: np.ndarray, mask: np.ndarray) -> Move:
            if (t := len(taken)) >= len(way):
                self._seen.append(features_of(observation))
            if t >= last:
                raise _BurstOverError
            action = way[t] if t < len(way) else taken[-1] if taken and rng.random() < stickiness else None
            taken.append(action if action is not None and self._arena.allows(action, mask) else draw(mask))
            return Move(copy(taken[-1]))  # An environment may change the array that it is given.

        return choose

    def _note(self, features: np.ndarray, actions: list[Any], first: int) -> None:
        """Count the cells of an episode's observations from step `first` on, and keep any shorter ways to them."""
        levels = ((features - self._start.features[0]) / self._width).round().clip(-FURTHEST, FURTHEST) + FURTHEST
        cells = levels.astype(np.int8)
        self._visits[np.arange(cells.shape[1]), cells] += 1
        self._cell_visits.update({cell.tobytes() for cell in cells})
        for t, cell in enumerate(map(np.ndarray.tobytes, cells), first):
            if cell not in self._ways or t < len(self._ways[cell]):
                self._ways[cell] = actions[:t]
