"""An agent's greedy policy as an ONNX model: from what the environment gives to what it takes."""

import json
from math import prod

import numpy as np
import onnx

from rlviz.agents.base import Agent
from rlviz.envs import Spaces
from rlviz.envs.fields import Field, image_axes
from rlviz.export.graph import Graph, Value
from rlviz.export.modules import remember, through
from rlviz.export.recall import recall
from rlviz.nn.encoder import KeyNetwork
from rlviz.nn.policy import PolicyNetwork

BATCH = "batch"


def policy_model(agent: Agent) -> onnx.ModelProto:
    g, spaces, network = Graph(), agent.context.spaces, agent.learner.network
    observations = _encoded(g, spaces) if len(spaces.fields) == 1 else _joined(g, spaces.fields)
    mask = g.input("mask", bool, [BATCH, spaces.actions]) if spaces.masked else None
    state = None
    if isinstance(network, KeyNetwork):
        scores = recall(g, agent.memory, observations)  # type: ignore[attr-defined]
    elif isinstance(network, PolicyNetwork):
        scores, state = _logits(g, network, observations)
    else:
        scores = through(g, observations, network)
    if mask:
        scores = g.Where(mask, scores, g.CastLike(-np.inf, scores))
    actions = np.array([spaces.decode_action(index) for index in range(spaces.actions)])
    chosen = g.Gather(actions, g.ArgMax(scores, axis=1, keepdims=0))
    g.output("action", chosen, actions.dtype, [BATCH, *actions.shape[1:]])
    if state:
        g.output("next_state", state[0], np.float32, [BATCH, state[1]])
    model = g.model(type(agent).__name__)
    fields = [{"name": field.label, "shape": field.shape} for field in spaces.fields]
    about = {"step": agent.context.step, "fields": fields, "actions": spaces.action_names}
    onnx.helper.set_model_props(model, {name: json.dumps(value) for name, value in about.items()})
    return model


def _logits(g: Graph, network: PolicyNetwork, observations: Value) -> tuple[Value, tuple[Value, int] | None]:
    """The logits, and for a recurrent network the next state with its width."""
    hidden, state = through(g, observations, network.features, network.body), None
    if network.recurrent is not None:
        width = network.blank(1).numel()
        hidden, following = remember(g, network, hidden, g.input("state", np.float32, [BATCH, width]))
        state = following, width
    logits = through(g, hidden, network.head)
    return g.Pad(logits, [0, 1, 0, 0]) if network.sigmoid else logits, state


def _encoded(g: Graph, spaces: Spaces) -> Value:
    """`Spaces.encode` for an observation that is one array."""
    shape, discrete = spaces.fields[0].shape, any(spaces.levels)
    x = g.input("observation", np.int64 if discrete else spaces.dtype, [BATCH, *shape])
    if spaces.channels_last:
        *leading, height, width, channels = range(len(shape) + 1)
        x = g.Transpose(x, perm=[*leading, channels, height, width])
    return g.Reshape(g.cast(x, spaces.dtype), [-1, *spaces.shape])


def _joined(g: Graph, fields: tuple[Field, ...]) -> Value:
    """`Spaces.encode` for the arrays of a Tuple or a Dict, each flattened and laid end to end."""
    sizes = [prod(field.shape) for field in fields]
    x = g.input("observation", np.float32, [BATCH, sum(sizes)])
    if all(field.pool == 1 for field in fields):
        return x
    parts = g.several("Split", len(fields), x, sizes, axis=1)
    return g.Concat(*(_pooled(g, part, field) for part, field in zip(parts, fields, strict=True)), axis=1)


def _pooled(g: Graph, x: Value, field: Field) -> Value:
    """Summed in the order of `Field.read`, since exact recall needs the very same numbers."""
    if field.pool == 1:
        return x
    x = g.Reshape(x, [0, *field.shape])
    for axis in image_axes(field.shape):
        side, after = field.shape[axis], len(field.shape) - axis - 1
        starts = np.arange(0, side, field.pool)
        padded = g.Pad(x, [0, field.pool], "", [axis + 1])
        first, total, *rest = (g.Gather(padded, starts + offset, axis=axis + 1) for offset in range(field.pool))
        for part in [*rest, first]:
            total = g.Add(total, part)
        x = g.Div(total, np.diff(starts, append=side).astype(np.float32).reshape(-1, *[1] * after))
    return g.Flatten(x)
