"""A network's forward pass where no gradient is needed, by the quickest way that its size and device allow."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from rlviz.nn.arrays import Array, as_array, as_tensor
from rlviz.nn.graphs import Graphed

SMALL = 2**18
"""Multiplications in one layer's product. Past this, NumPy's BLAS would start threads of its own."""
LARGEST_GRAPHED_BATCH = 256


def quickest(network: nn.Module, view: Callable[[], Callable[..., Any] | None]) -> Callable[..., Any]:
    """`network.forward` on arrays. `view` builds the same from NumPy views, or gives None if it cannot."""
    device, modules = next(network.parameters()).device, list(network.modules())

    @torch.no_grad()
    def plain(*inputs: Array) -> Any:
        outputs = network(*map(as_tensor, inputs))
        return tuple(map(as_array, outputs)) if isinstance(outputs, tuple) else as_array(outputs)

    if device.type == "cpu":
        small, largest = view() or plain, SMALL // max(parameter.numel() for parameter in network.parameters())
        return lambda *inputs: (small if len(inputs[0]) <= largest else plain)(*inputs)

    graphed = Graphed(plain, device)

    def on_gpu(*inputs: Array) -> Any:
        if len(inputs[0]) > LARGEST_GRAPHED_BATCH:
            return graphed.once(*inputs)
        return graphed(*inputs, key=any(module.training for module in modules))  # Noise comes and goes with that.

    return on_gpu
