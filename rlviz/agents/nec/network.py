"""NEC's network: an observation in, a key out."""

from math import prod

import numpy as np
import torch
from torch import Tensor, nn

from rlviz.agents.nec.config import NECSettings
from rlviz.config.layers import Shape
from rlviz.envs import Spaces
from rlviz.nn.features import Features
from rlviz.nn.layers import Body, linear
from rlviz.nn.network import Network


class Encoder(nn.Module):
    """With `linear_path`, the body starts silent beside an orthogonal map, so keys start out keeping distances."""

    def __init__(self, shape: Shape, settings: NECSettings, rng: np.random.Generator) -> None:
        super().__init__()
        inputs = prod(shape)
        self.key_size = settings.key_size_for(inputs)
        self.body = Body(settings.layers_for(shape), shape, rng)
        self.head = linear(self.body.width, self.key_size, rng)
        self.linear = nn.Linear(inputs, self.key_size, bias=False) if settings.linear_path else None
        if self.linear is not None:
            basis = np.linalg.qr(rng.standard_normal((max(inputs, self.key_size), min(inputs, self.key_size))))[0]
            self.linear.weight.detach().copy_(torch.from_numpy(basis if self.key_size >= inputs else basis.T))
            for parameter in self.head.parameters():
                nn.init.zeros_(parameter)

    def forward(self, features: Tensor) -> Tensor:
        keys = self.head(self.body(features))
        return keys if self.linear is None else keys + self.linear(features.flatten(1))


class KeyNetwork(Network):
    def __init__(self, spaces: Spaces, settings: NECSettings, rng: np.random.Generator) -> None:
        super().__init__()
        self.features = Features(spaces, standardize=settings.standardize)
        self.encoder = Encoder(self.features.shape, settings, rng)

    def forward(self, observations: Tensor) -> Tensor:
        return self.encoder(self.features(observations))
