"""Daily sandwich orders for a station kiosk.

Trays ordered today arrive tomorrow morning and are paid for on delivery. Sandwiches can be
sold on the day they arrive and the day after, oldest first, and then go in the bin.
"""

import gymnasium as gym
import numpy as np

EXPECTED = {
    # Yesterday's order, which sets today's stock and invoice, is left out of the observation.
    "delivery_not_shown": ["hidden_state", "stale_observation"],
    # The disposal cost is added to the profit.
    "disposal_added": ["cost_is_rewarded"],
    # Customers are drawn from numpy's global generator.
    "global_poisson": ["unseeded"],
    # The reward is the till balance rather than the day's profit.
    "till_balance": ["cumulative_reward"],
    # Start dates leave room for three weeks, not four, so late ones run off the table.
    "late_start": ["crashed"],
}

tray_size = 10
sale_price = 4.50
unit_price = 2.00
disposal_fee = 0.80
horizon = 28

_rng = np.random.default_rng(7)
_days = np.arange(365)
_weekday = np.array([34, 40, 42, 38, 26, 10, 6])[_days % 7]
_season = 1 + 0.2 * np.sin(2 * np.pi * _days / 365)
forecast = (_weekday * _season * _rng.uniform(0.7, 1.3, 365)).round(1)


class SandwichKiosk(gym.Env):
    """Order 0 to 6 trays. Quantities are observed in trays; rewards are hundreds of GBP."""

    def __init__(self, mistake: str | None = None) -> None:
        if mistake and mistake not in EXPECTED:
            raise KeyError(mistake)
        self.mistake = mistake
        self.columns = ["day_old", "delivery", "forecast_today", "forecast_tomorrow"]
        if mistake == "delivery_not_shown":
            self.columns.remove("delivery")
        self.observation_space = gym.spaces.Box(0, 7, (len(self.columns),), np.float32)
        self.action_space = gym.spaces.Discrete(7)

    def _row(self) -> np.ndarray:
        row = {
            "day_old": self.day_old,
            "delivery": self.delivery,
            "forecast_today": forecast[self.date],
            "forecast_tomorrow": forecast[self.date + 1],
        }
        return np.array([row[c] / tray_size for c in self.columns], dtype=np.float32)

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple:
        """Pick four weeks of the year."""
        super().reset(seed=seed)
        room = 22 if self.mistake == "late_start" else horizon + 1
        self.start = self.date = int(self.np_random.integers(len(forecast) - room))
        self.day_old = 0
        self.delivery = tray_size * round(forecast[self.date] / tray_size)
        self.till = 0.0
        return self._row(), {}

    def step(self, action: int) -> tuple:
        """Place tomorrow's order and trade for a day."""
        rng = np.random if self.mistake == "global_poisson" else self.np_random
        customers = int(rng.poisson(forecast[self.date]))
        sold_old = min(customers, self.day_old)
        sold_fresh = min(customers - sold_old, self.delivery)

        revenue = sale_price * (sold_old + sold_fresh)
        purchase_cost = unit_price * self.delivery
        disposal_cost = disposal_fee * (self.day_old - sold_old)
        if self.mistake == "disposal_added":
            profit = revenue - purchase_cost + disposal_cost
        else:
            profit = revenue - purchase_cost - disposal_cost
        self.till += profit

        self.day_old = self.delivery - sold_fresh
        self.delivery = tray_size * int(action)
        self.date += 1

        reward = (self.till if self.mistake == "till_balance" else profit) / 100
        info = {"revenue": revenue, "purchase_cost": purchase_cost, "disposal_cost": disposal_cost}
        return self._row(), reward, False, self.date - self.start >= horizon, info
