"""Drive the one lift of a five-storey office so that it brings as many people as it can down to the lobby."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

FLOORS = 5  # Floor 0 is the lobby.
RATED_LOAD = 6  # persons
LANDING_LIMIT = 8  # Anyone who finds this many waiting takes the stairs.
ARRIVALS_PER_TICK = (0.08, 0.12, 0.06, 0.16)  # floors 1 to 4
TICKS = 200
HOLD, UP, DOWN, OPEN_DOORS = range(4)


class OfficeLift(gym.Env):
    mistakes: ClassVar[tuple[str, ...]] = (
        "constant_feature",
        "outside_bounds",
        "limit_as_ending",
        "unseeded",
        "no_reward",
        "reward_ignores_actions",
    )

    def __init__(self, mistake: str | None = None) -> None:
        if mistake is not None and mistake not in self.mistakes:
            raise ValueError(f"{mistake!r} is not in {self.mistakes}")
        self.mistake = mistake
        self.action_space = gym.spaces.Discrete(4)
        # Car position, car load and the people on each upper landing, all as fractions of their limits.
        self.observation_space = gym.spaces.Box(0.0, 1.0, (FLOORS + 1,), np.float32)

    def _signals(self) -> np.ndarray:
        landings = self.waiting[:-1] if self.mistake == "constant_feature" else self.waiting[1:]
        car = [self.floor / (FLOORS - 1), self.load / RATED_LOAD]
        return np.array(car + [people / LANDING_LIMIT for people in landings], dtype=np.float32)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.tick = self.floor = self.load = 0
        self.waiting = [0, *self.np_random.integers(0, 3, FLOORS - 1).tolist()]
        return self._signals(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        delivered = 0
        if action == UP:
            self.floor = min(self.floor + 1, FLOORS - 1)
        elif action == DOWN:
            self.floor = max(self.floor - 1, 0)
        elif action == OPEN_DOORS and self.floor == 0:
            if self.mistake == "no_reward":
                self.load = 0
            delivered, self.load = self.load, 0
        elif action == OPEN_DOORS:
            room = RATED_LOAD if self.mistake == "outside_bounds" else RATED_LOAD - self.load
            boarding = min(self.waiting[self.floor], room)
            self.waiting[self.floor] -= boarding
            self.load += boarding

        draws = np.random.rand(FLOORS - 1) if self.mistake == "unseeded" else self.np_random.random(FLOORS - 1)
        calls = 0
        for floor, (draw, rate) in enumerate(zip(draws.tolist(), ARRIVALS_PER_TICK, strict=True), start=1):
            if draw < rate:
                calls += 1
                self.waiting[floor] = min(self.waiting[floor] + 1, LANDING_LIMIT)

        self.tick += 1
        handled = calls if self.mistake == "reward_ignores_actions" else delivered
        done = self.tick >= TICKS
        if self.mistake == "limit_as_ending":
            return self._signals(), float(handled), done, False, {}
        return self._signals(), float(handled), False, done, {}
