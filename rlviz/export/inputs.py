"""The inputs that take an observation, and `Spaces.encode` as ONNX operators."""

import re
from itertools import accumulate
from math import prod

import numpy as np

from rlviz.envs import Spaces
from rlviz.envs.fields import Field, image_axes
from rlviz.export.graph import Graph, Value

BATCH = "batch"


def observation_inputs(g: Graph, spaces: Spaces) -> tuple[Value, dict[Field, str]]:
    """The encoded observations, and the input that each field comes from. Call it first, while all names are free."""
    fields, tuples = spaces.fields, dict(spaces.tuples)
    has_keys = any(field.path[:depth] not in tuples for field in fields for depth in range(len(field.path)))
    if has_keys or len(fields) == 1:
        names = _input_for_each(g, spaces, has_keys)
        parts = [g.cast(names[field], spaces.dtype) for field in fields]
    else:  # Tuples alone, whose parts have an order and no names.
        sizes = [prod(field.shape) for field in fields]
        joined = g.input("observation", np.float32, [BATCH, sum(sizes)])
        names, parts = dict.fromkeys(fields, joined), g.several("Split", len(fields), joined, sizes, axis=1)
    if not spaces.is_image:
        return g.Concat(*(_flat(g, part, field) for part, field in zip(parts, fields, strict=True)), axis=1), names
    [image] = parts
    if spaces.channels_last:
        *leading, height, width, channels = range(len(fields[0].shape) + 1)
        image = g.Transpose(image, perm=[*leading, channels, height, width])
    return g.Reshape(image, [-1, *spaces.shape]), names


def _input_for_each(g: Graph, spaces: Spaces, has_keys: bool) -> dict[Field, Value]:
    ends = dict(zip(spaces.fields, accumulate(prod(field.pooled_shape) for field in spaces.fields), strict=True))
    inputs = {}
    # Where two would have one name, as the key "a.b" and the key "b" inside "a", the plainer keeps it.
    for field in sorted(spaces.fields, key=lambda field: not field.label or (_name(field),) != field.path):
        discrete = not spaces.is_image and spaces.levels[ends[field] - 1] is not None
        name = _name(field) if has_keys else "observation"
        inputs[field] = g.input(name, np.int64 if discrete else spaces.dtype, [BATCH, *field.shape])
    return inputs


def _name(field: Field) -> str:
    """Runtimes hold a name as UTF-8 that ends at the first NUL."""
    return re.sub("[\0\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], field.label)


def _flat(g: Graph, x: Value, field: Field) -> Value:
    for axis in image_axes(field.shape) if field.pool > 1 else ():
        side, after = field.shape[axis], prod(field.shape[axis + 1 :])
        members = np.arange(side) // field.pool == np.arange(field.pooled_shape[axis])[:, None]
        x = g.MatMul((members / members.sum(1, keepdims=True)).astype(np.float32), g.Reshape(x, [-1, side, after]))
    return g.Reshape(x, [-1, prod(field.pooled_shape)])
