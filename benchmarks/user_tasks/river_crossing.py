"""Steer a motor boat across a flowing river and land at the jetty without being swept over the weir."""

import math
import random
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

WIDTH = 40.0  # metres from bank to bank
REACH = 30.0  # the weir is this far downstream of the jetty, and the rocks this far upstream
MAX_STEPS = 100


class RiverCrossingEnv(gym.Env):
    mistakes: ClassVar[tuple[str, ...]] = (
        "constant_feature",
        "outside_bounds",
        "same_actions",
        "limit_as_ending",
        "unseeded",
        "pays_to_quit",
    )

    def __init__(self, mistake: str | None = None) -> None:
        if mistake is not None and mistake not in self.mistakes:
            raise ValueError(f"unknown mistake {mistake!r}")
        self.mistake = mistake
        # 0 = drift, 1 = full ahead, 2 = turn upstream, 3 = turn downstream
        self.action_space = spaces.Discrete(4)
        # across, along, heading, speed, current
        high = np.array([WIDTH, REACH, math.pi, 2.0, 1.0], dtype=np.float32)
        low = np.array([0.0, -REACH, -math.pi, 0.0, 0.0], dtype=np.float32)
        self.observation_space = spaces.Box(low, high)

    def get_obs(self) -> np.ndarray:
        return np.array([self.x, self.y, self.heading, self.speed, self.current], dtype=np.float32)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.x = self.heading = self.speed = self.current = 0.0
        self.y = self.np_random.uniform(-10, 10)
        self.flow = random.uniform(0.4, 1.0) if self.mistake == "unseeded" else self.np_random.uniform(0.4, 1.0)
        self.steps = 0
        return self.get_obs(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.steps += 1
        before = math.hypot(WIDTH - self.x, self.y)
        self.speed = 0.8 * self.speed + (0.4 if action == 1 else 0.0)
        if action == 2:
            self.heading -= 0.3
        elif action == (4 if self.mistake == "same_actions" else 3):
            self.heading += 0.3
        if self.mistake != "outside_bounds":
            self.heading = (self.heading + math.pi) % (2 * math.pi) - math.pi

        # The water is fastest in the middle.
        current = self.flow * (0.3 + 0.7 * math.sin(math.pi * self.x / WIDTH))
        if self.mistake != "constant_feature":
            self.current = current
        self.x = min(max(self.x + self.speed * math.cos(self.heading), 0.0), WIDTH)
        self.y = min(max(self.y + self.speed * math.sin(self.heading) + current, -REACH), REACH)

        distance = math.hypot(WIDTH - self.x, self.y)
        landed, wrecked = distance < 4.0, abs(self.y) >= REACH
        if self.mistake == "pays_to_quit":
            reward = -1.0  # every second counts
        else:
            reward = (before - distance) / 10 - 0.05 + 20.0 * landed - 20.0 * wrecked

        terminated, truncated = bool(landed or wrecked), self.steps >= MAX_STEPS
        if self.mistake == "limit_as_ending":
            terminated = terminated or truncated
        return self.get_obs(), float(reward), terminated, truncated, {"is_success": landed}
