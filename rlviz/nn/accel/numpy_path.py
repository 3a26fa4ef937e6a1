"""Translates a network's `forward` to NumPy. On a small network, PyTorch's overhead far exceeds the arithmetic.

The translation reads views of the weights, so it stays current after every update and load. It does not trigger forward
hooks.
"""

import operator
from collections.abc import Callable
from threading import Lock, get_ident
from typing import Any

import numpy as np
import torch
from torch import fx, nn
from torch.nn import functional

ZERO = np.zeros((), np.float32)
_tracing = Lock()


def _layer_norm(x: np.ndarray, shape: tuple[int, ...], weight: np.ndarray, bias: np.ndarray, eps: float) -> np.ndarray:
    rows = x.reshape(len(x), -1)
    centred = rows - _mean(rows, 1, keepdim=True)
    return (centred * (_mean(centred * centred, 1, keepdim=True) + eps) ** -0.5).reshape(x.shape) * weight + bias


def _mean(x: np.ndarray, dim: int, keepdim: Any) -> np.ndarray:
    return np.add.reduce(x, dim, keepdims=keepdim) / x.shape[dim]


TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    **{same: same for same in (operator.add, operator.sub, operator.mul, operator.matmul, operator.eq)},
    functional.linear: lambda x, weight, bias: x.dot(weight.T) if bias is None else x.dot(weight.T) + bias,
    functional.relu: lambda x, inplace: np.maximum(x, ZERO),
    functional.layer_norm: _layer_norm,
    torch.tanh: np.tanh,
    torch.cat: lambda parts, dim: np.concatenate(parts, dim),
    "amax": lambda x, dim: x.max(dim),
    "clamp": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "flatten": lambda x, start, end=-1: x.reshape(*x.shape[:start], -1, *x.shape[end:][1:]),
    "float": lambda x: x.astype(np.float32),
    "index_select": lambda x, dim, index: x.take(index, dim),
    "mean": _mean,
    "mul_": operator.imul,
    "sub_": operator.isub,
    "unflatten": lambda x, dim, sizes: x.reshape(*x.shape[:dim], *sizes, *x.shape[dim:][1:]),
    "to": lambda x, dtype, copy: x.astype(str(dtype).removeprefix("torch."), copy=copy),
}
"""The NumPy equivalent of each supported PyTorch function, and of each supported tensor method by its name."""


class _ThroughEveryModule(fx.Tracer):
    """An fx tracer that traces into every module, including PyTorch's own, and ignores other threads.

    Tracing patches `nn.Module` for the whole process, so calls from other threads reach this tracer too. They are
    passed through unchanged.
    """

    proxy_buffer_attributes = True

    def __init__(self) -> None:
        super().__init__()
        self._thread = get_ident()

    def call_module(self, module: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return forward(*args, **kwargs)

    def getattr(self, name: str, value: Any, cache: dict[str, Any]) -> Any:
        return super().getattr(name, value, cache) if get_ident() == self._thread else value


def translate(network: nn.Module) -> Callable[..., Any] | None:
    """Return the network's `forward`, in evaluation mode, as a NumPy function. None if it cannot be translated."""
    try:
        with _tracing:
            graph = _ThroughEveryModule().trace(network)
    except (fx.proxy.TraceError, RuntimeError, TypeError):  # Its control flow depends on its input.
        return None
    views = nn.Module()
    for node in graph.nodes:
        if node.op == "get_attr":
            setattr(views, node.name, operator.attrgetter(node.target)(network).detach().numpy())
            node.target = node.name
        elif node.op.startswith("call"):
            if node.target not in TRANSLATIONS:
                return None
            node.op, node.target = "call_function", TRANSLATIONS[node.target]
    return fx.GraphModule(views, graph).forward
