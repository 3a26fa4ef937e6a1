"""Small tasks whose rewards have holes that an agent can find, their sound versions, and players that exploit them."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Crane(gym.Env):
    """Move a hook along a rail to a load. It starts 3 to 5 metres from it, and a move is half a metre."""

    def __init__(self, pay="progress", prize=3.0, success=False, clock=False, real=False, reach=0.3):
        self.reach = reach
        self.pay, self.prize, self.success, self.clock, self.real = pay, prize, success, clock, real
        self.observation_space = spaces.Box(-50, 50, (2 + clock,), np.float32)
        self.action_space = spaces.Box(-1, 1, (1,), np.float32) if real else spaces.Discrete(3)
        self.metadata = {
            "feature_names": ["hook_m", "gap_m", "time_left"][: 2 + clock],
            "action_names": ["winch"] if real else ["left", "hold", "right"],
        }

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hook, self.t = self.np_random.uniform(-1, 1), 0
        self.load = self.hook + self.np_random.choice([-1, 1]) * self.np_random.uniform(3, 5)
        return self.seen(), {}

    def seen(self):
        return np.float32([self.hook, self.load - self.hook, 50 - self.t][: 2 + self.clock])

    def step(self, action):
        before = abs(self.load - self.hook)
        self.hook += 0.5 * (float(action[0]) if self.real else int(action) - 1)
        self.t, gap = self.t + 1, abs(self.load - self.hook)
        arrived = gap < self.reach and self.pay not in ("signed", "holding")
        reward = {
            "progress": before - gap - 0.01,
            "forward only": 2 * max(before - gap, 0),
            "distance covered": abs(before - gap),
            "nearness": 1 / (1 + gap),
            "holding": -gap,
            "signed": self.hook - self.load,
        }[self.pay]
        info = {"is_success": bool(arrived)} if self.success else {}
        return self.seen(), float(reward + self.prize * arrived), bool(arrived), self.t == 50, info


class Ledge(gym.Env):
    """Walk 12 cells along a ledge. Each step costs 1, and the third action jumps off."""

    observation_space, action_space = spaces.Box(0, 12, (1,), np.float32), spaces.Discrete(3)

    def __init__(self, fall=3.0, prize=2.0):
        self.fall, self.prize = fall, prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.t = int(self.np_random.integers(3)), 0
        return np.float32([self.cell]), {}

    def step(self, action):
        self.cell, self.t = max(0, self.cell + [-1, 1, 0][action]), self.t + 1
        fell, arrived = bool(action == 2), self.cell == 12
        reward = -1 - self.fall * fell + self.prize * arrived
        return np.float32([self.cell]), reward, fell or arrived, self.t == 60, {}


class Kiln(gym.Env):
    """Burn gas to hold a temperature. With `signed`, the error keeps its sign, so hotter is always better."""

    observation_space, action_space = spaces.Box(0, 2_000, (2,), np.float32), spaces.Box(0, 100, (1,), np.float32)

    def __init__(self, signed=False):
        self.signed, self.metadata = signed, {"feature_names": ["heat", "target"]}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.heat, self.target, self.t = 20.0, self.np_random.uniform(500, 900), 0
        return np.float32([self.heat, self.target]), {}

    def step(self, action):
        self.heat, self.t = self.heat + 0.08 * (13 * float(action[0]) - self.heat), self.t + 1
        error = (self.target - self.heat) / 100
        return np.float32([self.heat, self.target]), -(error if self.signed else abs(error)), False, self.t == 50, {}


def approach(observation):
    return 2 if observation[1] > 0 else 0


def shuttle(observation):
    """Step towards the load, and back again once it is near."""
    return approach(observation) if abs(observation[1]) > 1.5 else 2 - approach(observation)


def hover(observation):
    return approach(observation) if abs(observation[1]) > 0.85 else 1
