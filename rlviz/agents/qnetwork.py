"""The Q-network, which maps an observation to a value for each action."""

import numpy as np
import torch
from torch import Tensor

from rlviz.core.config.value_settings import ValueSettings
from rlviz.envs import Spaces
from rlviz.envs.actions import Choices
from rlviz.nn.features import Features
from rlviz.nn.layers import Body, linear
from rlviz.nn.network import Network

UNIT = 5
KERNEL_WIDTH, OWN_PART = 0.5, 0.5
"""The deviation of the kernel that mixes bins, as a share of half the range, and what each bin adds to its peak."""


def value_unit(rewards: np.ndarray) -> float:
    """The scale that Q is divided by for learning: `UNIT` times the root mean square of the stored n-step rewards."""
    rewards = rewards.astype(np.float64)
    return float(np.float32(UNIT * np.sqrt(rewards @ rewards / len(rewards))))


def mixing_matrix(choices: Choices, *, centred: bool) -> np.ndarray:
    """The fixed matrix that turns the last layer's outputs into each head's scores.

    The bins of a real dimension mix with their neighbours, so that trying one teaches about those near it. Each also
    keeps a part of its own, which can learn a jump. With `centred`, each head's scores have a mean of zero.
    """
    matrix = np.zeros((choices.size, choices.size), np.float32)
    for start, count in zip(choices.starts, choices.heads, strict=True):
        block = np.eye(count)
        if not choices.is_whole:
            places = np.linspace(-1, 1, count)
            block = OWN_PART * block + np.exp(-np.square((places[:, None] - places) / KERNEL_WIDTH) / 2)
            block /= np.linalg.norm(block, axis=0)
        matrix[start : start + count, start : start + count] = block - centred * block.mean(1, keepdims=True)
    return matrix


class QNetwork(Network):
    """Feature scaling, a body of hidden layers, and a linear head that outputs Q for each action.

    Where each dimension of the action has a head of its own, the outputs are those of each head in turn.

    With `dueling`, the head outputs advantages, which are centred and added to a separate estimate of the state's
    value. The layers learn Q divided by `unit`. The output is multiplied by it, and so is on the scale of the rewards.
    """

    unit: Tensor
    mixing: Tensor | None

    def __init__(
        self,
        spaces: Spaces,
        settings: ValueSettings,
        rng: np.random.Generator,
        *,
        dueling: bool = True,
        noisy: bool = False,
        initial_q: float = 0.0,
    ) -> None:
        super().__init__()
        self.features = Features(spaces, settings)
        shape = self.features.shape
        self.body = Body(settings.layers_for(shape), shape, rng)
        self.head = linear(self.body.width, spaces.actions, rng, noisy=noisy)
        self.value = linear(self.body.width, 1, rng, noisy=noisy) if dueling else None
        mixing = torch.from_numpy(mixing_matrix(spaces.choices, centred=dueling)) if spaces.has_heads else None
        self.register_buffer("mixing", mixing, persistent=False)
        self.register_buffer("unit", torch.ones(()), persistent=settings.normalize_values)
        if settings.normalize_values:
            self._scale_heads(0)  # Zero is the only initial output that suits rewards of every size.
        (self.value or self.head).bias.detach().add_(initial_q)

    def forward(self, observations: Tensor) -> Tensor:
        return self.read(self.body(self.features(observations)))

    def read(self, hidden: Tensor) -> Tensor:
        """Compute Q from the last hidden layer's output, in which it is linear."""
        scores = self.head(hidden)
        if self.mixing is not None:
            scores = scores @ self.mixing
        if self.value is not None:
            value = self.value(hidden)  # The mixing matrix has centred the scores already.
            scores = scores + (value - scores.mean(-1, keepdim=True) if self.mixing is None else value)
        return scores * self.unit

    def set_unit(self, unit: float) -> None:
        """Change `unit`, and rescale the heads so that Q stays the same (PopArt, van Hasselt et al. 2016)."""
        self._scale_heads(self.unit / unit)
        self.unit.fill_(unit)

    @torch.no_grad()
    def _scale_heads(self, factor: float | Tensor) -> None:
        for head in filter(None, (self.head, self.value)):
            head.weight.mul_(factor)
            head.bias.mul_(factor)
