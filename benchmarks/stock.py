"""A shop that orders perishable stock each day, with a delivery that takes two days."""

from typing import Any

import gymnasium as gym
import numpy as np

DAYS, CRATE = 56, 10
PRICE, COST, DELIVERY, LOST_SALE, SPOILS = 9.0, 4.0, 25.0, 2.0, 0.08
DEMAND = (14, 12, 13, 16, 24, 30, 8)


class StockControl(gym.Env):
    """An action orders 0 to 5 crates. The shop sees its stock, the two orders on their way, and the weekday."""

    observation_space = gym.spaces.Box(0, np.inf, (4,), np.float32)
    action_space = gym.spaces.Discrete(6)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.stock, self.coming, self.day = 30, [0, 0], 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        order = CRATE * int(action)
        self.stock += self.coming.pop(0)
        self.coming.append(order)
        demand = self.np_random.poisson(DEMAND[self.day % 7])
        sold = min(demand, self.stock)
        self.stock = self.np_random.binomial(self.stock - sold, 1 - SPOILS)
        self.day += 1
        profit = PRICE * sold - COST * order - DELIVERY * (order > 0) - LOST_SALE * (demand - sold)
        return self._observe(), float(profit), False, self.day == DAYS, {}

    def _observe(self) -> np.ndarray:
        return np.array([self.stock, *self.coming, self.day % 7], np.float32)
