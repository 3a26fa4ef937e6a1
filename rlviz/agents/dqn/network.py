"""The network that gives each action's value."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor, nn

from rlviz.accel.arrays import Array
from rlviz.agents.dqn.config import DQNSettings
from rlviz.config.layers import default_layers
from rlviz.envs import Spaces
from rlviz.nn.features import Features
from rlviz.nn.inference import Network
from rlviz.nn.layers import Body, NoisyLinear, linear
from rlviz.nn.views import Forward, viewed


class QNetwork(Network):
    """With `dueling`, the head gives advantages, which are centred and added to the state's value."""

    def __init__(self, spaces: Spaces, settings: DQNSettings, rng: np.random.Generator) -> None:
        super().__init__()
        self.features = Features(spaces, standardize=settings.standardize)
        shape, noisy = self.features.shape, settings.noisy
        self.body = Body(settings.layers or default_layers(shape, settings.hidden, noisy=noisy), shape, rng)
        self.head = linear(self.body.width, spaces.actions, rng, noisy=noisy)
        self.value = linear(self.body.width, 1, rng, noisy=noisy) if settings.dueling else None
        (self.value or self.head).bias.detach().add_(settings.initial_q)
        self.noisy_layers = [module for module in self.modules() if isinstance(module, NoisyLinear)]

    def forward(self, observations: Tensor) -> Tensor:
        hidden = self.body(self.features(observations))
        scores = self.head(hidden)
        return scores if self.value is None else scores + (self.value(hidden) - scores.mean(-1, keepdim=True))

    def view(self) -> Forward | None:
        return self.assembled(viewed) if viewed(nn.Sequential(self.features, self.body, self.head)) else None

    def assembled(self, convert: Callable[[nn.Module], Any]) -> Forward:
        """`forward`, from the functions that `convert` makes of its modules."""
        hidden, head = convert(nn.Sequential(self.features, self.body)), convert(self.head)
        value = None if self.value is None else convert(self.value)

        def forward(observations: Array) -> Array:
            x = hidden(observations)
            scores = head(x)
            return scores if value is None else scores + (value(x) - scores.sum(-1, keepdims=True) / scores.shape[-1])

        return forward
