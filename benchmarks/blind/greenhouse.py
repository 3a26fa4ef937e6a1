"""Hold a greenhouse at its setpoint with a boiler valve and roof vents."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

EXPECTED = {
    # The vent limit is converted from percent by floor division, leaving a range of 0 to 0.
    "vent_limit_floored": ["dead_action"],
    # The temperature error has lost its abs(), so full heat with shut vents always wins.
    "signed_error": ["constant_policy"],
    # reset seeds from the configuration and ignores the seed it is given.
    "config_seed": ["one_episode"],
    # The time of day is floor-divided and always reads zero.
    "clock_floored": ["constant_feature"],
    # The air temperature reported is the one from before the controls acted.
    "old_air_reading": ["stale_observation"],
}


@dataclass(frozen=True)
class _Config:
    """Plant data for a 200 m2 glasshouse."""

    seed: int = 42
    days: int = 90
    steps_per_day: int = 96
    dt_s: float = 900.0
    setpoint_c: float = 20.0
    heat_capacity_kj_k: float = 12_000.0
    cover_loss_kw_k: float = 1.5
    vent_loss_kw_k: float = 8.0
    solar_aperture_m2: float = 70.0
    boiler_kw: float = 45.0
    vent_limit_pct: int = 80
    gas_eur_kwh: float = 0.06


def _weather(cfg: _Config) -> tuple[np.ndarray, np.ndarray]:
    """Return outdoor temperature (C) and irradiance (kW/m2) for a spring season."""
    rng = np.random.default_rng(cfg.seed)
    phase = np.linspace(0, 2 * np.pi, cfg.steps_per_day + 1)
    outdoor = rng.uniform(3, 12, (cfg.days, 1)) - 4 * np.cos(phase - 0.5)
    outdoor += rng.normal(0, 0.2, outdoor.shape)
    sun = rng.uniform(0.3, 0.85, (cfg.days, 1)) * np.maximum(0, -np.cos(phase))
    return outdoor, sun * rng.uniform(0.9, 1.0, sun.shape)


class GreenhouseClimate(gym.Env):
    """One day in quarter hours. Temperatures are observed in tens of K from the setpoint."""

    def __init__(self, mistake: str | None = None) -> None:
        if mistake is not None and mistake not in EXPECTED:
            raise ValueError(f"mistake must be one of {sorted(EXPECTED)}")
        self._mistake = mistake
        self.cfg = cfg = _Config()
        self._outdoor, self._sun = _weather(cfg)
        vent_max = cfg.vent_limit_pct // 100 if mistake == "vent_limit_floored" else cfg.vent_limit_pct / 100
        self.action_space = Box(np.float32([0, 0]), np.float32([1, vent_max]))
        self.observation_space = Box(np.float32([-3, -3, 0, 0]), np.float32([7, 1, 1, 1]))

    def _observation(self, air_c: float) -> np.ndarray:
        cfg, now = self.cfg, (self._day, self._k)
        quarter = self._k % cfg.steps_per_day
        clock = quarter // cfg.steps_per_day if self._mistake == "clock_floored" else quarter / cfg.steps_per_day
        inside = (air_c - cfg.setpoint_c) / 10
        outside = (self._outdoor[now] - cfg.setpoint_c) / 10
        return np.array([inside, outside, self._sun[now], clock], dtype=np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Draw a day and a midnight temperature."""
        super().reset(seed=self.cfg.seed if self._mistake == "config_seed" else seed)
        self._day = int(self.np_random.integers(self.cfg.days))
        self._air_c = self.np_random.uniform(15, 22)
        self._k = 0
        return self._observation(self._air_c), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Advance the heat balance."""
        cfg, now = self.cfg, (self._day, self._k)
        valve, vent = np.clip(action, self.action_space.low, self.action_space.high).tolist()
        air_c = self._air_c
        gain_kw = valve * cfg.boiler_kw + self._sun[now] * cfg.solar_aperture_m2
        loss_kw = (cfg.cover_loss_kw_k + vent * cfg.vent_loss_kw_k) * (air_c - self._outdoor[now])
        self._air_c = air_c + float(gain_kw - loss_kw) * cfg.dt_s / cfg.heat_capacity_kj_k
        self._k += 1

        gas_cost = valve * cfg.boiler_kw * cfg.dt_s / 3600 * cfg.gas_eur_kwh
        error_k = cfg.setpoint_c - self._air_c
        if self._mistake != "signed_error":
            error_k = abs(error_k)
        reward = -0.2 * error_k - 0.3 * gas_cost

        obs = self._observation(air_c if self._mistake == "old_air_reading" else self._air_c)
        return obs, reward, False, self._k >= cfg.steps_per_day, {"gas_cost": gas_cost}
