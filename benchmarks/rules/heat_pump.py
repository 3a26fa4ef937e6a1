"""A heat pump warms a floor and a tank of hot water, on a tariff with three rates. An episode is three days."""

from functools import cache

import gymnasium as gym
import numpy as np

DAYS = {"train": np.r_[0:115, 280:360], "test": np.r_[365:450]}
"""The days of the heating season on which an episode may start."""
HOURS, FLOOR_KW, TANK_KW = 72, 3.0, 2.0
TARIFF = [0.16] * 6 + [0.3] * 10 + [0.48] * 4 + [0.3] * 3 + [0.16]


@cache
def table():
    """A row for each hour: the temperature outside, the sun, and the hot water that is drawn, in kWh."""
    rng, days = np.random.default_rng(3), 457
    hour, winter = np.arange(24), np.cos(2 * np.pi * (np.arange(days)[:, None] - 15) / 365)
    fronts = np.convolve(rng.normal(0, 0.3, days * 24), np.hanning(72), "same") * 2
    clear = rng.uniform(0.1, 1, (days, 1))
    outside = (10 - 9 * winter + (1.5 + 3 * clear) * np.cos((hour - 15) * np.pi / 12)).ravel() + fronts
    sun = np.maximum(0, np.cos((hour - 12) * np.pi / 10)) * (abs(hour - 12) < 5) * clear * (550 - 250 * winter)
    water = (0.05 + 1.2 * np.isin(hour, [7, 8]) + np.isin(hour, [19, 20, 21])) * rng.gamma(3, 1 / 3, (days, 24))
    return np.column_stack([outside, sun.ravel(), water.ravel()])


class HeatPump(gym.Env):
    metadata = {  # noqa: RUF012
        "feature_names": ["hour", "price €/kWh", "room °C", "floor °C", "tank °C", "outside °C", "sun W/m²"],
        "action_names": ["floor kW", "tank kW"],
    }
    observation_space = gym.spaces.Box(np.float32([0, 0, -9, -9, 0, -30, 0]), np.float32([24, 1, 60, 70, 70, 40, 900]))
    action_space = gym.spaces.Box(np.float32([0, 0]), np.float32([FLOOR_KW, TANK_KW]))

    def __init__(self, split="train"):
        self.days = DAYS[split]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row = 24 * int(self.np_random.choice(self.days))
        self.end, self.room, self.tank = (
            self.row + HOURS,
            self.np_random.uniform(20, 21.5),
            self.np_random.uniform(42, 50),
        )
        self.floor = self.room + self.np_random.uniform(2, 4)
        return self._observe(), {}

    def step(self, action):
        (outside, sun, water), to_floor, to_tank = table()[self.row].tolist(), float(action[0]), float(action[1])
        floor_cop, tank_cop = (min(6, max(1, 140 / max(1, hot + 12 - outside))) for hot in (self.floor, self.tank))
        warming = 0.9 * (self.floor - self.room)
        self.floor += (to_floor * floor_cop - warming) / 5
        self.room += (warming + 0.3 + 0.004 * sun - 0.2 * (self.room - outside)) / 3
        self.tank = min(65.0, max(10.0, self.tank + (to_tank * tank_cop - water - 0.003 * (self.tank - 18)) / 0.35))
        costs = {
            "bill": (to_floor + to_tank) * TARIFF[self.row % 24],
            "discomfort": 0.3 * max(0.0, 20 - self.room) + 0.15 * max(0.0, self.room - 23),
            "cold_water": 0.1 * water * max(0.0, 40 - self.tank),
        }
        self.row += 1
        return self._observe(), -sum(costs.values()), False, self.row == self.end, costs

    def _observe(self):
        hour = self.row % 24
        return np.float32([hour, TARIFF[hour], self.room, self.floor, self.tank, *table()[self.row, :2]])


def rule(observation):
    """A heating curve with feedback from the floor, which runs warmer at the night rate and rests at the peak."""
    _, price, _, floor, tank, outside, _ = observation
    rate = 1 if price < 0.2 else -1 if price > 0.4 else 0
    aim = 21 + 2 * rate
    floor_aim = aim + 0.2 * (aim - outside) - 0.5
    heating = 0.05 * (aim - outside) + 0.5 * (floor_aim - floor)
    return np.clip([heating, 0.15 * ((47, 60, 41)[rate] - tank)], 0, [FLOOR_KW, TANK_KW])
