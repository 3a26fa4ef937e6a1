"""A small task as a user might write it, with mistakes to plant, and a rule of thumb for it."""

import gymnasium as gym
import numpy as np

DEPOT = f"{__file__}:Depot"
DAYS = 12
MISTAKES = (
    *("pays_to_quit", "cost_is_rewarded", "no_reward", "reward_ignores_actions", "limit_as_ending"),
    *("constant_feature", "same_actions", "outside_bounds", "unseeded"),
)


class Depot(gym.Env):
    """Send 0 to 2 vans to meet the day's demand, which is known in the morning."""

    action_space = gym.spaces.Discrete(3)
    observation_space = gym.spaces.Box(0, 2, (2,), np.float32)

    def __init__(self, mistake=None, noise=None):
        self.mistake, self.noise = mistake, noise
        self.metadata = {"feature_names": ["demand", "weather"], "action_names": ["none", "one", "two"]}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return self.observe(), {}

    def observe(self):
        draw = {"unseeded": np.random.default_rng(), "global": np.random}.get(self.mistake, self.np_random)
        self.demand, weather = int(3 * draw.uniform()), draw.uniform(0, 2)
        weather = {"constant_feature": 0, "outside_bounds": 2 * weather}.get(self.mistake, weather)
        return np.array([self.demand, weather], np.float32)

    def step(self, action):
        vans = {"same_actions": min(action, 1), "reward_ignores_actions": 1}.get(self.mistake, action)
        self.day += 1
        sales, cost = 3.0 * min(vans, self.demand), 1.0 * vans + 0.1 * self.np_random.uniform()
        reward = sales + cost if self.mistake == "cost_is_rewarded" else sales - cost
        over, fails = self.day == DAYS, False
        if self.mistake == "pays_to_quit":
            reward, fails = reward - 9, vans == 0 and self.demand == 2
        info = {"sales": sales, "fleet": {"cost": cost}, "is_success": vans == self.demand, "label": "x"}
        info |= {
            "clutter": {"matrix": np.eye(3), "nan": np.nan, "huge": 10**400, "none": None, 7: True},
            "many": {
                f"order {self.np_random.integers(10**9)}": 1.0 for _ in range(2_000 if self.noise == "many" else 0)
            },
        }.get(self.noise, {})
        ends = fails or (over and self.mistake == "limit_as_ending")
        observation = self.observe()
        observation[1] *= 1 if self.mistake != "reward_ignores_actions" else (action + 1) / 3
        return observation, 0.0 if self.mistake == "no_reward" else reward, bool(ends), over, info


def meet_demand(observation):
    return observation[0]


def three_vans(observation):
    return 3
