"""The network that gives each action's value."""

import numpy as np
from torch import Tensor, nn

from rlviz.envs import Spaces
from rlviz.nn.features import Features
from rlviz.nn.inference import Network
from rlviz.nn.layers import Body, NoisyLinear, linear
from rlviz.nn.views import Forward, viewed
from rlviz.spec.dqn import DQNSettings
from rlviz.spec.layers import default_layers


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
        hidden, head = viewed(nn.Sequential(self.features, self.body)), viewed(self.head)
        value = None if self.value is None else viewed(self.value)
        if hidden is None or head is None:
            return None

        def forward(observations: np.ndarray) -> np.ndarray:
            x = hidden(observations)
            scores = head(x)
            return scores if value is None else scores + (value(x) - scores.sum(-1, keepdims=True) / scores.shape[-1])

        return forward
