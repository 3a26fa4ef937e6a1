"""A network's modules as plain functions. On a small one, PyTorch spends far longer dispatching than computing.

The functions follow every update, because updates and loads write in place. No hook sees them.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from rlviz.accel.arrays import Array, as_tensor
from rlviz.nn.features import LIMIT, Features

Forward = Callable[[Array], Array]


def viewed(module: nn.Module) -> Forward | None:
    """The module's forward pass through NumPy views of its tensors, or None for a module that only PyTorch runs."""
    if isinstance(module, nn.Sequential):
        steps = [step for layer in module if (step := viewed(layer))]
        return _chained(steps) if len(steps) == len(module) else None
    if isinstance(module, Features):
        return _features(module) if module.pixel_scale is None else None
    if type(module) is nn.Linear:
        return linear_view(module)
    if isinstance(module, nn.ReLU):
        zero = np.zeros((), np.float32)
        return lambda x: np.maximum(x, zero)
    return None


def unwrapped(module: nn.Module) -> Forward:
    """The module's forward pass with gradients, bit for bit. `Features` has none, and takes arrays."""
    if isinstance(module, nn.Sequential):
        return _chained([unwrapped(layer) for layer in module])
    if isinstance(module, Features):
        view = viewed(module) if module.mean.is_cpu else None
        return _chained([view, as_tensor] if view else [as_tensor, module])
    if type(module) is nn.Linear:
        weight, bias = module.weight, module.bias
        return lambda x: functional.linear(x, weight, bias)
    return torch.relu if isinstance(module, nn.ReLU) else module


def linear_view(layer: nn.Linear) -> Forward:
    weight = layer.weight.detach().numpy().T
    if layer.bias is None:
        return lambda x: x.dot(weight)
    bias = layer.bias.detach().numpy()[None]  # In two dimensions, so that a batch of one takes NumPy's quick loop.
    return lambda x: x.dot(weight) + bias


def _chained(steps: list[Forward]) -> Forward:
    def forward(x: Array) -> Array:
        for step in steps:
            x = step(x)
        return x

    return forward


def _features(features: Features) -> Forward:
    mean, scale, source, level = (t.numpy() for t in (features.mean, features.scale, features.source, features.level))
    mean, scale = mean[None], scale[None]
    numeric, standardize, has_categories = features.columns.numpy(), features.standardize, features.has_categories
    low, high = np.array(-LIMIT, np.float32), np.array(LIMIT, np.float32)

    def forward(x: np.ndarray) -> np.ndarray:
        numbers = x.take(numeric, axis=1) if has_categories else x
        if standardize:
            numbers = np.minimum(np.maximum((numbers - mean) * scale, low), high)
        return np.concatenate([numbers, x.take(source, axis=1) == level], axis=1) if has_categories else numbers

    return forward
