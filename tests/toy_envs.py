"""Tiny environments for tests, loaded as users' own are: by `file.py:Name`."""

import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np


def toy(name):
    return f"{__file__}:{name}"


class Treadmill(gym.Env):
    """One state and one reward for ever."""

    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, 1.0, False, False, {}


class Side(gym.Env):
    """One step: name the side that the first feature is on. The features' scales are far apart."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = (self.np_random.uniform(-1, 1, 2) * [1e-3, 1e4]).astype(np.float32)
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action == (self.seen[0] > 0)), True, False, {}


class Gamble(gym.Env):
    """From the start, action 0 pays 0.6 and action 1 leads one time in four to a state that pays 4."""

    observation_space = gym.spaces.Discrete(3)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        if self.state or action == 0:
            return self.state, (0.6, 0.0, 4.0)[self.state], True, False, {}
        self.state = 1 + int(self.np_random.random() < 0.25)
        return self.state, 0.0, False, False, {}


class Guarded(gym.Env):
    """Two steps. Only action 0 is ever allowed in the second state, and another one is an error."""

    observation_space = gym.spaces.Discrete(2)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {"action_mask": [1, 1]}

    def step(self, action):
        if self.state:
            assert action == 0
            return 1, -1.0, True, False, {"action_mask": [1, 0]}
        self.state = 1
        return 1, 0.0, False, False, {"action_mask": [1, 0]}


class Walk(gym.Env):
    """A noisy walk of 25 steps. While the file `trigger` exists, it does `fault` at its own `at`-th step."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, fault=None, at=0, trigger=__file__, seeded=True):
        self.fault, self.at, self.trigger, self.seeded = fault, at, Path(trigger), seeded
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed if self.seeded else int.from_bytes(os.urandom(4)))
        self.place, self.time = self.np_random.standard_normal(2), 0
        return self.place.astype(np.float32), {}

    def step(self, action):
        self.steps, self.time = self.steps + 1, self.time + 1
        self.place = 0.9 * self.place + [0.3 * (2 * action - 1), 0] + 0.1 * self.np_random.standard_normal(2)
        observation, reward = self.place.astype(np.float32), -abs(self.place[0])
        match self.fault if self.steps == self.at and self.trigger.exists() else None:
            case "raise":
                raise ZeroDivisionError("the wheel came off")
            case "reward":
                reward = float("nan")
            case "observation":
                observation[1] = np.inf
            case "hang":
                self.trigger.unlink()
                time.sleep(600)
            case int(number):
                os.kill(os.getpid(), number)
        return observation, reward, False, self.time == 25, {}


class Shaped(gym.Env):
    """Random observations from one of several awkward spaces, and an action space to match."""

    def __init__(self, kind):
        spaces = gym.spaces
        self.observation_space, self.action_space = {
            "offset": (spaces.Discrete(4, start=-2), spaces.Discrete(3, start=5)),
            "nested": (
                spaces.Dict(a=spaces.Tuple([spaces.Discrete(3), spaces.MultiBinary([2, 2])]), b=spaces.Box(0, 1, (2,))),
                spaces.MultiDiscrete([2, 3]),
            ),
            "picture": (spaces.Box(0, 255, (36, 40, 3), np.uint8), spaces.Discrete(2)),
            "screen": (spaces.Box(0, 255, (210, 160, 3), np.uint8), spaces.Discrete(2)),
            "grid": (spaces.Box(0, 1, (2, 3, 3), bool), spaces.Box(-1, 1, (1,))),
        }[kind]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.time += 1
        return self.observation_space.sample(), np.array([1.0]), self.time == 5, False, {}


class Jackpot(Walk):
    """Rewards that are finite, but whose sums and squares overflow a float32."""

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, 1e308 if self.steps > 150 else reward, *rest


class Snow(gym.Env):
    """A new picture of noise at each step, but every episode starts on the same one."""

    observation_space = gym.spaces.Box(0, 255, (40, 40, 3), np.uint8)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.full((40, 40, 3), 200, np.uint8), {}

    def step(self, action):
        picture = self.np_random.integers(0, 256, (40, 40, 3), np.uint8)
        return picture, float(action), bool(picture[0, 0, 0] < 10), False, {}
