"""Tiny tasks and short cuts that the policy-gradient tests share."""

from collections import defaultdict

import gymnasium as gym
import numpy as np

from rlviz.agents.pg.rollout import Batch, Trajectory
from rlviz.agents.registry import make_config
from rlviz.training.environments import make_environment
from rlviz.training.trainer import Trainer


class Guess(gym.Env):
    """One step: name the observation's sign."""

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, scale=1.0):
        self.scale = scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign = self.np_random.choice([-1, 1])
        return np.float32([self.sign]), {}

    def step(self, action):
        return np.float32([0]), self.scale * (action == (self.sign > 0)), True, False, {}


class Steady(Guess):
    """One state and a reward of 1, for three steps. Then it ends, or meets a time limit."""

    def __init__(self, ends=False):
        self.ends = ends

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        over = self.time == 3
        return np.float32([0]), 1.0, over and self.ends, over and not self.ends, {}


class Drift(Guess):
    """Noise that never ends."""

    def step(self, action):
        observation = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return observation, float(action) * observation.item(), False, False, {}


class Masked(Guess):
    """Five steps, with one action of three forbidden at each."""

    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {}

    def action_masks(self):
        return np.arange(3) != self.time % 3

    def step(self, action):
        assert self.action_masks()[action]
        self.time += 1
        return np.float32([0]), float(action), self.time == 5, False, {}


class Blink(Drift):
    """Small pictures."""

    observation_space = gym.spaces.Box(0, 255, (5, 5, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        return self.np_random.integers(256, size=(5, 5, 3), dtype=np.uint8), float(action), False, False, {}


def trainer(env, device="cpu", *, agent="pg", arguments=None, **settings):
    name = f"{__file__}:{env}" if env in globals() else env
    return Trainer(make_config(agent, name, preset="default", settings=settings, env_kwargs=arguments), device)


def play(run, seed=0, most=30):
    """A greedy episode as columns, with the policy's reasons."""
    env, policy, columns = make_environment(run.config), run.agent.policy(), defaultdict(list)
    observation, mask = env.reset(seed)
    for _ in range(most):
        action, reasons = policy.decide(observation, mask)
        row = {"observations": observation, "masks": mask, "actions": action} | reasons
        observation, mask, row["rewards"], terminated, truncated = env.step(action)
        for name, value in row.items():
            columns[name].append(value)
        if terminated or truncated:
            break
    return {name: np.array(column) for name, column in columns.items()}


def batch_of(*episodes):
    """A batch from (rewards, terminated) pairs."""
    blank, trajectories = np.zeros(1, np.float32), []
    for rewards, terminated in episodes:
        observations, masks, actions = ([one] * len(rewards) for one in (blank, np.ones(2, bool), 0))
        trajectories.append(Trajectory(blank, observations, masks, actions, rewards, [], blank, terminated))
    return Batch(trajectories)


def waiting_batch(agent):
    return Batch([trajectory for trajectory in agent.finished + agent.playing if trajectory.actions])


def same(first, second):
    """Whether two trees are equal bit for bit."""
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(same(first[key], second[key]) for key in first)
    if isinstance(first, list):
        return len(first) == len(second) and all(map(same, first, second))
    return first.tobytes() == second.tobytes() if isinstance(first, np.ndarray) else first == second
