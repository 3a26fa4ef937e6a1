"""A small task with continuous actions, and mistakes to plant in it that take replays or a fit to find."""

import gymnasium as gym
import numpy as np

DRYER = f"{__file__}:Dryer"
MINUTES = 25
HUMIDITY = np.random.default_rng(5).uniform(0.2, 0.8, 1_200)
MISTAKES = (
    *("crashed", "cumulative_reward", "stale_observation", "incomplete_reset"),
    *("duplicate_feature", "hidden_state", "one_episode", "dead_action"),
)


class Dryer(gym.Env):
    """Heat and vent a grain dryer, to hold the temperature that this batch needs."""

    action_space = gym.spaces.Box(0, 1, (2,), np.float32)

    def __init__(self, mistake=None):
        self.mistake, self.dust = mistake, 0.0
        names = ["temperature", "humidity", "wanted"][: 2 if mistake == "hidden_state" else 3]
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(names),), np.float32)
        self.metadata = {"feature_names": names, "action_names": ["burner", "fan"]}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row = int(self.np_random.integers(len(HUMIDITY) - MINUTES * (self.mistake != "crashed")))
        self.temperature, self.wanted = self.np_random.uniform(30, 60), self.np_random.uniform(20, 90)
        if self.mistake == "one_episode":
            self.row, self.temperature, self.wanted = 0, 40.0, 70.0
        self.minute, self.paid = 0, 0.0
        if self.mistake != "incomplete_reset":
            self.dust = 0.0
        return self.observe(), {}

    def observe(self):
        humidity = self.temperature if self.mistake == "duplicate_feature" else HUMIDITY[self.row + self.minute]
        return np.array([self.temperature, humidity, self.wanted][: self.observation_space.shape[0]], np.float32)

    def step(self, action):
        early, (burner, fan) = self.observe(), map(float, action)
        cooling = 0.05 if self.mistake == "dead_action" else 0.02 + 0.06 * fan
        self.temperature += (4 - self.dust) * burner - cooling * (self.temperature - 15)
        self.dust, self.minute = min(1.0, self.dust + 1e-4), self.minute + 1
        self.wanted -= 0.2
        reward = 1 - abs(self.temperature - self.wanted) / 20
        self.paid += reward
        observation = early if self.mistake == "stale_observation" else self.observe()
        reward = self.paid if self.mistake == "cumulative_reward" else reward
        return observation, reward, False, self.minute == MINUTES, self.report()

    def report(self):
        return {}
