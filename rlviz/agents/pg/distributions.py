"""The policy's distribution over actions: a softmax for each head of choices, or a Gaussian for real numbers.

Each reads the network's outputs, which are called its logits in both cases. The dimensions of an action are
independent, so their log-probabilities, entropies and divergences add up.
"""

import math
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from rlviz.agents.losses import by_head, mean_of_heads, select, sum_of_heads
from rlviz.envs.actions import Choices, Reals

FORBIDDEN = -1e9
"""The logit of a masked action. Its probability is exactly 0, and unlike −inf it does not make the entropy NaN."""
CLOSE = 0.1
"""In imitation, a real number agrees with the teacher's if it is within this share of half its range."""
ROUNDED = 0.3
"""Within this share of `CLOSE`, the imitation loss of a real number is about quadratic."""
SMOOTHING = 0.05
"""The share of a teacher's choice that is spread over all choices. A student that was certain would never explore."""


class Distribution(Protocol):
    """A *draw* is an action as the loss needs it. The methods on tensors return one number for each step."""

    def sample(self, logits: np.ndarray, masks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A draw for each row."""

    def actions_of(self, draws: np.ndarray) -> np.ndarray:
        """The encoded actions that these draws play."""

    def draws_of(self, actions: np.ndarray) -> np.ndarray:
        """The draws that stand for these encoded actions."""

    def scores(self, logits: Any) -> Any:
        """The scores from which the action space takes the greedy action."""

    def described(self, logits: np.ndarray, masks: np.ndarray) -> dict[str, np.ndarray]:
        """The distribution as named arrays, for the dashboard."""

    def log_chance_and_entropy(self, logits: Tensor, masks: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]: ...

    def log_chance(self, logits: Tensor, masks: Tensor, draws: Tensor) -> Tensor: ...

    def divergence(self, old: Tensor, new: Tensor, masks: Tensor) -> Tensor:
        """KL(old ‖ new), given the logits of both."""

    def agreement(self, logits: Tensor, masks: Tensor, draws: Tensor) -> Tensor:
        """The share of the dimensions in which the greedy action is the drawn one."""

    def imitation_loss(self, logits: Tensor, masks: Tensor, draws: Tensor) -> Tensor:
        """How far the policy is from a teacher that made these draws."""


class Categorical:
    """A draw is the encoded action itself."""

    def __init__(self, choices: Choices) -> None:
        self._choices = choices

    def sample(self, logits: np.ndarray, masks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        # The Gumbel-max trick: the argmax of the logits plus Gumbel noise is a sample from their softmax.
        return self._choices.best(logits + rng.gumbel(size=logits.shape), masks)

    def actions_of(self, draws: np.ndarray) -> np.ndarray:
        return draws

    def draws_of(self, actions: np.ndarray) -> np.ndarray:
        return actions.astype(np.int64)

    def scores(self, logits: Any) -> Any:
        return logits

    def described(self, logits: np.ndarray, masks: np.ndarray) -> dict[str, np.ndarray]:
        return {"probabilities": self._choices.softmax(logits, masks)}

    def log_chance_and_entropy(self, logits: Tensor, masks: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        log_policy = self._log_policy(logits, masks)
        return sum_of_heads(select(log_policy, draws)), sum_of_heads(-(log_policy.exp() * log_policy).sum(-1))

    def log_chance(self, logits: Tensor, masks: Tensor, draws: Tensor) -> Tensor:
        return sum_of_heads(select(self._log_policy(logits, masks), draws))

    def divergence(self, old: Tensor, new: Tensor, masks: Tensor) -> Tensor:
        log_old, log_new = self._log_policy(old, masks), self._log_policy(new, masks)
        return sum_of_heads((log_old.exp() * (log_old - log_new)).sum(-1))

    def agreement(self, logits: Tensor, masks: Tensor, draws: Tensor) -> Tensor:
        return mean_of_heads((self._log_policy(logits, masks).argmax(-1) == draws).float())

    def imitation_loss(self, logits: Tensor, masks: Tensor, draws: Tensor) -> Tensor:
        """Cross-entropy, with the labels smoothed over the allowed choices."""
        log_policy, allowed = self._log_policy(logits, masks), by_head(masks, self._choices.heads).float()
        uniform = (log_policy * allowed).sum(-1) / allowed.sum(-1)
        return -sum_of_heads((1 - SMOOTHING) * select(log_policy, draws) + SMOOTHING * uniform)

    def _log_policy(self, logits: Tensor, masks: Tensor) -> Tensor:
        heads = self._choices.heads
        return by_head(logits, heads).masked_fill(~by_head(masks, heads), FORBIDDEN).log_softmax(-1)


class Gaussian:
    """The logits are each dimension's mean and then its log standard deviation, on the scale where the bounds are ±1.

    A draw is on that scale too. Only the action that is played is clipped to the bounds.
    """

    def __init__(self, reals: Reals) -> None:
        self._reals = reals

    def sample(self, logits: np.ndarray, masks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        mean, log_deviation = logits[:, : self._reals.size], logits[:, self._reals.size :]
        return mean + np.exp(log_deviation) * rng.standard_normal(mean.shape, np.float32)

    def actions_of(self, draws: np.ndarray) -> np.ndarray:
        return self._reals.best(draws)

    def draws_of(self, actions: np.ndarray) -> np.ndarray:
        return self._reals.scaled(actions).astype(np.float32)

    def scores(self, logits: Any) -> Any:
        return logits[..., : self._reals.size]

    def described(self, logits: np.ndarray, masks: np.ndarray) -> dict[str, np.ndarray]:
        (centre, half), (mean, log_deviation) = self._reals.scale, np.split(logits, 2, -1)
        return {"mean": centre + half * mean, "deviation": half * np.exp(log_deviation)}

    def log_chance_and_entropy(self, logits: Tensor, masks: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        entropy = (logits.chunk(2, -1)[1] + math.log(2 * math.pi * math.e) / 2).sum(-1)
        return self.log_chance(logits, masks, draws), entropy

    def log_chance(self, logits: Tensor, masks: Tensor, draws: Tensor) -> Tensor:
        mean, log_deviation = logits.chunk(2, -1)
        distance = (draws - mean) / log_deviation.exp()
        return -(distance.square() / 2 + log_deviation + math.log(2 * math.pi) / 2).sum(-1)

    def divergence(self, old: Tensor, new: Tensor, masks: Tensor) -> Tensor:
        (old_mean, log_old), (new_mean, log_new) = old.chunk(2, -1), new.chunk(2, -1)
        spread = ((2 * log_old).exp() + (old_mean - new_mean).square()) / (2 * log_new).exp()
        return (log_new - log_old + (spread - 1) / 2).sum(-1)

    def agreement(self, logits: Tensor, masks: Tensor, draws: Tensor) -> Tensor:
        mean = logits.chunk(2, -1)[0]
        # A mean beyond a bound plays that bound.
        gap = torch.minimum((mean - draws).abs(), (mean.clamp(-1, 1) - draws).abs())
        return (gap < CLOSE).float().mean(-1)

    def imitation_loss(self, logits: Tensor, masks: Tensor, draws: Tensor) -> Tensor:
        """The mean's distance from the draw in units of `CLOSE`, as a pseudo-Huber loss.

        A squared error would blur a rule's thresholds. The standard deviation is left as it is, to explore with later.
        """
        gap = (logits.chunk(2, -1)[0] - draws) / CLOSE
        return ((gap.square() + ROUNDED**2).sqrt() - ROUNDED).sum(-1)


def distribution_of(actions: Choices | Reals) -> Distribution:
    return Categorical(actions) if isinstance(actions, Choices) else Gaussian(actions)
