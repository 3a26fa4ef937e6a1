"""Exports an agent's greedy policy as an ONNX model from the environment's observations to its actions."""

import json
import logging
import warnings
from collections.abc import Collection
from contextlib import ExitStack
from typing import Any

import numpy as np
import onnx
import onnx_ir
import torch
from onnx_ir.passes import common as passes
from torch import Tensor, nn

from rlviz.agents.base import Agent
from rlviz.agents.losses import by_head, greedy
from rlviz.agents.user_functions import UserFunction
from rlviz.api.export.inputs import encode, example_inputs, input_names, unused
from rlviz.core.errors import RlvizError
from rlviz.core.privacy import redacted
from rlviz.envs import Spaces
from rlviz.envs.actions import Choices, Reals
from rlviz.memory.user_rules import title_of

OPSET, IR_VERSION = 18, 8
"""The IR version is the one released with this opset, so that every runtime that knows the opset reads the file."""
MOST_BYTES = 2_000_000_000
"""The size limit for the policy's weights, since a protocol buffer cannot exceed 2 GiB."""
TRACED_BATCH = 2
"""The batch size for tracing. The exporter would take a batch of one for a fixed size."""


class Actor(nn.Module):
    """Wraps a policy's module so that it takes the environment's observations and returns the environment's actions."""

    def __init__(self, scorer: nn.Module, spaces: Spaces) -> None:
        super().__init__()
        self.scorer, self.spaces = scorer, spaces
        actions = spaces.action_space
        self.best = BestChoices(actions) if isinstance(actions, Choices) else BestReals(actions)

    def forward(self, inputs: list[Tensor], mask: Tensor | None = None, state: Tensor | None = None) -> list[Tensor]:
        observations = encode(self.spaces, inputs)
        scores, *next_state = [self.scorer(observations)] if state is None else self.scorer(observations, state)
        numbers, actions = self.best(scores, mask), self.spaces.action_space
        return [numbers.to(getattr(torch, actions.dtype)).reshape(-1, *actions.shape or ()), *next_state]


class BestChoices(nn.Module):
    """`Choices.best` and then `Choices.numbers`, in PyTorch."""

    def __init__(self, choices: Choices) -> None:
        super().__init__()
        self.heads, self.starts = choices.heads, torch.tensor(choices.starts)
        # For each score, the values that it stands for: a whole combination, or one dimension's.
        values = choices.numbers(np.arange(choices.size)) if choices.joint else np.concatenate(choices.values)
        self.values = torch.tensor(values)

    def forward(self, scores: Tensor, mask: Tensor | None) -> Tensor:
        # The padding of a small head is masked too.
        allowed = torch.ones_like(scores) if mask is None else mask.float()
        chosen = greedy(by_head(scores, self.heads), by_head(allowed, self.heads) > 0)
        return self.values.index_select(0, (chosen + self.starts).flatten())


class BestReals(nn.Module):
    """`Reals.best`, in PyTorch."""

    def __init__(self, reals: Reals) -> None:
        super().__init__()
        self.centre, self.radius, self.low, self.high = map(torch.tensor, (*reals.scale, *reals.bounds))
        self.is_whole = reals.is_whole

    def forward(self, scores: Tensor, mask: None) -> Tensor:
        numbers = (self.centre + self.radius * scores.double()).maximum(self.low).minimum(self.high)
        return numbers.round() if self.is_whole else numbers


def policy_model(agent: Agent, secrets: Collection[str] = ()) -> onnx.ModelProto:
    spaces, policy = agent.context.spaces, agent.policy()
    inputs = example_inputs(spaces, TRACED_BATCH)
    own = {"mask": torch.ones(TRACED_BATCH, spaces.actions, dtype=torch.bool)} if spaces.masked else {}
    if policy.state_size:
        own["state"] = torch.zeros(TRACED_BATCH, policy.state_size)
    actor = Actor(policy.module(), spaces).eval()
    if (size := sum(tensor.nbytes for tensor in actor.state_dict().values())) > MOST_BYTES:
        raise RlvizError(
            f"The policy takes {size / 1e9:.1f} GB, and an ONNX file holds {MOST_BYTES / 1e9:g} GB. "
            "Export a run with a smaller network, memory_capacity or observation_budget."
        )
    kernel = agent.context.rule(getattr(agent.settings, "kernel", ""))
    model = _traced_with(kernel, actor, inputs, own) if callable(kernel) else traced(actor, inputs, own)
    return labelled(model, spaces, agent.context.step, secrets)


def labelled(model: onnx_ir.Model, spaces: Spaces, step: int, secrets: Collection[str] = ()) -> onnx.ModelProto:
    """A traced policy, with the metadata that says what its inputs and its actions are."""
    names = input_names(spaces)
    model.producer_name, model.producer_version, model.ir_version = "rlviz", None, IR_VERSION
    fields = [{"name": one.label, "shape": one.shape, "path": one.path, "input": names[one]} for one in spaces.fields]
    about = {"step": step, "fields": fields, "actions": spaces.action_names}
    about |= {"dimensions": spaces.action_space.names} if spaces.action_space.has_dimensions else {}
    model.metadata_props.update({name: json.dumps(value) for name, value in redacted(about, secrets).items()})
    return onnx_ir.to_proto(model)


def _traced_with(kernel: UserFunction, *arguments: Any) -> onnx_ir.Model:
    """Trace a policy that calls a user's kernel, and check that ONNX Runtime has every operation that it uses."""
    from onnxruntime import InferenceSession

    try:
        model = traced(*arguments)
        InferenceSession(onnx_ir.to_proto(model).SerializeToString())
    except Exception as error:
        raise RlvizError(
            f"{title_of('kernel', kernel)} cannot be written as ONNX. For that it must use only PyTorch operations "
            "that ONNX Runtime has for 64-bit numbers, with no NumPy, no .item() and no `if` on the distances."
        ) from error
    return model


def traced(actor: nn.Module, inputs: dict[str, Tensor], own: dict[str, Tensor]) -> onnx_ir.Model:
    """Trace a module that has the `forward` of `Actor`. `own` holds an example of any `mask` and `state`."""
    batch = {0: torch.export.Dim("batch")}
    with warnings.catch_warnings(action="ignore"), ExitStack() as loggers:
        # What PyTorch says while it exports is about its own insides.
        for logger in map(logging.getLogger, ("torch.onnx", "torch.export")):
            loggers.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        program = torch.onnx.export(
            actor,
            kwargs={"inputs": list(inputs.values()), **own},
            dynamic_shapes={"inputs": [batch] * len(inputs), **dict.fromkeys(own, batch)},
            input_names=[*inputs, *(unused(name, inputs) for name in own)],
            output_names=[unused(name, inputs) for name in ("action", "next_state")],
            opset_version=OPSET,
            optimize=False,  # The optimizer takes a constant under 1e-8 for zero, and drops it from a sum.
            verbose=False,
        )
    assert program is not None
    # Where a `forward` takes `len(x)` for `x.shape[0]`, the exporter settles for the traced batch without a word.
    assert "batch" in str(program.model.graph.inputs[0].shape), "The network fixes the size of the batch."
    # Inner values give way to the names of the inputs, and the nodes lose their stack traces and paths.
    tidy = passes.InlinePass, passes.RemoveUnusedNodesPass, passes.NameFixPass, passes.ClearMetadataAndDocStringPass
    return onnx_ir.passes.Sequential(*(one() for one in tidy))(program.model).model
