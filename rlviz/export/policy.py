"""An agent's greedy policy as an ONNX model: from what the environment gives to what it takes."""

import json

import numpy as np
import onnx

from rlviz.agents.base import Agent
from rlviz.agents.nec.agent import NEC
from rlviz.agents.pg.network import PolicyNetwork
from rlviz.envs import Spaces
from rlviz.export.graph import Graph, Value
from rlviz.export.inputs import BATCH, observation_inputs
from rlviz.export.modules import remember, through
from rlviz.export.recall import recall


def policy_model(agent: Agent) -> onnx.ModelProto:
    g, spaces, network = Graph(), agent.context.spaces, agent.learner.network
    observations, names = observation_inputs(g, spaces)
    mask = g.input("mask", bool, [BATCH, spaces.actions]) if spaces.masked else None
    if isinstance(agent, NEC):
        _choose(g, spaces, recall(g, agent.memory, observations), mask)
    elif isinstance(network, PolicyNetwork):
        _play(g, spaces, network, observations, mask)
    else:
        _choose(g, spaces, through(g, observations, network), mask)
    model = g.model(type(agent).__name__)
    fields = [
        {"name": field.label, "shape": field.shape, "path": field.path, "input": names[field]}
        for field in spaces.fields
    ]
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
    state_shape = BATCH, network.initial_state(1).numel()
    if network.recurrent is not None:
        hidden, state = remember(g, network, hidden, g.input("state", np.float32, state_shape))
    logits = through(g, hidden, network.head)
    _choose(g, spaces, g.Pad(logits, [0, 1, 0, 0]) if network.sigmoid else logits, mask)
    if state:
        g.output("next_state", state, np.float32, state_shape)
