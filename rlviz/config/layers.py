"""A network written as a list of layers, and the shapes that it gives."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import ErrorDetails

from rlviz.errors import RlvizError

Shape = tuple[int, ...]
Size = Annotated[int, Field(ge=1, le=65_536)]


class _Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Conv(_Spec):
    type: Literal["conv"] = "conv"
    filters: Size
    kernel: Size = 3
    stride: Size = 1
    padding: Annotated[int, Field(ge=0, le=64)] = 0


class Dense(_Spec):
    """A dense layer flattens what it is given."""

    type: Literal["dense", "noisy"] = "dense"
    units: Size


class Activation(_Spec):
    type: Literal["activation"] = "activation"
    name: Literal["relu", "tanh", "sigmoid", "elu", "selu", "leaky_relu", "none"] = "relu"


class Dropout(_Spec):
    type: Literal["dropout"] = "dropout"
    rate: Annotated[float, Field(ge=0, lt=1)] = 0.1


class Plain(_Spec):
    type: Literal["flatten", "batch_norm"]


Layer = Annotated[Conv | Dense | Activation | Dropout | Plain, Field(discriminator="type")]

NATURE_CNN = (Conv(filters=32, kernel=8, stride=4), Conv(filters=64, kernel=4, stride=2), Conv(filters=64))
NATURE_CNN_SMALLEST_SIDE = 36
MOST_PARAMETERS = 200_000_000
MOST_OUTPUTS = 2**24


def input_shape(shape: Shape, levels: Sequence[range | None]) -> Shape:
    """What the first layer is given for an observation of this shape, once its categories are one-hot."""
    return (sum(len(values) if values else 1 for values in levels),) if levels else shape


def default_layers(shape: Shape, hidden: Sequence[int], *, noisy: bool = False) -> list[Layer]:
    """Dense layers of the given widths, behind a small CNN for a grid or the Nature CNN for a picture."""
    convolutions: Sequence[Conv] = ()
    if len(shape) == 3 and min(shape[1:]) >= NATURE_CNN_SMALLEST_SIDE:
        convolutions = NATURE_CNN
    elif len(shape) == 3:
        convolutions = [Conv(filters=16, padding=1, stride=1 + max(shape[1:]) // 16)]
    dense = [Dense(type="noisy" if noisy else "dense", units=units) for units in hidden]
    weighted: list[Layer] = [*convolutions, *dense]
    return [layer for one in weighted for layer in (one, Activation())]


def output_shapes(layers: Sequence[Layer], shape: Shape) -> list[Shape]:
    """The shape after each layer, or an error that names the layer that does not fit."""
    return [output for output, _ in walk(layers, shape)]


def walk(layers: Sequence[Layer], shape: Shape) -> Iterator[tuple[Shape, int]]:
    """Each layer's output shape and parameter count, up to the first that does not fit. That one raises."""
    total = 0
    for number, layer in enumerate(layers, start=1):
        label, parameters = f"Layer {number} ({layer.type})", 0
        if isinstance(layer, Conv):
            parameters, shape = layer.filters * (shape[0] * layer.kernel**2 + 1), _convolved(layer, shape, label)
        elif isinstance(layer, Dense):
            parameters, shape = layer.units * (prod(shape) + 1) * (2 if layer.type == "noisy" else 1), (layer.units,)
        elif layer.type == "batch_norm":
            parameters = 2 * shape[0]
        elif layer.type == "flatten":
            shape = (prod(shape),)
        if (total := total + parameters) > MOST_PARAMETERS:
            raise RlvizError(f"{label} brings the parameters to {total:,}, and the limit is {MOST_PARAMETERS:,}.")
        if prod(shape) > MOST_OUTPUTS:
            raise RlvizError(f"{label} gives {prod(shape):,} numbers, and the limit is {MOST_OUTPUTS:,}.")
        yield shape, parameters


def describe_layer_error(error: ErrorDetails) -> str:
    """Pydantic's complaint about one entry of `layers`, as a sentence that names the layer."""
    _, index, *where = error["loc"]
    return f"Layer {int(index) + 1}{''.join(f', {part}' for part in where)}: {error['msg']}."


def _convolved(layer: Conv, shape: Shape, label: str) -> Shape:
    if len(shape) != 3:
        raise RlvizError(f"{label} needs an image, but its input is a vector of {prod(shape)} numbers.")
    height, width = ((side + 2 * layer.padding - layer.kernel) // layer.stride + 1 for side in shape[1:])
    if min(height, width) < 1:
        raise RlvizError(f"{label} has a kernel of {layer.kernel}, larger than its {shape[1]} × {shape[2]} input.")
    return layer.filters, height, width
