"""Where NEC's keys come from: an encoder that is trained on values or on a rule's actions, or a PCA of pictures."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rlviz.agents.nec.config import NECSettings
from rlviz.agents.nec.memory import EpisodicMemory
from rlviz.agents.nec.replay import Replay
from rlviz.nn.learner import Learner, replayed

FIRST_REFIT = 64
LAST_PCA_FIT = 8_192
"""The PCA is fitted again only up to this step, because re-encoding many pictures is slow."""
RULE_UPDATES, RULE_BATCH = 200, 192
"""The updates at each refit of keys that learn from a rule, and the steps in each."""
KEEP_DISTANCES = 0.3


class LearnedKeys:
    """The encoder is trained on NEC's loss. Its inputs are standardised, with statistics that are refitted often."""

    def __init__(self, memory: EpisodicMemory, network: nn.Module | None = None) -> None:
        """`network` is what the learner trains, if that is more than the memory's encoder."""
        self.memory, self.context = memory, memory.context
        self.learner = Learner(network or memory.network, memory.settings, self.context.device, self.context.meter)

    def configure(self, settings: NECSettings) -> None:
        self.learner.configure(settings)

    def train(self, learn: Callable[[], None]) -> None:
        learn()

    def refit_due(self) -> bool:
        """Refit at each consolidation.

        Before the first one, or without any, a run with `standardize` refits whenever its step count doubles, from
        `FIRST_REFIT` on.
        """
        every = self.memory.settings.consolidate_every
        if 0 < every <= self.context.step:
            return bool(self.context.due(every))
        return self._step_count_doubled() and self.memory.network.features.standardize

    def refit(self, observations: np.ndarray) -> None:
        if len(observations) and self.memory.network.features.standardize:
            self.memory.network.fit(observations)

    def _step_count_doubled(self) -> bool:
        step = self.context.step
        return step >= FIRST_REFIT and step.bit_length() > self.context.previous_step.bit_length()


class PrincipalKeys(LearnedKeys):
    """A picture's key is its principal components. Nothing is trained, so the learner only holds the network."""

    def train(self, learn: Callable[[], None]) -> None:
        pass

    def refit_due(self) -> bool:
        return self._step_count_doubled() and self.context.previous_step < LAST_PCA_FIT

    def refit(self, observations: np.ndarray) -> None:
        if len(observations):
            self.memory.network.fit(observations)


class Lessons(NamedTuple):
    observations: Tensor
    alike: Tensor
    """For each pair of steps, 1 if they took the same action and 0 if not."""


class RuleKeys(LearnedKeys):
    """States lie close together if the rule acts alike in them, so that a state's neighbours tell what the rule does.

    This is neighbourhood components analysis (Goldberger et al. 2004). The encoder learns only at a refit, which keeps
    the stored keys current, and it stays as it is once the run has left the rule.
    """

    def __init__(self, memory: EpisodicMemory, replay: Replay) -> None:
        super().__init__(memory)
        self._replay = replay

    def train(self, learn: Callable[[], None]) -> None:
        pass

    def refit_due(self) -> bool:
        until = self.memory.settings.imitate_steps
        return self.context.previous_step < until and (self.context.step >= until or super().refit_due())

    def refit(self, observations: np.ndarray) -> None:
        super().refit(observations)
        for _ in range(RULE_UPDATES if len(self._replay) > 1 else 0):
            steps = self._replay.take(self.context.rng.permutation(len(self._replay))[:RULE_BATCH])
            alike = (steps["action"][:, None] == steps["action"]).astype(np.float32)
            self.learner.minimize(self.loss, Lessons._make([self.memory.store[steps["observation"]], alike]))

    @replayed
    def loss(self, batch: Lessons) -> tuple[Tensor]:
        """−log of the chance that a step's neighbour, drawn by a softmax over the other steps, took the same action.

        A second term keeps the distances between steps with the same action as they are between their observations.
        Without it the keys would tell nothing but the rule's action, and values could not improve on that.
        """
        features = self.memory.network.features(batch.observations).flatten(1)
        distances = _squared_distances(self.memory.network.encoder(features))
        itself = torch.eye(features.shape[0], device=features.device)
        chance = ((-distances - 1e9 * itself).softmax(1) * batch.alike).sum(1)
        stretch = ((distances + 0.1) / (_squared_distances(features) + 0.1)).log()
        return (KEEP_DISTANCES * (stretch.square() * batch.alike).mean() - (chance + 0.01).log().mean(),)


def _squared_distances(points: Tensor) -> Tensor:
    squares = points.square().sum(1)
    return (squares[:, None] + squares - 2 * points @ points.T).clamp(min=0)
