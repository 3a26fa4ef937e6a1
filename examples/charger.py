"""Charge a car overnight, as cheaply as the changing price allows, so that it is 80% full by morning.

This is a first draft, with two mistakes that docs/walkthrough.md finds. Each has an argument that mends it.
"""

import gymnasium as gym
import numpy as np

HALF_HOURS, BATTERY_KWH, NEEDED = 24, 60, 0.8
KWH = (0.0, 2.4, 4.8)
FAST, FAST_WEAR = 2, 0.1
NIGHTLY_DIP = {"autumn": 0.25, "winter": 0.2}
"""How far the usual price of a kWh falls by the middle of the night."""


class Charger(gym.Env):
    action_space = gym.spaces.Discrete(3)

    def __init__(self, show_clock: bool = False, shortfall_price: float = 0.05, season: str = "autumn"):
        self.shortfall_price, self.dip = shortfall_price, NIGHTLY_DIP[season]
        features = ["charge", "price", "time left"][: 2 + show_clock]
        self.metadata = {"feature_names": features, "action_names": ["off", "slow", "fast"]}
        self.observation_space = gym.spaces.Box(0, 1, (len(features),), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.charge, self.price, self.time = self.np_random.uniform(0.1, 0.5), self.np_random.uniform(0.35, 0.45), 0
        return self.observe(), {}

    def step(self, action):
        bought = min(KWH[action], (1 - self.charge) * BATTERY_KWH)
        self.charge += bought / BATTERY_KWH
        self.time += 1
        morning = self.time == HALF_HOURS
        missing = max(0.0, NEEDED - self.charge) * BATTERY_KWH if morning else 0.0
        costs = {"bill": bought * self.price, "wear": FAST_WEAR * (action == FAST)}
        costs["shortfall"] = missing * self.shortfall_price
        usual = 0.4 - self.dip * np.sin(np.pi * self.time / HALF_HOURS)
        self.price = float(np.clip((self.price + usual) / 2 + self.np_random.normal(0, 0.04), 0.02, 1))
        return self.observe(), -sum(costs.values()), morning, False, costs | {"is_success": morning and not missing}

    def observe(self):
        features = [self.charge, self.price, 1 - self.time / HALF_HOURS]
        return np.array(features[: self.observation_space.shape[0]], np.float32)


def at_once(observation):
    """What a plain charger does: it charges until there is enough."""
    return int(observation[0] < NEEDED)


def when_cheap(observation):
    """A smart charger: it waits for cheap power, and hurries once there is only just enough time left."""
    charge, price, time_left = observation
    missing = (NEEDED - charge) * BATTERY_KWH
    if missing <= 0:
        return 0
    if missing > KWH[FAST] * (time_left * HALF_HOURS - 2):
        return FAST
    return int(price < 0.3)
