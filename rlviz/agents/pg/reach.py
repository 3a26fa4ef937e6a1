"""Gradient reach: how strongly the loss at each step of an episode pulls on the recurrent state at each step."""

from typing import NamedTuple

import torch
from torch import Tensor

from rlviz.agents.pg.config import Mode
from rlviz.agents.pg.recurrent import Recurrent


class Probed(NamedTuple):
    hidden: Tensor
    """What the heads read at each step, with training's values and training's gradients."""
    probes: list[Tensor]
    """Row t of the k-th is the state after step k, as the loss at step t meets it."""


def probe(layer: Recurrent, mode: Mode, window: int, inputs: Tensor) -> Probed:
    """Read one episode's inputs as training does, with every state in the graph.

    Training's fused layers hide the states between their steps. Here the episode is stepped once for each loss,
    all copies in one batch, so that a single backward pass keeps the losses' gradients apart.
    """
    steps = len(inputs)
    losses = torch.arange(steps, device=inputs.device)[:, None]
    state, probes = inputs.new_zeros(steps, layer.state_size), []
    for step, features in enumerate(inputs):
        if mode == "truncated" and step % window == 0:
            state = state.detach()
        if mode == "last_step":
            state = state * (step > losses - window + 1)
        # A state needs a gradient even when all that lies before it is frozen.
        state = layer.step(features.expand(steps, -1), state).requires_grad_()
        probes.append(state)
    return Probed(torch.stack([state[step, : layer.hidden_size] for step, state in enumerate(probes)]), probes)


def reach(losses: Tensor, probes: list[Tensor]) -> Tensor:
    """[t, k]: the norm of the gradient of the loss at step t with respect to the state after step k."""
    gradients = torch.autograd.grad(losses.sum(), probes, retain_graph=True)
    # Squares of faded gradients would vanish in single precision, and pass for gradients that were cut.
    return torch.stack(gradients, 1).double().norm(dim=-1)
