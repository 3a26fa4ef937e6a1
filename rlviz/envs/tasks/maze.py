"""A fixed maze with two routes to the goal, of 20 and 24 steps, and two dead ends."""

from typing import Any

import gymnasium as gym
import numpy as np

from rlviz.envs.pictures import position_on
from rlviz.envs.tasks.task import Task

GRID = (
    "S..#.....",
    ".#.#.###.",
    ".#.....#.",
    ".#####.#.",
    "...#...#.",
    "##.#.####",
    "...#.....",
    ".###.#.#.",
    ".....#.#G",
)
START = (0, 0)
MOVES = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}
STEP_COST = 0.01

_STEPS = tuple(MOVES.values())
_OPEN = {(row, column) for row, line in enumerate(GRID) for column, mark in enumerate(line) if mark != "#"}


class Maze(Task):
    """Every step costs 0.01, the last too, and the goal pays 1. A step into a wall goes nowhere."""

    metadata = Task.metadata | {
        "feature_names": ("row", "column"),
        "action_names": tuple(MOVES),
        "best_return": 0.8,
        "grid": GRID,
    }

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(render_mode)
        self.observation_space = gym.spaces.Box(0, len(GRID) - 1, (2,), np.float32)
        self._position = START

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._position = START
        return np.array(self._position, np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        down, right = _STEPS[self._checked(action)]
        if (target := (self._position[0] + down, self._position[1] + right)) in _OPEN:
            self._position = target
        row, column = self._position
        arrived = GRID[row][column] == "G"
        return np.array(self._position, np.float32), arrived - STEP_COST, arrived, False, {}

    def _draw(self) -> np.ndarray:
        return position_on(GRID, *self._position)
