import gymnasium as gym
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Discrete

from rlviz.envs import Environment


class Scripted(gym.Env):
    """Shows samples of its observation space, pays 1 a step, and keeps the last action it was given."""

    observation_space = Discrete(3)
    action_space = Discrete(2)
    time = 0

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.time = 0
        return self.observe(), self.info()

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is not an action"
        type(self).last_action = action
        self.time += 1
        return self.observe(), self.reward(), self.done(), False, self.info()

    def observe(self):
        return self.observation_space.sample()

    def reward(self):
        return 1.0

    def done(self):
        return False

    def info(self):
        return {}


@pytest.fixture
def register(monkeypatch):
    """Registers a Scripted environment with some members replaced. Returns its id and its class."""

    def register(**members):
        kind = type("Custom", (Scripted,), members)
        monkeypatch.setitem(gym.registry, "Custom-v0", EnvSpec("Custom-v0", kind))
        return "Custom-v0", kind

    return register


@pytest.fixture
def adapt(register):
    def adapt(*, options=None, **members):
        return Environment(register(**members)[0], {}, **options or {})

    return adapt
