"""An ONNX graph, written one operator at a time.

PyTorch's exporters take seconds for each model and change from release to release. These networks are few and small
enough to be spelled out.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper
from torch import Tensor

from rlviz.errors import RlvizError

OPSET = 18
MOST_BYTES = 2_000_000_000
"""A protocol buffer ends at 2 GiB."""

Value = str
"""The name of a tensor in the graph."""
Operand = Value | Tensor | np.ndarray | float | Sequence[int]


class Graph:
    """`graph.Add(x, 1.0)` appends that operator and returns its result. Operands that are not values become constants.

    A float becomes float32, and whole numbers int64. A name that is taken gets underscores added.
    """

    def __init__(self) -> None:
        self._taken = {""}  # To ONNX, the empty name means an operand that is left out.
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def __getattr__(self, operator: str) -> Callable[..., Value]:
        return lambda *operands, **attributes: self.several(operator, 1, *operands, **attributes)[0]

    def several(self, operator: str, results: int, *operands: Operand, **attributes: Any) -> list[Value]:
        """Append an operator that has this many results."""
        names = [self._name(operator) for _ in range(results)]
        self._nodes.append(helper.make_node(operator, [self._value(one) for one in operands], names, **attributes))
        return names

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        return self.Cast(x, to=_element(dtype))

    def slice(self, x: Value, start: int, end: int, axis: int) -> Value:
        return self.Slice(x, [start], [end], [axis])

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int | str] | None) -> Value:
        name = self._free(name)
        self._inputs.append(helper.make_tensor_value_info(name, _element(dtype), shape))
        return name

    def output(self, name: str, x: Value, dtype: DTypeLike, shape: Sequence[int | str] | None) -> None:
        name = self._free(name)
        self._nodes.append(helper.make_node("Identity", [x], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, _element(dtype), shape))

    def row_by_row(self, work: Callable[..., Value], batches: dict[Value, DTypeLike], dtype: DTypeLike) -> Value:
        """`work(graph, *rows)` for each row of the batches in turn, so that its memory does not grow with them."""
        body = Graph()
        body._taken, body._constants = self._taken, self._constants
        rows = [body.input("row", given, None) for given in batches.values()]
        body.output("result", work(body, *rows), dtype, None)
        steps = helper.make_graph(body._nodes, self._name("body"), body._inputs, body._outputs)
        return self.Scan(*batches, body=steps, num_scan_inputs=len(batches))

    def model(self, name: str) -> onnx.ModelProto:
        check_size(sum(constant.ByteSize() for constant in self._constants))
        graph = helper.make_graph(self._nodes, name, self._inputs, self._outputs, self._constants)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="rlviz")

    def _value(self, operand: Operand) -> Value:
        if isinstance(operand, Value):
            return operand
        if isinstance(operand, Tensor):
            operand = operand.numpy(force=True)
        array = np.asarray(operand, np.float32 if isinstance(operand, float) else None)
        self._constants.append(numpy_helper.from_array(array, self._name("constant")))
        return self._constants[-1].name

    def _name(self, kind: str) -> Value:
        return self._free(f"{kind}_{len(self._taken)}")

    def _free(self, name: str) -> Value:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


def check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise RlvizError(
            f"The policy takes {size / 1e9:.1f} GB or more, and an ONNX file holds {MOST_BYTES / 1e9:g} GB. "
            "Export a run with a smaller network, memory_capacity or observation_budget."
        )


def _element(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
