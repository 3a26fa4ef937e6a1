"""The arithmetic of REINFORCE and PPO: returns, advantages, and the loss at each step."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlviz.agents.pg.config import PGSettings
from rlviz.agents.pg.distributions import Distribution
from rlviz.agents.pg.rollout import Batch, Samples


def lambda_returns(batch: Batch, values: np.ndarray, settings: PGSettings) -> np.ndarray:
    """Compute each step's λ-return. Subtracting the value from it gives the GAE advantage (Schulman et al. 2016).

    `values` has an entry for each step, followed by one for each trajectory's final observation. Where a time limit or
    the end of the batch cuts an episode, the return bootstraps from that value. Without a learned value, it is the
    plain discounted sum of the rewards up to the cut.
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
    """Compute each step's advantage from its return, as the `baseline` setting says.

    With a learned value, advantages are divided by `spread`, the standard deviation of recent returns, so that the same
    entropy bonus suits rewards of any size.
    """
    if settings.baseline != "value":
        return standardized(returns) if settings.baseline == "standardized" else returns
    advantages = (returns - values[: len(returns)]) / spread
    return standardized(advantages) if settings.normalize_advantages else advantages


def relative_to_repeats(returns: np.ndarray, lengths: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Subtract from each step's return the mean return of the episode's other repeats from the same step on.

    Repeats meet the same outside data, so its luck cancels (Mao et al. 2019), with none of a learned value's errors.
    `lengths` and `groups` have an entry for each episode. One that has already ended has a return of 0 from there on.
    """
    played = np.arange(lengths.max()) < lengths[:, None]
    table = np.zeros(played.shape)
    table[played] = returns
    for group in np.unique(groups):
        own = table[groups == group]
        table[groups == group] = own - (own.sum(0) - own) / (len(own) - 1)
    return table[played]


def standardized(numbers: np.ndarray) -> np.ndarray:
    """Scale to mean 0 and standard deviation 1 over the whole batch. Per episode, a single step would always give 0."""
    return (numbers - numbers.mean()) / max(numbers.std(), 1e-7 * abs(numbers.mean()), 1e-30)


class Terms(NamedTuple):
    """The terms of the loss, each with one number per step."""

    policy_loss: Tensor
    value_loss: Tensor
    entropy: Tensor

    def total(self, settings: PGSettings) -> Tensor:
        total = self.policy_loss - settings.entropy_bonus * self.entropy
        return total + settings.value_weight * self.value_loss if settings.baseline == "value" else total


def loss_terms(policy: Distribution, logits: Tensor, values: Tensor, samples: Samples, clip_range: float = 0) -> Terms:
    """Compute each step's policy loss (PPO's, or REINFORCE's if `clip_range` is 0), squared value error and entropy."""
    log_chance, entropy = policy.log_chance_and_entropy(logits, samples.masks, samples.actions)
    if clip_range:
        played = policy.log_chance(samples.played_logits, samples.masks, samples.actions)
        policy_loss = clipped_loss((log_chance - played).exp(), samples.advantages, clip_range)
    else:
        policy_loss = -samples.advantages * log_chance
    return Terms(policy_loss, (values[:, 0] - samples.value_targets).square(), entropy)


def clipped_loss(ratios: Tensor, advantages: Tensor, clip_range: float) -> Tensor:
    """The negative of PPO's clipped objective (Schulman et al. 2017, equation 7).

    A ratio is π(a | s) / π_old(a | s).
    """
    return -torch.minimum(ratios * advantages, ratios.clamp(1 - clip_range, 1 + clip_range) * advantages)


def imitation_terms(policy: Distribution, logits: Tensor, samples: Samples) -> tuple[Tensor, Tensor]:
    """The mean loss against the teacher's actions, and the share of decisions that agree with them."""
    given = logits, samples.masks, samples.actions
    return policy.imitation_loss(*given).mean(), policy.agreement(*given).mean()
