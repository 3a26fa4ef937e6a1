"""Water a tomato field day by day through one season, and be paid for the crop at harvest."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

SEASON_DAYS = 60
DOSE_MM = (0.0, 6.0, 15.0, 30.0)
FIELD_CAPACITY_MM = 100.0
RAIN_CHANCE = (0.02, 0.2, 0.7)  # by forecast: sunny, cloudy, showers


class TomatoIrrigation(gym.Env):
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
            raise ValueError(f"Expected one of {self.mistakes}, got {mistake!r}")
        self.mistake = mistake
        self.action_space = Discrete(len(DOSE_MM))
        fields = {
            "soil_water": Box(0.0, FIELD_CAPACITY_MM, (1,)),
            "temperature": Box(10.0, 40.0, (1,)),
            "forecast": Discrete(3),
            "crop_health": Box(0.0, 1.0, (1,)),
            "water_used": Box(0.0, SEASON_DAYS * max(DOSE_MM), (1,)),
        }
        if mistake != "limit_as_ending":
            fields["days_left"] = Box(0.0, SEASON_DAYS, (1,))
        self.observation_space = Dict(fields)

    def _next_day(self) -> dict[str, Any]:
        draw = self.weather.random()
        self.sky = 0 if draw < 0.6 else 1 if draw < 0.85 else 2
        self.temperature = min(max(self.weather.normal(28.0 - 4.0 * self.sky, 3.0), 10.0), 40.0)
        if self.mistake != "constant_feature":
            self.forecast = self.sky
        values = {
            "soil_water": self.soil,
            "temperature": self.temperature,
            "crop_health": self.health,
            "water_used": self.used,
        }
        if self.mistake != "limit_as_ending":
            values["days_left"] = SEASON_DAYS - self.day
        return {"forecast": self.forecast} | {k: np.array([v], dtype=np.float32) for k, v in values.items()}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict[str, Any], dict[str, Any]]:
        if self.mistake != "unseeded":
            super().reset(seed=seed)
        self.weather = self.np_random
        self.day, self.forecast, self.health, self.used = 0, 0, 1.0, 0.0
        self.soil = self.weather.uniform(50.0, 80.0)
        return self._next_day(), {}

    def step(self, action: int) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        dose = DOSE_MM[action]
        if self.mistake == "reward_ignores_actions":
            dose = DOSE_MM[1]  # The fixed schedule that the soil model was calibrated on.
        rain = self.weather.exponential(12.0) * (self.weather.random() < RAIN_CHANCE[self.sky])
        evaporation = 0.3 * self.temperature * min(self.soil / 50.0, 1.0)
        self.soil += dose + rain - evaporation
        runoff = max(self.soil - FIELD_CAPACITY_MM, 0.0)
        self.soil -= 0.5 * runoff if self.mistake == "outside_bounds" else runoff
        self.used += dose
        stress = max(45.0 - self.soil, 0.0) / 45.0 + 0.4 * max(self.soil - 85.0, 0.0) / 15.0
        self.health *= 1.0 - 0.04 * stress
        self.day += 1

        harvest = self.day >= SEASON_DAYS
        paid = self.day > SEASON_DAYS if self.mistake == "no_reward" else harvest
        terms = {"sales": 5000.0 * self.health * paid, "water_bill": -2.0 * self.used * paid}
        return self._next_day(), float(sum(terms.values())), harvest, False, {"reward_terms": terms}
