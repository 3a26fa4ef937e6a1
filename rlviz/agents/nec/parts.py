"""The three parts that rlviz adds to NEC's paper: their interfaces, and which of each a run gets.

A run with a critic takes its keys and its consolidation from that critic.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from rlviz.agents.nec.config import NECSettings
from rlviz.agents.nec.consolidation import consolidate
from rlviz.agents.nec.critic import CriticKeys, QCritic
from rlviz.agents.nec.keys import LearnedKeys, PrincipalKeys, RuleKeys
from rlviz.agents.nec.memory import EpisodicMemory, Experience
from rlviz.agents.nec.replay import Replay
from rlviz.agents.nstep import NStepReturn
from rlviz.core.tree import Tree
from rlviz.nn.learner import Learner


class KeySource(Protocol):
    """Keeps the network that turns observations into keys up to date."""

    learner: Learner

    def configure(self, settings: NECSettings) -> None:
        """Put changed live settings in force."""

    def train(self, learn: Callable[[], None]) -> None:
        """Make one update. `learn` is the paper's, which this may call, replace or skip."""

    def refit_due(self) -> bool: ...

    def refit(self, observations: np.ndarray) -> None:
        """Fit whatever is not trained by gradient on these observations. The stored keys must then be re-encoded."""


Consolidation = Callable[[EpisodicMemory], float]
"""One round of updating the stored values from their one-step outcomes. It returns their mean absolute change."""


class Critic(Protocol):
    """A learner beside the memory, which sees every step and may change the value that is written for it.

    These methods are those of a run without one.
    """

    def targets(
        self, steps: Sequence[Experience], returns: Sequence[NStepReturn], last_state: int, n_step: list[float]
    ) -> list[float]:
        """Take note of these steps, whose `returns` end in `last_state`, and give the values to write for them."""
        return n_step

    def forget(self, slots: np.ndarray) -> None:
        """Stop learning from the steps in these slots of NEC's replay."""
        return

    def held_handles(self) -> np.ndarray:
        """The handles of the stored observations that it still needs."""
        return np.empty(0, np.int64)

    def state(self) -> Tree:
        """What it adds to the agent's state."""
        return {}

    def load(self, state: Tree) -> None:
        """Take its part of the agent's state."""
        return


class NoCritic(Critic):
    pass


class Parts(NamedTuple):
    keys: KeySource
    consolidation: Consolidation
    critic: Critic


def choose_parts(memory: EpisodicMemory, replay: Replay) -> Parts:
    if memory.critic:
        critic = QCritic(memory, memory.critic)
        return Parts(CriticKeys(critic), critic.consolidate, critic)
    if memory.settings.keys == "rule":
        return Parts(RuleKeys(memory, replay), consolidate, NoCritic())
    keys = PrincipalKeys(memory) if memory.settings.keys == "principal" else LearnedKeys(memory)
    return Parts(keys, consolidate, NoCritic())
