"""Find the key in a small crypt and carry it to the exit before the ghost gets you."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

LEVEL = (
    "########",
    "#@..#..#",
    "#.#....#",
    "#...#.##",
    "#.#...E#",
    "########",
)
FLOOR = [(r, c) for r, row in enumerate(LEVEL) for c, tile in enumerate(row) if tile != "#"]
START, EXIT = (1, 1), (4, 6)
KEY_SPOTS = ((1, 3), (3, 2), (1, 6))
TURNS = 80


class HauntedCrypt(gym.Env):
    mistakes: ClassVar[tuple[str, ...]] = (
        "constant_feature",
        "outside_bounds",
        "same_actions",
        "limit_as_ending",
        "unseeded",
        "no_reward",
    )

    def __init__(self, mistake: str | None = None) -> None:
        if mistake is not None and mistake not in self.mistakes:
            raise ValueError(f"no such mistake: {mistake!r}")
        self.mistake = mistake
        # North, south, west, east, wait.
        self.moves = [(-1, 0), (1, 0), (0, -1), (0, 1), (0, 0)]
        if mistake == "same_actions":
            self.moves = [(-1, 0), (1, 0), (0, 1), (0, 1), (0, 0)]
        self.action_space = gym.spaces.Discrete(5)
        # Hero row and column, ghost row and column, key spot, key in hand, hearts.
        self.observation_space = gym.spaces.MultiDiscrete([6, 8, 6, 8, 3, 2, 3 if mistake == "outside_bounds" else 4])

    def _look(self) -> tuple[np.ndarray, dict[str, Any]]:
        carrying = "Key" in self.bag if self.mistake == "constant_feature" else "key" in self.bag
        obs = np.array([*self.hero, *self.ghost, self.key_spot, carrying, self.hearts], dtype=np.int64)
        mask = [LEVEL[self.hero[0] + dr][self.hero[1] + dc] != "#" for dr, dc in self.moves]
        return obs, {"action_mask": np.array(mask, dtype=np.int8)}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.dice = np.random.default_rng() if self.mistake == "unseeded" else self.np_random
        self.hero, self.ghost = START, (2, 5)
        self.key_spot = int(self.dice.integers(len(KEY_SPOTS)))
        self.bag: set[str] = set()
        self.hearts, self.turn = 3, 0
        return self._look()

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.turn += 1
        dr, dc = self.moves[action]
        if (target := (self.hero[0] + dr, self.hero[1] + dc)) in FLOOR:
            self.hero = target
        if self.hero == KEY_SPOTS[self.key_spot]:
            self.bag.add("key")

        r, c = self.ghost
        ways = [cell for cell in ((r - 1, c), (r + 1, c), (r, c - 1), (r, c + 1), (r, c)) if cell in FLOOR]
        self.ghost = ways[self.dice.integers(len(ways))]
        if self.ghost == self.hero:
            self.hearts -= 1

        at_exit = self.hero == (EXIT[::-1] if self.mistake == "no_reward" else EXIT)
        escaped = at_exit and "key" in self.bag and self.hearts > 0
        game_over, time_up = escaped or self.hearts == 0, self.turn >= TURNS
        if self.mistake == "limit_as_ending":
            game_over, time_up = game_over or time_up, False
        obs, info = self._look()
        return obs, float(escaped), game_over, time_up, {**info, "is_success": escaped}
