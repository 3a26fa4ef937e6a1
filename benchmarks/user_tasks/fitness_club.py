"""Set a new fitness club's fee, advertising and staffing each month, for the most profit over a three-year lease."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

MONTHS = 36
FEES = (20.0, 30.0, 45.0, 65.0)
ADVERTISING = (0.0, 2_000.0, 6_000.0)
TRAINERS = (2, 4, 7)
RENT, WAGE = 9_000.0, 2_500.0
CAPACITY = 1_200
DEMAND = (1.8, 1.3, 1.0, 0.9, 0.8, 0.7, 0.6, 0.7, 1.2, 1.0, 0.9, 0.6)  # January to December
BUDGETED_PROFIT = 40_000.0


class FitnessClub(gym.Env):
    mistakes: ClassVar[tuple[str, ...]] = (
        "constant_feature",
        "outside_bounds",
        "same_actions",
        "reward_ignores_actions",
        "pays_to_quit",
    )

    def __init__(self, mistake: str | None = None) -> None:
        if mistake is not None and mistake not in self.mistakes:
            raise ValueError(f"Unsupported mistake: {mistake!r}")
        self.mistake = mistake
        self.action_space = gym.spaces.MultiDiscrete([len(FEES), len(ADVERTISING), len(TRAINERS)])
        # Members, cash, rating out of five, this month's demand, share of the lease gone.
        most_cash = 200_000.0 if mistake == "outside_bounds" else 3e6
        self.observation_space = gym.spaces.Box(
            np.array([0.0, -50_000.0, 1.0, 0.0, 0.0], dtype=np.float32),
            np.array([CAPACITY, most_cash, 5.0, 2.0, 1.0], dtype=np.float32),
        )

    def _report(self) -> np.ndarray:
        season = DEMAND[self.start_month if self.mistake == "constant_feature" else self.month % 12]
        return np.array([self.members, self.cash, self.rating, season, self.month / MONTHS], dtype=np.float32)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.month, self.members, self.cash, self.rating = 0, 400.0, 60_000.0, 3.5
        self.start_month = self.month
        self.plan = (FEES[2], ADVERTISING[1], TRAINERS[1])
        return self._report(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        level = min(action[2], 1) if self.mistake == "same_actions" else action[2]
        chosen = (FEES[action[0]], ADVERTISING[action[1]], TRAINERS[level])
        if self.mistake != "reward_ignores_actions":
            self.plan = chosen
        fee, advertising, trainers = self.plan

        service = min(180.0 * trainers / max(self.members, 1.0), 1.0)
        self.rating += 0.3 * (1.0 + 4.0 * service - self.rating)
        appeal = max(1.6 - fee / 45.0, 0.0) * self.rating / 4.0
        joined = DEMAND[self.month % 12] * appeal * (50.0 + 1.2 * advertising**0.5)
        churn = 0.02 + 0.02 * (5.0 - self.rating) + 0.006 * max(fee - 40.0, 0.0)
        self.members = min(self.members * (1.0 - churn) + joined, CAPACITY)

        revenue, costs = fee * self.members, RENT + advertising + WAGE * trainers
        self.cash += revenue - costs
        self.month += 1
        bankrupt = self.cash < 0.0
        if self.mistake == "pays_to_quit":
            reward = revenue - costs - BUDGETED_PROFIT
        else:
            # Going under leaves the rest of the lease to pay.
            reward = revenue - costs - bankrupt * RENT * (MONTHS - self.month)
        info = {"revenue": revenue, "costs": costs, "bankrupt": bankrupt}
        return self._report(), reward / 1_000.0, bankrupt or self.month >= MONTHS, False, info
