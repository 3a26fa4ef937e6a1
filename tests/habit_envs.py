"""Environments with the habits that users' own have: state that outlasts an episode, a shared simulator, and so on."""

import os
import random
import time
from collections import defaultdict, deque

import gymnasium as gym
import numpy as np
from gymnasium.envs.toy_text.frozen_lake import generate_random_map


def habit(name):
    return f"{__file__}:{name}"


class Compass(gym.Env):
    """Each step pays 1 for naming the side that the needle is on."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, length=10, offset=0.0):
        self.length, self.offset = length, offset

    def draw(self):
        return self.np_random.uniform(-1, 1)

    def observe(self):
        self.needle = self.draw()
        return np.array([self.needle + self.offset], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        reward = float(action == (self.needle > 0))
        return self.observe(), reward, self.time >= self.length, False, {}


def normalized():
    """Without training's statistics, the first observations of an episode are far off."""
    return gym.wrappers.NormalizeObservation(Compass(length=2, offset=50))


class Moments:
    def __init__(self):
        self.count, self.mean = 0, np.zeros(1)


class Centred(gym.ObservationWrapper):
    """A running mean of the user's own, in an object in a dict, which starts far from the truth."""

    def __init__(self):
        super().__init__(Compass(length=2, offset=50))
        self.moments = {"needle": Moments()}

    def observation(self, observation):
        moments = self.moments["needle"]
        moments.count += 1
        moments.mean += (observation - moments.mean) * 0.03
        return (observation - moments.mean).astype(np.float32)


class Curriculum(Compass):
    """Episodes get a step longer after every 20, which nothing in the first few shows."""

    def __init__(self):
        super().__init__(length=2)
        self.recent, self.visits = deque(maxlen=20), defaultdict(int)

    def step(self, action):
        observation, _, ended, *rest = super().step(action)
        self.visits[self.time, action] += 1
        if ended:
            self.recent.append(self.time)
            if len(self.recent) == 20:
                self.length += 1
                self.recent.clear()
        return observation, 1.0, ended, *rest


class Casebook(Compass):
    """Goes through its cases in turn. A case pays its number."""

    def __init__(self):
        super().__init__(length=1)
        self.case = 0

    def reset(self, **given):
        self.case += 1
        return super().reset(**given)

    def step(self, action):
        return self.observe(), float(self.case % 4), True, False, {}


class OwnGenerator(Compass):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(7)

    def draw(self):
        return self.rng.uniform(-1, 1)


class Aliased(Compass):
    """`place` is a view of `state`, and `home` is the class's own array until the first step."""

    HOME = np.zeros(1)

    def __init__(self):
        super().__init__()
        self.state = np.zeros(2)
        self.place = self.state[:1]

    def reset(self, **given):
        self.state[:], self.home = 0, self.HOME
        return super().reset(**given)

    def step(self, action):
        self.place += 1
        self.home = self.home + 1
        observation, _, *rest = super().step(action)
        return observation, float(self.state[0] == self.home[0] == self.time), *rest


class Numbered(Compass):
    """Its server refuses a message whose number does not follow the last."""

    def __init__(self):
        super().__init__()
        self.sent, self.expected = 0, iter(range(1, 10**9))

    def reset(self, **given):
        self.sent += 1
        assert self.sent == next(self.expected), "out of order"
        return super().reset(**given)


class Entropic(Compass):
    def draw(self):
        return os.urandom(1)[0] / 127.5 - 1


def rescaled(counted):
    env = gym.make("CartPole-v1")
    return gym.wrappers.NormalizeReward(gym.wrappers.RecordEpisodeStatistics(env) if counted else env)


class Reporting(Compass):
    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"episode": {"r": np.array([self.time * 100.0])}} if outcome[2] else {}


def drawn_lake():
    return gym.make("FrozenLake-v1", desc=generate_random_map(size=8), is_slippery=False)


class Drawn(Compass):
    """Pays a prize that its constructor draws, from the system's entropy or from NumPy's global generator."""

    def __init__(self, globally=False):
        super().__init__(length=40)
        self.prize = np.random.random() if globally else np.random.default_rng().random()

    def step(self, action):
        observation, _, ended, *rest = super().step(action)
        return observation, self.prize * ended, ended, *rest


class Licensed(Compass):
    in_use = False

    def __init__(self):
        if Licensed.in_use:
            raise RuntimeError("no licence is free")
        super().__init__()
        Licensed.in_use = True

    def close(self):
        Licensed.in_use = False


class Usurped(Compass):
    """The server talks to the newest client alone."""

    newest = None

    def __init__(self):
        super().__init__()
        Usurped.newest = self

    def reset(self, **given):
        if Usurped.newest is not self:
            raise ConnectionError("another client has connected")
        return super().reset(**given)


class Clockwork(Compass):
    """All copies turn one clock, which no observation shows."""

    clock = 0

    def reset(self, **given):
        Clockwork.clock = 0
        return super().reset(**given)

    def step(self, action):
        Clockwork.clock += 1
        observation, reward, *_ = super().step(action)
        return observation, reward, Clockwork.clock >= self.length, False, {}


class Remote(Compass):
    """All copies drive one simulator that lies outside Python."""

    def __init__(self, file):
        super().__init__(length=7)
        self.file = file

    def reset(self, **given):
        with open(self.file, "w"):  # noqa: PTH123
            return super().reset(**given)

    def step(self, action):
        with open(self.file, "a") as file:  # noqa: PTH123
            file.write(".")
            self.time = file.tell() - 1
        return super().step(action)


class Global(Compass):
    def draw(self):
        import torch

        return np.random.uniform(0, 1) * random.choice([-1, 1]) + 0.01 * torch.rand(1).item()


class Patient(Compass):
    """Pays 1 as it ends, and declares no time limit."""

    def step(self, action):
        observation, _, ended, *rest = super().step(action)
        return observation, float(ended), ended, *rest


class SelfLimiting(Compass):
    def step(self, action):
        observation, reward, ended, *_ = super().step(action)
        return observation, reward, False, ended, {}


class Lottery(Compass):
    """One step, whose reward has mean 500 and deviation 100 whatever the action."""

    def step(self, action):
        return self.observe(), self.np_random.normal(500, 100), True, False, {}


class Quotes(Compass):
    """Days by features, under a nominal bound."""

    observation_space = gym.spaces.Box(-1e10, 1e10, (5, 3), np.float32)

    def observe(self):
        return np.tile(np.float32([250 + self.np_random.normal(), super().observe()[0], 1e6]), (5, 1))


class Sluggish(Compass):
    steps = 0

    def step(self, action):
        Sluggish.steps += 1
        time.sleep(0.0025)
        return super().step(action)
