"""Layers that draw from the run's own generator, and the network that a list of specs describes."""

from collections import Counter, OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rlviz.accel.arrays import as_tensor
from rlviz.accel.graphs import fed
from rlviz.config import layers as spec

ACTIVATIONS: dict[str, type[nn.Module]] = {
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "elu": nn.ELU,
    "selu": nn.SELU,
    "leaky_relu": nn.LeakyReLU,
    "none": nn.Identity,
}


class NoisyLinear(nn.Linear):
    """A dense layer with factorised Gaussian noise, drawn afresh for each call in training mode."""

    def __init__(self, inputs: int, outputs: int, rng: np.random.Generator) -> None:
        super().__init__(inputs, outputs)
        self.rng = rng
        self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), 0.5 / inputs**0.5))
        self.bias_sigma = nn.Parameter(torch.full((outputs,), 0.5 / inputs**0.5))

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().forward(x)
        noise_in, noise_out = as_tensor(fed(self._noise, x.device)).split([self.in_features, self.out_features])
        weight = self.weight + self.weight_sigma * torch.outer(noise_out, noise_in)
        return functional.linear(x, weight, self.bias + self.bias_sigma * noise_out)

    def _noise(self) -> np.ndarray:
        noise = self.rng.standard_normal(self.in_features + self.out_features, dtype=np.float32)
        return np.sign(noise) * np.sqrt(np.abs(noise))


class Dropout(nn.Module):
    def __init__(self, rate: float, rng: np.random.Generator) -> None:
        super().__init__()
        self.rate, self.rng = rate, rng

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        shape = tuple(x.shape)
        kept = fed(lambda: self.rng.random(shape, dtype=np.float32) >= self.rate, x.device)
        return x * as_tensor(kept) / (1 - self.rate)


class BatchNorm(nn.BatchNorm1d):
    """For vectors and images alike. A batch of one has no variance, so it uses the running statistics."""

    def forward(self, x: Tensor) -> Tensor:
        training = self.training and len(x) > 1
        return functional.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, training)


class Body(nn.Sequential):
    """The layers of a spec list, named conv1, relu1, dense1 and so on, ending in a vector of `width`."""

    def __init__(self, layers: Sequence[spec.Layer], shape: spec.Shape, rng: np.random.Generator) -> None:
        shapes = [shape, *spec.output_shapes(layers, shape)]
        modules: list[tuple[str, nn.Module]] = []
        for layer, given in zip(layers, shapes, strict=False):
            if isinstance(layer, spec.Dense) and len(given) > 1:
                modules.append(("flatten", nn.Flatten()))
            modules.append(
                (layer.name if isinstance(layer, spec.Activation) else layer.type, _build(layer, given, rng))
            )
        if len(shapes[-1]) > 1:
            modules.append(("flatten", nn.Flatten()))
        seen: Counter[str] = Counter()
        named = OrderedDict()
        for kind, module in modules:
            seen[kind] += 1
            named[f"{kind}{seen[kind]}"] = module
        super().__init__(named)
        self.width = prod(shapes[-1])


def linear(inputs: int, outputs: int, rng: np.random.Generator, *, noisy: bool = False) -> nn.Linear:
    layer = NoisyLinear(inputs, outputs, rng) if noisy else nn.Linear(inputs, outputs)
    draw_uniform([layer.weight, layer.bias], inputs**-0.5, rng)
    return layer


@torch.no_grad()
def draw_uniform(parameters: Sequence[Tensor | None], bound: float, rng: np.random.Generator) -> None:
    """PyTorch's usual start for weights, drawn from the run's generator and so the same on every device."""
    for parameter in parameters:
        assert parameter is not None
        parameter.copy_(torch.from_numpy(rng.uniform(-bound, bound, tuple(parameter.shape))))


@contextmanager
def switched_on(modules: Sequence[nn.Module]) -> Iterator[None]:
    """Training mode for these modules alone. Networks rest in evaluation mode, so looking is always safe."""
    for module in modules:
        module.training = True
    try:
        yield
    finally:
        for module in modules:
            module.training = False


def _build(layer: spec.Layer, shape: spec.Shape, rng: np.random.Generator) -> nn.Module:
    match layer:
        case spec.Conv():
            conv = nn.Conv2d(shape[0], layer.filters, layer.kernel, layer.stride, layer.padding)
            draw_uniform([conv.weight, conv.bias], conv.weight[0].numel() ** -0.5, rng)
            return conv
        case spec.Dense():
            return linear(prod(shape), layer.units, rng, noisy=layer.type == "noisy")
        case spec.Activation():
            return ACTIVATIONS[layer.name]()
        case spec.Dropout():
            return Dropout(layer.rate, rng)
        case _:
            return BatchNorm(shape[0]) if layer.type == "batch_norm" else nn.Flatten()
