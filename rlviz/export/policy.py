"""An agent's greedy policy as an ONNX model: from what the environment gives to what it takes."""

import json
from math import prod

import numpy as np
import onnx

from rlviz.agents.base import Agent
from rlviz.agents.nec import NEC
from rlviz.envs import Spaces
from rlviz.envs.fields import Field, image_axes
from rlviz.export.graph import Graph, Value
from rlviz.export.modules import remember, through
from rlviz.export.recall import recall
from rlviz.nn.policy import PolicyNetwork

BATCH = "batch"


def policy_model(agent: Agent) -> onnx.ModelProto:
    g, spaces, network = Graph(), agent.context.spaces, agent.learner.network
    observations = _encoded(g, spaces) if len(spaces.fields) == 1 else _joined(g, spaces.fields)
    mask = g.input("mask", bool, [BATCH, spaces.actions]) if spaces.masked else None
    if isinstance(agent, NEC):
        _choose(g, spaces, recall(g, agent.memory, observations), mask)
    elif isinstance(network, PolicyNetwork):
        _play(g, spaces, network, observations, mask)
    else:
        _choose(g, spaces, through(g, observations, network), mask)
    model = g.model(type(agent).__name__)
    fields = [{"name": field.label, "shape": field.shape} for field in spaces.fields]
    about = {"step": agent.context.step, "fields": fields, "actions": spaces.action_names}
    onnx.helper.set_model_props(model, {name: json.dumps(value) for name, value in about.items()})
    return model


def _choose(g: Graph, spaces: Spaces, scores: Value, mask: Value | None) -> None:
    """Output the allowed action with the highest score. ArgMax gives a tie to the lowest."""
    if mask:
        scores = g.Where(mask, scores, g.CastLike(-np.inf, scores))
    actions = np.array([spaces.decode_action(index) for index in range(spaces.actions)])
    chosen = g.Gather(actions, g.ArgMax(scores, axis=1, keepdims=0))
    g.output("action", chosen, actions.dtype, [BATCH, *actions.shape[1:]])


def _play(g: Graph, spaces: Spaces, network: PolicyNetwork, observations: Value, mask: Value | None) -> None:
    hidden, state = through(g, observations, network.features, network.body), None
    state_shape = BATCH, network.blank(1).numel()
    if network.recurrent is not None:
        hidden, state = remember(g, network, hidden, g.input("state", np.float32, state_shape))
    logits = through(g, hidden, network.head)
    _choose(g, spaces, g.Pad(logits, [0, 1, 0, 0]) if network.sigmoid else logits, mask)
    if state:
        g.output("next_state", state, np.float32, state_shape)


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
    if field.pool == 1:
        return x
    for axis in image_axes(field.shape):
        side, after = field.shape[axis], prod(field.shape[axis + 1 :])
        members = np.arange(side) // field.pool == np.arange(field.pooled_shape[axis])[:, None]
        x = g.MatMul((members / members.sum(1, keepdims=True)).astype(np.float32), g.Reshape(x, [-1, side, after]))
    return g.Reshape(x, [-1, prod(field.pooled_shape)])
