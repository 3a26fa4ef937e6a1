"""The interface between the trainer and an agent: `Agent`, its greedy `Policy`, and the `Context` it is given."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from rlviz.agents.registry import agent_spec
from rlviz.agents.user_functions import UserFunction
from rlviz.core.config.settings import Settings
from rlviz.core.errors import RlvizError
from rlviz.core.tree import Tree
from rlviz.envs import Spaces, Step
from rlviz.envs.actions import Choices
from rlviz.memory.user_rules import refuse
from rlviz.nn.accel.arrays import tensor_on
from rlviz.nn.learner import Batch, Learner
from rlviz.nn.meter import Meter
from rlviz.nn.network import Network


@dataclass
class Context:
    """What an agent gets from its run: the spaces, the device, a random generator, a meter and the step counters.

    The trainer advances the counters. The agent only reads them.
    """

    spaces: Spaces
    device: torch.device
    rng: np.random.Generator
    """The source of all randomness in training. Reports must not draw from it, or viewing a run would change it."""
    meter: Meter = field(default_factory=Meter)
    busy: Callable[[str], AbstractContextManager[Any]] = nullcontext
    """A context manager for long work that pauses stepping. The dashboard shows the name that it is given."""
    step: int = 0
    """Environment steps so far. During `observe`, that includes the ones being observed."""
    previous_step: int = 0
    episode: int = 0
    """How many episodes had finished before the current step."""
    stepping: bool = False
    """Whether the trainer is taking steps."""
    failure: RlvizError | None = None
    """The first error of a user's function, if one ended the trainer's latest steps."""
    functions: dict[str, UserFunction] = field(default_factory=dict)
    """The user's functions that the agent's settings have named."""

    def rule(self, setting: str) -> str | UserFunction:
        """A setting's built-in name as it is, or the user's function that it names."""
        return self.functions.setdefault(setting, UserFunction(setting)) if ":" in setting else setting

    @property
    def seed(self) -> int:
        seeds: Any = self.rng.bit_generator.seed_seq
        return seeds.entropy

    def rule_failed(self, error: RlvizError) -> None:
        """Report that a user's function failed. In a training step this returns, so that the step can be completed."""
        if not self.stepping:
            refuse(error)
        self.failure = self.failure or error

    def due(self, every: int) -> int:
        """How many times a job that runs every `every` steps is due now. An `every` of 0 means never.

        That is the number of multiples of `every` passed since `previous_step`. It can be more than 1 when several
        environments step together.
        """
        return self.step // every - self.previous_step // every if every else 0

    def tensor(self, array: np.ndarray) -> Tensor:
        """Convert an array to a tensor on the run's device. On the CPU the two share memory."""
        return tensor_on(self.device, array)

    def tensors(self, batch: Batch) -> Batch:
        """Convert a named tuple of arrays to the same named tuple of tensors, the form that a loss takes."""
        kind: Any = type(batch)
        return kind(*(None if column is None else self.tensor(column) for column in batch))

    def state(self) -> Tree:
        sums = self.meter.sums()
        return {"step": self.step, "episode": self.episode, "rng": self.rng.bit_generator.state, "sums": sums}

    def load(self, state: Tree) -> None:
        self.step = self.previous_step = state["step"]
        self.episode = state["episode"]
        self.rng.bit_generator.state = state["rng"]
        self.meter.clear()
        for name, (total, count) in state["sums"].items():
            self.meter.add(name, total, count)


class Decision(NamedTuple):
    """An action that a policy chose, with the numbers that explain the choice."""

    action: Any
    """The action as `Spaces.action_space` encodes it. In a `Discrete` space, that is its index."""
    reasons: dict[str, np.ndarray]
    """Named arrays, such as the action values under "q". Each keeps one shape through an episode."""


class Policy(Protocol):
    """Plays greedily with the agent's current weights, one episode at a time, without changing the agent."""

    state_size: int = 0
    """The size of the recurrent state that is carried from one decision to the next, or 0 if there is none."""

    def reset(self) -> None:
        """Clear the recurrent state for a new episode."""
        return

    def decide(self, observation: np.ndarray, mask: np.ndarray) -> Decision:
        """Choose the best allowed action for one encoded observation. A tie goes to the lowest action index."""

    def scores(self, observations: np.ndarray, states: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the action scores from which `decide` takes the best, and the next recurrent states, for a batch.

        Without `states`, each observation is treated as the first of an episode.
        """

    def module(self) -> nn.Module:
        """The policy as a PyTorch module for export, which maps a batch of observations to action scores.

        A recurrent policy's module also takes a state and returns the next one.
        """


class GreedyPolicy(Policy):
    """The greedy policy of any agent whose network outputs a score for each choice."""

    def __init__(self, network: Network, choices: Choices) -> None:
        self._network, self._choices = network, choices

    def decide(self, observation: np.ndarray, mask: np.ndarray) -> Decision:
        q = self._network.infer(observation[None])[0]
        return Decision(self._choices.best(q, mask).tolist(), {"q": q})

    def scores(self, observations: np.ndarray, states: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        return self._network.infer(observations), np.empty((len(observations), 0))

    def module(self) -> Network:
        return self._network


class Agent(Protocol):
    """What the trainer needs from an agent, which it builds as `Agent(settings, context)`.

    Observations are already encoded by `Spaces.encode`, and every array has a row for each parallel environment.
    """

    context: Context
    learner: Learner

    @property
    def settings(self) -> Any: ...

    def configure(self, settings: Any) -> None:
        """Apply settings that the user changed while the run is training."""

    def act(self, observations: np.ndarray, masks: np.ndarray, advice: np.ndarray | None = None) -> np.ndarray:
        """Choose an encoded action for each environment, with exploration. The trainer then calls `observe` once.

        A run that starts from a user's rule also passes the rule's encoded actions, as `advice`, until the `observe` in
        which the step reaches `imitate_steps`. The agent need not play them. It only has to take this argument if its
        settings declare `from_rule`.
        """

    def observe(self, step: Step) -> None:
        """Learn from the rewards and next observations that the last actions led to."""

    def abandon(self, env: int) -> None:
        """Discard the pending steps of one environment's episode, which a resumed run could not restore."""

    def policy(self) -> Policy: ...

    def state(self) -> Tree:
        """Return a copy of everything that `load` needs to continue bit for bit. It is only called after `observe`."""

    def load(self, state: Tree) -> None: ...


def make_agent(name: str, settings: Settings, spaces: Spaces, seed: int, device: str = "cpu") -> Agent:
    """Build the agent of this name, with its own random generator seeded by `seed`."""
    # Imported on demand, so that a policy-gradient run does not wait for the other agents' Numba kernels to load.
    build: Callable[[Any, Context], Agent] = getattr(
        import_module(f"rlviz.agents.{name}.agent"), agent_spec(name).class_name
    )
    # PyTorch's constructors draw from the global generator, so restore it afterwards. The weights do not depend on it,
    # because each is drawn again from the run's own generator.
    with torch.random.fork_rng(devices=[]):
        return build(settings.resolved(spaces), Context(spaces, torch.device(device), np.random.default_rng(seed)))
