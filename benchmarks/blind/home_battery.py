"""Run a home battery for one day against half-hourly prices."""

import gymnasium as gym
import numpy as np

EXPECTED = {
    # The day is never drawn, so every episode replays the first row of the table.
    "first_day_only": ["one_episode"],
    # The charge is set in the constructor only and carries into the next episode.
    "charge_carries_over": ["incomplete_reset"],
    # The step returns the savings so far instead of this half hour's.
    "savings_to_date": ["cumulative_reward"],
    # The state of charge, which decides whether a command does anything, is not observed.
    "no_charge_reading": ["hidden_state"],
    # Net load is declared non-negative, though the panels export around noon.
    "load_floor_zero": ["outside_bounds"],
}

DAYS, SLOTS, SLOT_H = 120, 48, 0.5
CAPACITY_KWH, INVERTER_KW, EFFICIENCY = 5.0, 5.0, 0.95
EXPORT_SHARE = 0.85


def make_history() -> tuple[np.ndarray, np.ndarray]:
    """Return prices (EUR/kWh) and load net of solar (kW), one row a day."""
    rng = np.random.default_rng(2023)
    hour = np.arange(SLOTS + 1) * SLOT_H

    def bump(centre: float, width: float) -> np.ndarray:
        return np.exp(-(((hour - centre) / width) ** 2))

    sun = rng.uniform(0.2, 1.0, (DAYS, 1)) * bump(13, 3)
    peaks = rng.uniform(0.7, 1.3, (DAYS, 1)) * (0.2 * bump(8, 1.5) + 0.35 * bump(19, 2))
    price = 0.14 + peaks - 0.1 * sun + rng.normal(0, 0.01, sun.shape)
    load = 0.4 + bump(7.5, 1) + 2 * bump(19, 2) + rng.gamma(2, 0.1, sun.shape)
    return price.clip(0.01, 0.75), (load - 3.5 * sun).clip(-4.5, 4.5)


PRICE, NET_LOAD = make_history()


def bill(grid_kw: float, price: float) -> float:
    """Return the cost in EUR of one slot; exports earn less than imports cost."""
    return grid_kw * SLOT_H * price * (1.0 if grid_kw > 0 else EXPORT_SHARE)


class HomeBatteryEnv(gym.Env):
    """Charge (+1) or discharge (-1); the reward is EUR saved against having no battery."""

    metadata = {"render_modes": []}  # noqa: RUF012

    def __init__(self, mistake: str | None = None) -> None:
        if mistake is not None and mistake not in EXPECTED:
            raise ValueError(f"unknown mistake: {mistake}")
        self.mistake = mistake
        low = [-1.0, -1.0, 0.0, 0.0 if mistake == "load_floor_zero" else -5.0]
        high = [1.0, 1.0, 0.8, 5.0]
        if mistake != "no_charge_reading":
            low.append(0.0)
            high.append(1.0)
        self.observation_space = gym.spaces.Box(np.float32(low), np.float32(high))
        self.action_space = gym.spaces.Box(-1.0, 1.0, (1,), np.float32)
        self.day = 0
        self.stored_kwh = 0.2 * CAPACITY_KWH

    def _observe(self) -> np.ndarray:
        angle = 2 * np.pi * self.slot / SLOTS
        now = self.day, self.slot
        values = [np.sin(angle), np.cos(angle), PRICE[now], NET_LOAD[now]]
        if self.mistake != "no_charge_reading":
            values.append(self.stored_kwh / CAPACITY_KWH)
        return np.array(values, dtype=np.float32)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        """Start a day at midnight."""
        super().reset(seed=seed)
        if self.mistake != "first_day_only":
            self.day = int(self.np_random.integers(DAYS))
        if self.mistake != "charge_carries_over":
            self.stored_kwh = 0.2 * CAPACITY_KWH
        self.slot = 0
        self.saved_eur = 0.0
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple:
        """Run the inverter for half an hour."""
        wanted_kwh = float(np.clip(action[0], -1, 1)) * INVERTER_KW * SLOT_H
        after = min(max(self.stored_kwh + wanted_kwh, 0.0), CAPACITY_KWH)
        moved_kwh, self.stored_kwh = after - self.stored_kwh, after
        battery_kw = moved_kwh / SLOT_H * (1 / EFFICIENCY if moved_kwh > 0 else EFFICIENCY)

        price, load = PRICE[self.day, self.slot], NET_LOAD[self.day, self.slot]
        saved = float(bill(load, price) - bill(load + battery_kw, price))
        self.saved_eur += saved
        self.slot += 1

        reward = self.saved_eur if self.mistake == "savings_to_date" else saved
        info = {"grid_kw": float(load + battery_kw)}
        return self._observe(), reward, False, self.slot >= SLOTS, info
