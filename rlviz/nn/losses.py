"""Stateless losses. They give a number for each sample, so that one error feeds the loss, a priority and a chart."""

import torch
from torch import Tensor
from torch.nn import functional


def q_targets(*, rewards: Tensor, discounts: Tensor, values: Tensor, scores: Tensor, masks: Tensor) -> Tensor:
    """Each reward plus the discounted value of the allowed next action that scores highest.

    Plain Q-learning scores actions by `values` themselves; double Q-learning asks a second network.
    """
    best = torch.where(masks, scores, -torch.inf).argmax(-1)
    return torch.addcmul(rewards, discounts, value_of(values, best))


def value_of(values: Tensor, actions: Tensor) -> Tensor:
    """From [batch, actions], each row's value of its own action."""
    return values.gather(-1, actions.unsqueeze(-1)).squeeze(-1)


def error_losses(predictions: Tensor, targets: Tensor, kind: str) -> Tensor:
    """The squared error, or Huber's: half of that up to an error of 1, and a straight line beyond."""
    loss = functional.huber_loss if kind == "huber" else functional.mse_loss
    return loss(predictions, targets, reduction="none")
