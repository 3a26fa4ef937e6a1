"""Scale a web service through one day, in steps of 15 minutes. A new server takes one step to start."""

from functools import cache

import gymnasium as gym
import numpy as np

DAYS = {"train": (0, 365), "test": (365, 455)}
STEPS, MOST, CAPACITY = 96, 30, 100
"""The steps in a day, the most servers, and the requests a second that one can serve."""
CHANGES = (-2, -1, 0, 1, 3)
RENT, START = 0.1, 0.08
"""In dollars, for each server in each step, and for each that is started."""


@cache
def table():
    """The requests a second in each quarter of an hour."""
    rng, days = np.random.default_rng(4), 457
    hour, day = np.arange(STEPS) / 4, np.arange(days)[:, None]
    office = np.exp(-(((hour - 12.5) / 4.2) ** 4)) * np.where(day % 7 < 5, 1, 0.35)
    usual = (150 + 650 * office + 450 * np.exp(-((hour - 20.5) ** 2) / 3)) * (1 + day / 2_000)
    drift = np.convolve(rng.normal(0, 0.035, days * STEPS), 0.85 ** np.arange(30), "same")
    bursts = np.convolve(rng.random(days * STEPS) < 0.006, [0.15, 0.35, 0.4, 0.3, 0.15, 0.05], "same")
    return (usual * rng.lognormal(0, 0.1, (days, 1))).ravel() * np.exp(drift) * (1 + bursts)


class Servers(gym.Env):
    metadata = {  # noqa: RUF012
        "feature_names": ["hour", "weekend", "requests/s", "change in requests/s", "servers"],
        "action_names": ["stop 2", "stop 1", "hold", "start 1", "start 3"],
    }
    observation_space = gym.spaces.Box(np.float32([0, 0, 0, -2_000, 1]), np.float32([24, 1, 4_000, 2_000, MOST]))
    action_space = gym.spaces.Discrete(len(CHANGES))

    def __init__(self, split="train"):
        self.first, self.last = DAYS[split]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row = STEPS * int(self.np_random.integers(self.first, self.last)) + 1
        self.end, self.servers = self.row + STEPS, int(self.np_random.integers(2, 5))
        return self._observe(), {}

    def step(self, action):
        wanted = min(MOST, max(1, self.servers + CHANGES[action]))
        self.row += 1
        requests, capacity = float(table()[self.row]), CAPACITY * min(self.servers, wanted)
        costs = {
            "rent": RENT * wanted,
            "starts": START * max(0, wanted - self.servers),
            "slow": 0.002 * requests * max(0.0, min(requests / capacity, 1) - 0.8),
            "dropped": 0.01 * max(0.0, requests - capacity),
        }
        self.servers = wanted
        return self._observe(), -sum(costs.values()), False, self.row == self.end, costs

    def _observe(self):
        before, now = table()[self.row - 1 : self.row + 1]
        return np.float32([self.row % STEPS / 4, self.row // STEPS % 7 >= 5, now, now - before, self.servers])


def rule(observation):
    """Target tracking: it follows the trend upwards, adds servers before the two daily rushes, and stops them late."""
    hour, weekend, requests, change, servers = observation
    rush = (7 <= hour < 9.5 and not weekend) or 18 <= hour < 20
    gap = (requests + 0.5 * max(0, change)) / (0.95 * CAPACITY) + rush - servers
    return 4 if gap > 2 else 3 if gap > 0 else 0 if gap < -2.5 else 1 if gap < -1 else 2
