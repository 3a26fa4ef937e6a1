"""REINFORCE's arithmetic: returns, advantages, and the loss at each step."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlviz.agents.losses import select
from rlviz.agents.pg.config import PGSettings
from rlviz.agents.pg.network import log_probabilities
from rlviz.agents.pg.rollout import Batch, Samples


def lambda_returns(batch: Batch, values: np.ndarray, settings: PGSettings) -> np.ndarray:
    """Each decision's λ-return. Less the value, it is the advantage of GAE (Schulman et al. 2016).

    `values` has one for each decision and then one for each trajectory's successor.
    A learned value stands in for what follows a time limit or the batch's end. Without one, the sum stops there.
    """
    if settings.baseline != "value":
        values = np.zeros_like(values)
    gamma, gae_lambda = settings.gamma, settings.gae_lambda if settings.baseline == "value" else 1.0
    rewards, expected = batch.rewards.tolist(), values.tolist()
    tails = np.where(batch.terminated, 0.0, values[len(batch) :]).tolist()
    returns = np.empty(len(batch))
    for end, length, following in zip(np.cumsum(batch.lengths).tolist(), batch.lengths.tolist(), tails, strict=True):
        for step in reversed(range(end - length, end)):
            returns[step] = total = rewards[step] + gamma * following
            following = gae_lambda * total + (1 - gae_lambda) * expected[step]
    return returns


def advantages_of(returns: np.ndarray, values: np.ndarray, settings: PGSettings, spread: float) -> np.ndarray:
    """`spread` is that of the recent returns. In its units, one entropy bonus suits rewards of any size."""
    if settings.baseline != "value":
        return standardized(returns) if settings.baseline == "standardized" else returns
    advantages = (returns - values[: len(returns)]) / spread
    return standardized(advantages) if settings.normalize_advantages else advantages


def standardized(numbers: np.ndarray) -> np.ndarray:
    """Over the batch: a one-step episode standardised alone would always give 0."""
    return (numbers - numbers.mean()) / max(numbers.std(), 1e-7 * abs(numbers.mean()), 1e-30)


class Terms(NamedTuple):
    """The parts of the loss, with a number for each decision."""

    policy_loss: Tensor
    value_loss: Tensor
    entropy: Tensor

    def total(self, settings: PGSettings) -> Tensor:
        total = self.policy_loss - settings.entropy_bonus * self.entropy
        return total + settings.value_weight * self.value_loss if settings.baseline == "value" else total


def loss_terms(logits: Tensor, values: Tensor, samples: Samples, clip_range: float = 0) -> Terms:
    """The policy's term, the value's squared error, and the policy's entropy."""
    log_policy = log_probabilities(logits, samples.masks)
    log_chance = select(log_policy, samples.actions)
    if clip_range:
        played = select(log_probabilities(samples.played_logits, samples.masks), samples.actions)
        policy_loss = clipped_loss((log_chance - played).exp(), samples.advantages, clip_range)
    else:
        policy_loss = -samples.advantages * log_chance
    return Terms(policy_loss, (values[:, 0] - samples.value_targets).square(), entropy(log_policy))


def clipped_loss(ratios: Tensor, advantages: Tensor, clip_range: float) -> Tensor:
    """PPO's objective (Schulman et al. 2017, equation 7), negated. A ratio is π(a | s) now over that when played."""
    return -torch.minimum(ratios * advantages, ratios.clamp(1 - clip_range, 1 + clip_range) * advantages)


def imitation_terms(logits: Tensor, samples: Samples) -> tuple[Tensor, Tensor]:
    """The mean cross-entropy against the teacher's actions, and the share of decisions that agree with them."""
    log_policy = log_probabilities(logits, samples.masks)
    return -select(log_policy, samples.actions).mean(), (log_policy.argmax(-1) == samples.actions).float().mean()


def entropy(log_policy: Tensor) -> Tensor:
    return -(log_policy.exp() * log_policy).sum(-1)


def divergence(log_old: Tensor, log_new: Tensor) -> Tensor:
    """KL(old ‖ new) for each decision. Rounding alone could take it below 0."""
    return (log_old.exp() * (log_old - log_new)).sum(-1).clamp(min=0)
