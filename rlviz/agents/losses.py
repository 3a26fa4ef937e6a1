"""Stateless pieces of the agents' losses: tensors in, a number for each row out."""

import torch
from torch import Tensor
from torch.nn import functional


def select(values: Tensor, actions: Tensor) -> Tensor:
    """Each row's value for its action."""
    return values.gather(1, actions[:, None])[:, 0]


def greedy(scores: Tensor, masks: Tensor) -> Tensor:
    """Each row's allowed action with the highest score."""
    return torch.where(masks, scores, -torch.inf).argmax(1)


def action_gap(q: Tensor, actions: Tensor, masks: Tensor) -> Tensor:
    """How far each row's action lies below its best allowed one."""
    return (torch.where(masks, q, -torch.inf).amax(1) - select(q, actions)).clamp(min=0)


def td_loss(q: Tensor, targets: Tensor, kind: str) -> Tensor:
    """Huber's loss, which is ½δ² until its slope reaches ±1 as in Mnih et al. 2015; or δ²."""
    return (functional.huber_loss if kind == "huber" else functional.mse_loss)(q, targets, reduction="none")
