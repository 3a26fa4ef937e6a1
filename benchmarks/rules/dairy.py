"""A shop orders fresh milk each evening, in crates of 12 bottles that keep for three days. An episode is 8 weeks."""

from functools import cache

import gymnasium as gym
import numpy as np

DAYS = {"train": (7, 365), "test": (365, 455)}
LENGTH, CRATE = 56, 12
PRICE, COST, DELIVERY, DISPOSAL, GOODWILL = 1.6, 0.9, 9.0, 0.1, 0.4
"""In euros: for each bottle sold or bought, each delivery, each bottle thrown away and each customer turned away."""
WEEK = (0.8, 0.7, 0.8, 0.95, 1.35, 1.7, 0.7)


@cache
def table():
    """A row for each day: the bottles asked for, and whether milk was on the shop's leaflet."""
    rng, day = np.random.default_rng(2), np.arange(460)
    leaflet = rng.random(len(day)) < 0.12
    usual = 30 * (1 + 0.15 * np.sin(2 * np.pi * day / 365) + day / 4_000) * np.take(WEEK, day % 7)
    return np.column_stack([rng.poisson(usual * (1 + 0.6 * leaflet) * rng.gamma(30, 1 / 30, len(day))), leaflet])


class Dairy(gym.Env):
    metadata = {  # noqa: RUF012
        "feature_names": [
            "tomorrow's weekday",
            "bottles with 1 day left",
            "bottles with 2 days left",
            "mean demand last week",
            "leaflet tomorrow",
            "leaflet the day after",
        ],
        "action_names": [f"{crates} crates" for crates in range(9)],
    }
    observation_space = gym.spaces.Box(0, np.float32([6, 100, 100, 100, 1, 1]))
    action_space = gym.spaces.Discrete(9)

    def __init__(self, split="train"):
        self.first, self.last = DAYS[split]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = int(self.np_random.integers(self.first, self.last - LENGTH))
        self.end, self.shelf = self.day + LENGTH, self.np_random.integers(0, 15, 2).tolist()
        return self._observe(), {}

    def step(self, action):
        shelf, demand = [*self.shelf, CRATE * int(action)], int(table()[self.day, 0])
        unmet = demand
        for age, bottles in enumerate(shelf):  # The oldest bottles stand in front.
            shelf[age], unmet = max(0, bottles - unmet), max(0, unmet - bottles)
        sales = PRICE * (demand - unmet)
        costs = {"purchases": COST * CRATE * int(action), "delivery": DELIVERY * bool(action)}
        costs |= {"waste": DISPOSAL * shelf[0], "turned_away": GOODWILL * unmet}
        self.shelf, self.day = shelf[1:], self.day + 1
        return self._observe(), sales - sum(costs.values()), False, self.day == self.end, {"sales": sales} | costs

    def _observe(self):
        days = table()[self.day - 7 : self.day + 2]
        return np.float32([self.day % 7, *self.shelf, days[:7, 0].mean(), *days[7:, 1]])


def rule(observation):
    """An (s, S) policy on a forecast: if the shelf will not last tomorrow, order enough for two days."""
    weekday, old, fresh, mean, *leaflets = observation
    first, second = (mean / 1.07 * WEEK[(int(weekday) + day) % 7] * (1 + 0.6 * leaflets[day]) for day in (0, 1))
    if old + fresh >= first:
        return 0
    return int(np.clip(round((1.2 * (first + second) - min(old, first) - fresh) / CRATE), 0, 8))
