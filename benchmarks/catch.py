"""A small game on colour frames: move the paddle under each falling fruit, in front of a textured background."""

from typing import Any

import gymnasium as gym
import numpy as np

SIDE, CELL, FRUITS = 64, 8, 5
CELLS = SIDE // CELL
COLOURS = np.array([(230, 60, 50), (250, 200, 40), (150, 70, 220)], np.uint8)


class Catch(gym.Env):
    """Each fruit caught earns 1. The paddle can always get there in time, so a perfect player earns 5."""

    observation_space = gym.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
    action_space = gym.spaces.Discrete(3)

    def __init__(self, flicker: int = 0) -> None:
        """With `flicker`, the top row has that much noise, so that no frame comes twice."""
        self.flicker = flicker
        rows, columns = np.indices((SIDE, SIDE))
        stripes = 40 * np.sin((rows + 2 * columns) / 5)[..., None]
        grain = np.random.default_rng(0).integers(-30, 30, (SIDE, SIDE, 3))
        self.background = (np.array([80, 120, 100]) + stripes + grain).astype(np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.paddle, self.fallen = int(self.np_random.integers(CELLS)), 0
        self._drop()
        return self._frame(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.paddle = min(max(self.paddle + int(action) - 1, 0), CELLS - 1)
        self.row += 1
        caught = self.row == CELLS - 1 and self.column == self.paddle
        if self.row == CELLS - 1:
            self.fallen += 1
            self._drop()
        return self._frame(), float(caught), False, self.fallen == FRUITS, {}  # The frames do not show the count.

    def _drop(self) -> None:
        self.row, self.column = 0, int(self.np_random.integers(CELLS))
        self.colour = int(self.np_random.integers(len(COLOURS)))

    def _frame(self) -> np.ndarray:
        frame, top, left = self.background.copy(), self.row * CELL, self.column * CELL
        frame[top + 1 : top + CELL - 1, left + 1 : left + CELL - 1] = COLOURS[self.colour]
        frame[-CELL // 2 :, self.paddle * CELL : (self.paddle + 1) * CELL] = 240
        if self.flicker:
            frame[0] += self.np_random.integers(self.flicker, size=(SIDE, 3), dtype=np.uint8)
        return frame
