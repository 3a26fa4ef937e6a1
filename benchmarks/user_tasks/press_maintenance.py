"""Decide each shift whether to run, grease or overhaul a stamping press, at the least cost."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

RUN, RUN_SLOW, GREASE, OVERHAUL = range(4)
SHIFTS = 120
# Costs are in thousands.
SHIFT_COST = (0.0, 1.0, 1.5, 10.0)
REPAIR_BILL = 25.0
LOST_CONTRACT = 600.0


class PressMaintenance(gym.Env):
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
            raise ValueError(f"mistake must be one of {self.mistakes}, not {mistake!r}")
        self.mistake = mistake
        self.action_space = gym.spaces.Discrete(4)
        # Vibration (mm/s), grease left, hardness of the next coil, scrap rate of the last shift.
        self.observation_space = gym.spaces.Box(
            np.array([0.0, 0.0, 0.5, 0.0], dtype=np.float32), np.array([12.0, 1.0, 1.5, 1.0], dtype=np.float32)
        )

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.shift = 0
        self.wear = self.np_random.uniform(0.0, 0.4)
        self.grease = 1.0
        self.hardness = self.np_random.uniform(0.5, 1.5)
        self.scrap_rate = 0.0
        return self._read_sensors(), {}

    def _read_sensors(self) -> np.ndarray:
        rng = np.random if self.mistake == "unseeded" else self.np_random
        vibration = 0.5 + 9.0 * self.wear + rng.normal(0.0, 0.4)
        if self.mistake != "outside_bounds":
            vibration = min(max(vibration, 0.0), 12.0)
        return np.array([vibration, self.grease, self.hardness, self.scrap_rate], dtype=np.float32)

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        slow = action == RUN_SLOW
        planned = SHIFT_COST[action]
        if self.mistake == "same_actions":
            slow = action == "RUN_SLOW"
            planned = SHIFT_COST[action] if action >= GREASE or slow else 0.0

        scrap_rate = 0.0
        if action == OVERHAUL:
            self.wear, self.grease = 0.0, 1.0
        elif action == GREASE:
            self.grease = 1.0
        else:
            load = self.hardness * (0.4 if slow else 1.0)
            self.wear += load * (2.5 - 1.5 * self.grease) * self.np_random.gamma(4.0, 0.007)
            self.grease = max(self.grease - 0.1 * load, 0.0)
            scrap_rate = min(0.02 + 0.3 * self.wear**2, 1.0)
        if self.mistake != "constant_feature":
            self.scrap_rate = scrap_rate
        self.hardness = self.np_random.uniform(0.5, 1.5)
        self.shift += 1

        broken = bool(self.wear >= 1.0)
        breakdown = 0.0
        if broken:
            breakdown = REPAIR_BILL if self.mistake == "pays_to_quit" else REPAIR_BILL + LOST_CONTRACT
        costs = {"planned_cost": planned, "scrap_cost": 10.0 * scrap_rate, "breakdown_cost": breakdown}
        out_of_time = self.shift >= SHIFTS
        if self.mistake == "limit_as_ending":
            return self._read_sensors(), -sum(costs.values()), broken or out_of_time, False, costs
        return self._read_sensors(), -sum(costs.values()), broken, out_of_time, costs
