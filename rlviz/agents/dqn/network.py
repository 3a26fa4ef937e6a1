"""The network that gives each action's value."""

import numpy as np
import torch
from torch import Tensor

from rlviz.agents.dqn.config import DQNSettings
from rlviz.envs import Spaces
from rlviz.nn.features import Features
from rlviz.nn.layers import Body, linear
from rlviz.nn.network import Network


class QNetwork(Network):
    """With `dueling`, the head gives advantages, which are centred and added to the state's value.

    Its layers compute in a `unit` of reward, and it answers in the environment's own.
    """

    unit: Tensor

    def __init__(self, spaces: Spaces, settings: DQNSettings, rng: np.random.Generator) -> None:
        super().__init__()
        self.features = Features(spaces, settings)
        shape, noisy = self.features.shape, settings.noisy
        self.body = Body(settings.layers_for(shape), shape, rng)
        self.head = linear(self.body.width, spaces.actions, rng, noisy=noisy)
        self.value = linear(self.body.width, 1, rng, noisy=noisy) if settings.dueling else None
        self.register_buffer("unit", torch.ones(()), persistent=settings.normalize_values)
        if settings.normalize_values:
            self._scale_heads(0)  # No other start suits rewards of every size.
        (self.value or self.head).bias.detach().add_(settings.initial_q)

    def forward(self, observations: Tensor) -> Tensor:
        hidden = self.body(self.features(observations))
        scores = self.head(hidden)
        if self.value is not None:
            scores = scores + (self.value(hidden) - scores.mean(-1, keepdim=True))
        return scores * self.unit

    def set_unit(self, unit: float) -> None:
        """The answers stay as they are (PopArt, van Hasselt et al. 2016)."""
        self._scale_heads(self.unit / unit)
        self.unit.fill_(unit)

    @torch.no_grad()
    def _scale_heads(self, factor: float | Tensor) -> None:
        for head in filter(None, (self.head, self.value)):
            head.weight.mul_(factor)
            head.bias.mul_(factor)
