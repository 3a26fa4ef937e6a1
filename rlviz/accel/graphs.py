"""CUDA graphs: a function's kernels are recorded once, and then launched together with none of its Python.

Launching is most of what a small network costs on a GPU. A function that is to be recorded must not wait for the
device, and all that differs between its calls must be an argument, a tensor that changes in place, or `fed`.
"""

import gc
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlviz.accel.arrays import Array, as_tensor, placed

MOST_GRAPHS = 16
"""For one function. Each holds its own scratch memory, so calls of further shapes run plainly."""

_running: ContextVar["_Graph | None"] = ContextVar("running", default=None)


class Graphed:
    """Calls `work` with its arrays on the device. On a GPU, the third of calls that are alike becomes a replay.

    Calls are alike if their arrays' shapes and their other arguments are equal. `layout` stands for tensors that
    `work` reads and that may move: when it changes, all graphs are dropped.
    """

    def __init__(self, work: Callable[..., Any], device: torch.device) -> None:
        self._work, self._device, self._plain = work, device, device.type == "cpu"
        self._layout: Hashable = None
        self._seen: set[Hashable] = set()
        self._graphs: dict[Hashable, _Graph] = {}

    def __call__(self, *arguments: Any, layout: Hashable = None) -> Any:
        if self._plain or _running.get():
            return self._work(*arguments)
        if layout != self._layout:
            self._layout = layout
            self.forget()
        likeness = tuple(tuple(one.shape) if _is_array(one) else one for one in arguments)
        if graph := self._graphs.get(likeness):
            return graph.replay(arguments)
        if likeness in self._seen and len(self._graphs) < MOST_GRAPHS:
            graph = self._graphs[likeness] = _Graph(self._work, self._device, arguments)
            return graph.call()
        self._seen.add(likeness)
        return self.once(*arguments)

    def once(self, *arguments: Any) -> Any:
        """A call that is too large or too rare to be worth a graph's memory."""
        return self._work(*(placed(one, self._device) if _is_array(one) else one for one in arguments))

    def forget(self) -> None:
        """Record anew, since something that `work` reads from Python has changed, such as a setting."""
        self._graphs.clear()

    def __reduce__(self) -> tuple[type, tuple]:
        """A copy has other tensors, so it needs graphs of its own."""
        return Graphed, (self._work, self._device)


def fed(make: Callable[[], np.ndarray], device: torch.device) -> Array:
    """What `make` gives, on the device. Inside a graph, it is called again before each replay."""
    graph = _running.get()
    return graph.feed(make) if graph else placed(make(), device)


def capture(work: Callable[[], Any], device: torch.device) -> tuple[Callable[[], None], Any]:
    """Record `work` without running it. Returns its replay, and the outputs that each replay overwrites."""
    graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
    gc.disable()  # Freeing an older graph in the middle would spoil this one.
    # Graphs would share the cuBLAS workspace of the first, which is freed with it. This gives each its own.
    torch._C._cuda_clearCublasWorkspaces()
    try:
        with torch.cuda.device(device), torch.cuda.graph(graph, None, _stream(device), "thread_local"):
            return graph.replay, work()
    finally:
        torch._C._cuda_clearCublasWorkspaces()
        if collecting:
            gc.enable()


@cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


class _Graph:
    """One plain `call` comes first. It makes the inputs outside the graph's memory, which a replay writes all over."""

    def __init__(self, work: Callable[..., Any], device: torch.device, arguments: tuple) -> None:
        self._work, self._device = work, device
        self._inputs = [self._input(one) if _is_array(one) else one for one in arguments]
        self._feeds: list[tuple[Tensor, Callable[[], np.ndarray]]] = []
        self._recording: Iterator[tuple[Tensor, Any]] | None = None
        self._replay: Callable[[], None] | None = None

    def replay(self, arguments: tuple) -> Any:
        if self._replay is None:
            self._recording = iter(self._feeds)
            self._replay, self._outputs = capture(self.call, self._device)
        arrays = [pair for pair in zip(self._inputs, arguments, strict=True) if _is_array(pair[1])]
        for tensor, array in arrays + [(tensor, make()) for tensor, make in self._feeds]:
            tensor.copy_(as_tensor(array), non_blocking=True)
        self._replay()
        return _copied(self._outputs)

    def feed(self, make: Callable[[], np.ndarray]) -> Tensor:
        if self._recording:
            return next(self._recording)[0]
        self._feeds.append((self._input(make()), make))
        return self._feeds[-1][0]

    def call(self) -> Any:
        token = _running.set(self)
        try:
            return self._work(*self._inputs)
        finally:
            _running.reset(token)

    @torch.inference_mode(False)  # An input that is first made in that mode is overwritten outside it.
    def _input(self, array: Any) -> Tensor:
        return as_tensor(array).detach().to(self._device, non_blocking=True, copy=True)


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | Tensor)


def _copied(outputs: Any) -> Any:
    """The next replay overwrites the graph's own."""
    return tuple(map(_copied, outputs)) if isinstance(outputs, tuple) else None if outputs is None else outputs.clone()
