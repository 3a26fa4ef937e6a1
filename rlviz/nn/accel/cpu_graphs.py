"""The CPU's counterpart of a CUDA graph: trace a function's operators once, and rerun them on fixed buffers.

The trace includes the backward pass. Replaying it skips autograd, the modules' Python, every view and most allocations,
which together take over half of a small update. The kernels are PyTorch's own, so the results are the same bit for bit.
"""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx

MOST_BYTES = 16 * 2**20
"""The limit on a graph's buffers. A function that needs more gains nothing from replay, and is run normally."""

aten = torch.ops.aten
WRITE_TO_OUT: dict[Any, Callable[..., Any]] = {
    **{getattr(aten, name).Tensor: getattr(torch, name) for name in ("add", "sub", "mul", "div")},
    **{getattr(aten, name).default: getattr(torch, name) for name in ("mm", "addmm", "gather", "clamp", "neg", "exp")},
    aten.mul.Scalar: torch.mul,
    aten.div.Scalar: torch.div,
    aten.sum.dim_IntList: torch.sum,
    aten.mean.dim: torch.mean,
    aten.amax.default: torch.amax,
    aten.argmax.default: torch.argmax,
    aten.where.self: torch.where,
    aten.relu.default: partial(torch.clamp_min, min=0),
    aten.threshold_backward.default: lambda *inputs, out: aten.threshold_backward.grad_input(*inputs, grad_input=out),
}
"""The most common operators, in forms that write straight to an `out` buffer and so avoid a copy."""


def cpu_replays(work: Callable[[], Any]) -> Iterator[Any]:
    """A generator that does `work` once for each `next`, and yields outputs that the following call may overwrite.

    The first call traces `work`, the second allocates the buffers, and later ones replay the trace on those buffers.
    """
    traced: list[Any] = []

    def keep_outputs() -> Any:
        traced.append(work())
        return traced[0]

    interpreter = fx.Interpreter(make_fx(keep_outputs)(), garbage_collect_values=False)
    yield traced.pop()
    with torch.no_grad():
        outputs = interpreter.run()
    yield outputs
    values = interpreter.env
    storages = [one.untyped_storage() for one in values.values() if isinstance(one, Tensor)]
    if sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values()) > MOST_BYTES:
        del interpreter, values, storages, outputs
        while True:
            yield work()
    steps = [step for node in values if node.op == "call_function" and (step := _bound(node, values))]
    while True:
        with torch.inference_mode():
            for step in steps:
                step()
        yield outputs


def _bound(node: fx.Node, values: dict[fx.Node, Any]) -> Callable[[], Any] | None:
    """Return a function that reruns one traced operator on its buffers, or None if it needs no rerun, like a view."""
    target: Any = node.target
    arguments: Any = fx.map_arg((node.args, node.kwargs), values.__getitem__)
    (args, kwargs), result = arguments, values[node]
    if target is operator.getitem or target.is_view or target is aten._unsafe_view.default:
        return None
    if target is aten.scalar_tensor.default:  # A constant, such as the number that `torch.where` is given.
        return None
    if target in WRITE_TO_OUT:
        return partial(WRITE_TO_OUT[target], *args, **kwargs, out=result)
    call = partial(target, *args, **kwargs)
    if target.overloadpacket.__name__.endswith("_") or "out" in kwargs:
        return call
    if isinstance(result, Tensor):
        return lambda: result.copy_(call())
    return lambda: [old.copy_(new) for old, new in zip(result, call(), strict=True) if old is not None]
