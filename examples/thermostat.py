"""A custom environment: keep a room at 21 °C with a heater that must rest once it overheats.

rlviz train dqn examples/thermostat.py:Thermostat --env-arg outside=0
"""

import gymnasium as gym
import numpy as np

TARGET = 21.0
HIGH = 2


class Thermostat(gym.Env):
    # Optional: these names label the dashboard's charts.
    metadata = {"feature_names": ["room °C", "heater wear"], "action_names": ["off", "low", "high"]}  # noqa: RUF012

    def __init__(self, outside: float = 5.0, minutes: int = 100):
        self.outside, self.minutes = outside, minutes
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)
        self.action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        # Drawing all chance from self.np_random, seeded here, is what lets a run resume exactly.
        super().reset(seed=seed)
        self.room, self.wear, self.minute = self.np_random.uniform(10, 25), 0, 0
        return self.observe(), self.info()

    def step(self, action):
        self.room += 0.7 * action + 0.05 * (self.outside - self.room) + self.np_random.normal(0, 0.1)
        self.wear = self.wear + 1 if action == HIGH else max(self.wear - 2, 0)
        self.minute += 1
        reward = -abs(self.room - TARGET) / 10
        return self.observe(), reward, False, self.minute >= self.minutes, self.info()

    def observe(self):
        return np.array([self.room, self.wear], np.float32)

    def info(self):
        # Optional: agents take only the actions that the mask allows.
        return {"action_mask": [True, True, self.wear < 5]}
