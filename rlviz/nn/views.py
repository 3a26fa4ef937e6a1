"""A small dense network run through NumPy views of its tensors, where no gradient is needed.

At this size PyTorch spends far longer dispatching than computing. The views follow every update,
because updates and loads write in place.
"""

from collections.abc import Callable

import numpy as np
from torch import nn

from rlviz.nn.arrays import Array
from rlviz.nn.features import LIMIT, Features

Forward = Callable[[Array], Array]


def viewed(module: nn.Module) -> Forward | None:
    """The module's forward pass on arrays, or None for a module that only PyTorch runs."""
    if isinstance(module, nn.Sequential):
        return _chained([viewed(layer) for layer in module])
    if isinstance(module, Features):
        return _features(module) if module.pixel_scale is None else None
    if type(module) is nn.Linear:
        return linear_view(module)
    if isinstance(module, nn.ReLU):
        zero = np.zeros((), np.float32)
        return lambda x: np.maximum(x, zero)
    return None


def linear_view(layer: nn.Linear) -> Forward:
    weight = layer.weight.detach().numpy().T
    if layer.bias is None:
        return lambda x: x.dot(weight)
    bias = layer.bias.detach().numpy()[None]  # In two dimensions, so that a batch of one takes NumPy's quick loop.
    return lambda x: x.dot(weight) + bias


def _chained(parts: list[Forward | None]) -> Forward | None:
    steps = [part for part in parts if part is not None]

    def forward(x: np.ndarray) -> np.ndarray:
        for step in steps:
            x = step(x)
        return x

    return forward if len(steps) == len(parts) else None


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
