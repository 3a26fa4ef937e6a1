"""NEC's network: an observation in, a key out."""

from math import prod

import numpy as np
import torch
from scipy.fft import dct
from torch import Tensor, nn

from rlviz.agents.nec.config import NECSettings
from rlviz.config.layers import Shape
from rlviz.envs import Spaces
from rlviz.errors import RlvizError
from rlviz.nn.features import Features
from rlviz.nn.layers import Body, linear
from rlviz.nn.network import Network

FREQUENCIES = 17
"""Along each side of a picture."""


class Encoder(nn.Module):
    """With `linear_path`, the body starts silent beside an orthogonal map, so keys start out keeping distances."""

    def __init__(self, shape: Shape, settings: NECSettings, rng: np.random.Generator) -> None:
        super().__init__()
        inputs = prod(shape)
        self.key_size = settings.key_size_for(shape)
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


class PrincipalEncoder(nn.Module):
    """The principal components of a picture's lowest cosine frequencies. It is fitted, and needs no gradient."""

    rows: Tensor
    columns: Tensor

    def __init__(self, shape: Shape, settings: NECSettings, rng: np.random.Generator) -> None:
        super().__init__()
        if len(shape) != 3:
            raise RlvizError("keys=principal needs a picture or a grid. Set keys=learned.")
        self.key_size = settings.key_size_for(shape)
        rows, columns = (dct(np.eye(side, dtype=np.float32), norm="ortho")[:, :FREQUENCIES] for side in shape[1:])
        self.register_buffer("rows", torch.tensor(rows.T.copy()), persistent=False)
        self.register_buffer("columns", torch.tensor(columns), persistent=False)
        self.head = linear(shape[0] * rows.shape[1] * columns.shape[1], self.key_size, rng)

    def forward(self, features: Tensor) -> Tensor:
        return self.head(self.frequencies(features))

    def frequencies(self, features: Tensor) -> Tensor:
        return (self.rows @ (features @ self.columns)).flatten(1)

    def fit(self, frequencies: Tensor) -> None:
        """Half whitened, so that a small sprite counts beside a large change. The keys' variances sum to 1."""
        mean = frequencies.mean(0)
        _, spreads, axes = torch.linalg.svd((frequencies - mean) / len(frequencies) ** 0.5, full_matrices=False)
        if spreads[0] > 0:
            spreads, axes = spreads[: self.key_size].clamp(min=spreads[0] / 1_000), axes[: self.key_size]
            self.head.weight.zero_()[: len(axes)] = axes / (spreads[:, None] * spreads.sum()).sqrt()
            self.head.bias.copy_(-self.head.weight @ mean)


class KeyNetwork(Network):
    def __init__(self, spaces: Spaces, settings: NECSettings, rng: np.random.Generator) -> None:
        super().__init__()
        self.features = Features(spaces, settings)
        kind = PrincipalEncoder if settings.keys == "principal" else Encoder
        self.encoder: Encoder | PrincipalEncoder = kind(self.features.shape, settings, rng)

    def forward(self, observations: Tensor) -> Tensor:
        return self.encoder(self.features(observations))

    @torch.no_grad()
    def fit(self, observations: np.ndarray) -> None:
        """Take the statistics, and any principal axes, from these observations alone."""
        self.features.fit(observations)
        if isinstance(encoder := self.encoder, PrincipalEncoder) and encoder.head.weight.requires_grad:
            parts = torch.from_numpy(observations).to(encoder.rows.device).split(64)
            encoder.fit(torch.cat([encoder.frequencies(self.features(part)) for part in parts]))
