"""A network's forward pass where no gradient is needed, by the quickest way that its size and device allow."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import nn

from rlviz.accel.arrays import Array, as_array, as_tensor
from rlviz.accel.graphs import Graphed

SMALL = 2**18
"""Multiplications in one layer's product. Past this, NumPy's BLAS would start threads of its own."""
LARGEST_GRAPHED_BATCH = 256


class Network(nn.Module):
    """An agent's whole network. It is moved to its device before its first `infer`."""

    @cached_property
    def infer(self) -> Callable[..., Any]:
        """`forward` without gradients, from arrays to ones on the network's device."""
        device = next(self.parameters()).device
        return self._on_cpu() if device.type == "cpu" else self._on_gpu(device)

    def view(self) -> Callable[..., Any] | None:
        """`forward` through NumPy views of the weights, if its layers allow that."""
        return None

    def _on_cpu(self) -> Callable[..., Any]:
        small, largest = self.view() or self._plainly, SMALL // max(one.numel() for one in self.parameters())
        return lambda *inputs: (small if len(inputs[0]) <= largest else self._plainly)(*inputs)

    def _on_gpu(self, device: torch.device) -> Callable[..., Any]:
        modules, still, noisy = list(self.modules()), Graphed(self._plainly, device), Graphed(self._plainly, device)

        def infer(*inputs: Array) -> Any:
            graphed = noisy if any(module.training for module in modules) else still
            return (graphed if len(inputs[0]) <= LARGEST_GRAPHED_BATCH else graphed.once)(*inputs)

        return infer

    @torch.no_grad()
    def _plainly(self, *inputs: Array) -> Any:
        outputs = self(*map(as_tensor, inputs))
        return tuple(map(as_array, outputs)) if isinstance(outputs, tuple) else as_array(outputs)

    def __getstate__(self) -> dict[str, Any]:
        """A copy must not answer with the original's weights."""
        return {name: value for name, value in super().__getstate__().items() if name != "infer"}
