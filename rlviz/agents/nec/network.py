"""NEC's networks, which turn an observation into a key."""

from math import prod

import numpy as np
import scipy  # It loads a subpackage on first use.
import torch
from torch import Tensor, nn

from rlviz.agents.nec.config import NECSettings
from rlviz.agents.qnetwork import QNetwork
from rlviz.core.config.layer_types import Shape
from rlviz.core.errors import RlvizError
from rlviz.envs import Spaces
from rlviz.nn.features import Features
from rlviz.nn.layers import Body, linear
from rlviz.nn.network import Network

FREQUENCIES = 17
"""How many of the lowest frequencies of the discrete cosine transform (DCT) are kept along each side of a picture."""
ENCODER_WEIGHT = 0.1
"""With a critic, the encoder's key is scaled by this and added to the critic's, whose typical size is 1."""


def orthogonal(inputs: int, outputs: int, rng: np.random.Generator) -> nn.Linear:
    basis = np.linalg.qr(rng.standard_normal((max(inputs, outputs), min(inputs, outputs))))[0]
    layer = nn.Linear(inputs, outputs, bias=False)
    layer.weight.detach().copy_(torch.from_numpy(basis if outputs >= inputs else basis.T))
    return layer


class Encoder(nn.Module):
    """The trainable encoder.

    With `linear_path`, the network's output starts at zero and is added to an orthogonal map of the features. So the
    first keys preserve the distances between observations.
    """

    def __init__(self, shape: Shape, settings: NECSettings, rng: np.random.Generator) -> None:
        super().__init__()
        self.key_size = settings.key_size_for(shape)
        self.body = Body(settings.layers_for(shape), shape, rng)
        self.head = linear(self.body.width, self.key_size, rng)
        self.linear = orthogonal(prod(shape), self.key_size, rng) if settings.linear_path else None
        if self.linear is not None:
            for parameter in self.head.parameters():
                nn.init.zeros_(parameter)

    def forward(self, features: Tensor) -> Tensor:
        keys = self.head(self.body(features))
        return keys if self.linear is None else keys + self.linear(features.flatten(1))


class PrincipalEncoder(nn.Module):
    """A PCA of a picture's lowest DCT frequencies. It is fitted on a sample, and never trained by gradient."""

    rows: Tensor
    columns: Tensor

    def __init__(self, shape: Shape, settings: NECSettings, rng: np.random.Generator) -> None:
        super().__init__()
        if len(shape) != 3:
            raise RlvizError("keys=principal needs a picture or a grid. Set keys=learned.")
        self.key_size = settings.key_size_for(shape)
        rows, columns = (scipy.fft.dct(np.eye(n, dtype=np.float32), norm="ortho")[:, :FREQUENCIES] for n in shape[1:])
        self.register_buffer("rows", torch.tensor(rows.T.copy()), persistent=False)
        self.register_buffer("columns", torch.tensor(columns), persistent=False)
        self.head = linear(shape[0] * rows.shape[1] * columns.shape[1], self.key_size, rng)

    def forward(self, features: Tensor) -> Tensor:
        return self.head(self.frequencies(features))

    def frequencies(self, features: Tensor) -> Tensor:
        return (self.rows @ (features @ self.columns)).flatten(1)

    def fit(self, frequencies: Tensor) -> None:
        """Fit the PCA. The keys' variances sum to 1.

        Each component is divided by the square root of its standard deviation, which is half of whitening. That lets
        a small sprite count beside a large change in the picture.
        """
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
        """Fit the statistics that standardise the features, and any PCA, on these observations alone."""
        self.features.fit(observations)
        if isinstance(encoder := self.encoder, PrincipalEncoder) and encoder.head.weight.requires_grad:
            parts = torch.from_numpy(observations).to(encoder.rows.device).split(64)
            encoder.fit(torch.cat([encoder.frequencies(self.features(part)) for part in parts]))


class FrozenCritic(Network):
    """The copy of the critic that the memory reads through. It gives a state's key and its value V.

    It changes only at a round of consolidation. The key is an orthogonal map of the critic's advantages (Q less its
    mean over actions), scaled to a typical size of 1, plus a little of the encoder's key.
    """

    scale: Tensor

    def __init__(self, spaces: Spaces, settings: NECSettings, key_size: int, rng: np.random.Generator) -> None:
        super().__init__()
        if spaces.masked or spaces.is_image:
            raise RlvizError("A critic needs a vector observation without an action mask. Set critic_from=0.")
        self.critic = QNetwork(
            spaces,
            settings.model_copy(update={"layers": [], "layer_norm": True, "hidden": settings.critic_hidden}),
            rng,
        )
        self.linear = orthogonal(spaces.actions, key_size, rng)
        self.register_buffer("scale", torch.ones(()))

    def forward(self, observations: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        q = self.critic(observations)
        return self.linear((q - q.mean(-1, keepdim=True)) * self.scale) + keys * ENCODER_WEIGHT, q.amax(-1)

    @torch.no_grad()
    def follow(self, critic: QNetwork, observations: np.ndarray) -> None:
        self.critic.load_state_dict(critic.state_dict())
        q = self.critic(torch.from_numpy(observations).to(self.scale.device))
        self.scale.fill_(1 / ((q - q.mean(-1, keepdim=True)).abs().median().item() or 1.0))
