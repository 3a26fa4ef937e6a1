"""The network that gives each action's value."""

import numpy as np
from torch import Tensor

from rlviz.agents.dqn.config import DQNSettings
from rlviz.envs import Spaces
from rlviz.nn.features import Features
from rlviz.nn.layers import Body, linear
from rlviz.nn.network import Network


class QNetwork(Network):
    """With `dueling`, the head gives advantages, which are centred and added to the state's value."""

    def __init__(self, spaces: Spaces, settings: DQNSettings, rng: np.random.Generator) -> None:
        super().__init__()
        self.features = Features(spaces, standardize=settings.standardize)
        shape, noisy = self.features.shape, settings.noisy
        self.body = Body(settings.layers_for(shape), shape, rng)
        self.head = linear(self.body.width, spaces.actions, rng, noisy=noisy)
        self.value = linear(self.body.width, 1, rng, noisy=noisy) if settings.dueling else None
        (self.value or self.head).bias.detach().add_(settings.initial_q)

    def forward(self, observations: Tensor) -> Tensor:
        hidden = self.body(self.features(observations))
        scores = self.head(hidden)
        return scores if self.value is None else scores + (self.value(hidden) - scores.mean(-1, keepdim=True))
