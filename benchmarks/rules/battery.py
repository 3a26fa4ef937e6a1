"""A home with solar panels and a battery, on hourly prices that are known a day ahead. An episode is four days."""

from functools import cache

import gymnasium as gym
import numpy as np

DAYS = {"train": (0, 365), "test": (365, 455)}
HOURS, CAPACITY_KWH, POWER_KW, EFFICIENCY = 96, 10.0, 4.0, 0.95
GRID_FEE, WEAR = 0.12, 0.015
"""In euros for each kWh that is bought, and for each that passes in or out of the battery."""


@cache
def table():
    """A row for each hour: the price, its lowest, mean and highest in the next 12 hours, the load and the sun."""
    rng, days = np.random.default_rng(1), 457
    hour, winter = np.arange(24), np.cos(2 * np.pi * (np.arange(days)[:, None] - 10) / 365)
    morning, evening = np.exp(-((hour - 8) ** 2) / 4), np.exp(-((hour - 19) ** 2) / 6)
    sun = np.maximum(0, np.cos((hour - 12.5) * np.pi / (12 - 4 * winter))) * (abs(hour - 12.5) < 8)
    solar = sun * (3 - 1.7 * winter) * rng.uniform(0.15, 1, (days, 1))
    load = (0.35 + 0.6 * morning + 1.3 * evening) * (1.1 + 0.3 * winter) * rng.lognormal(0, 0.25, (days, 24))
    level = np.convolve(rng.normal(0, 0.025, days), [1, 0.7, 0.4], "same")[:, None] + 0.02 * winter
    peaks = (0.07 * morning + 0.14 * evening) * rng.lognormal(0, 0.5, (days, 1))
    price = (0.09 + level + peaks - 0.018 * solar + rng.normal(0, 0.008, (days, 24))).ravel().clip(-0.05, 0.9)
    ahead = np.lib.stride_tricks.sliding_window_view(np.r_[price[1:], price[-12:]], 12)
    return np.column_stack([price, ahead.min(1), ahead.mean(1), ahead.max(1), load.ravel(), solar.ravel()])


class Battery(gym.Env):
    metadata = {  # noqa: RUF012
        "feature_names": [
            "hour",
            "charge kWh",
            "price €/kWh",
            "lowest ahead",
            "mean ahead",
            "highest ahead",
            "load kW",
            "solar kW",
        ],
        "action_names": ["charging kW"],
    }
    observation_space = gym.spaces.Box(np.float32([0, 0, -1, -1, -1, -1, 0, 0]), np.float32([24, 10, 1, 1, 1, 1, 9, 9]))
    action_space = gym.spaces.Box(-POWER_KW, POWER_KW, (1,), np.float32)

    def __init__(self, split="train"):
        self.first, self.last = DAYS[split]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row = 24 * int(self.np_random.integers(self.first, self.last - HOURS // 24))
        self.end, self.charge = self.row + HOURS, self.np_random.uniform(1, 4)
        return self._observe(), {}

    def step(self, action):
        price, _, _, _, load, solar = table()[self.row].tolist()
        power = min(max(float(action[0]), -self.charge * EFFICIENCY), (CAPACITY_KWH - self.charge) / EFFICIENCY)
        self.charge = max(0.0, self.charge + (power * EFFICIENCY if power > 0 else power / EFFICIENCY))
        grid = load - solar + power
        info = {"bought": max(grid, 0) * (price + GRID_FEE), "sold": max(-grid, 0) * price, "wear": WEAR * abs(power)}
        self.row += 1
        return self._observe(), info["sold"] - info["bought"] - info["wear"], False, self.row == self.end, info

    def _observe(self):
        return np.float32([self.row % 24, self.charge, *table()[self.row]])


def rule(observation):
    """Store spare sun, top up in the cheapest hours before a peak, sell at the peak, and spend only in dear hours."""
    _, charge, price, lowest, mean, highest, load, solar = observation
    if price > 0.1 and price >= highest:
        return [-POWER_KW]
    if price < lowest + 0.01 and highest - price > 0.12 and charge < 8:
        return [min(POWER_KW, max(8 - charge, solar - load))]
    if load > solar and price < mean and charge < 8:
        return [0.0]
    return [np.clip(solar - load, -POWER_KW, POWER_KW)]
