"""Clipping and the optimisers' rules, on one flat vector that holds every gradient.

On networks this small, `torch.optim` spends more time in Python than in arithmetic. These rules give the
same numbers in a handful of calls.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


def clip(flat: Tensor, parts: Sequence[Tensor], method: str, limit: float, norm: float) -> bool:
    """Clip `flat` in place, and say whether anything was cut. `parts` are views of it, and `norm` its norm."""
    if method == "none" or norm <= limit:
        return False
    if method == "global_norm":
        flat.mul_(limit / norm)
        return True
    if method == "value":
        cut = bool(flat.abs().max() > limit)
        flat.clamp_(-limit, limit)
        return cut
    factors = (limit / torch.stack([part.norm() for part in parts])).clamp(max=1)
    for part, factor in zip(parts, factors, strict=True):
        part.mul_(factor)
    return bool(factors.min() < 1)


def descent(rule: str, gradient: Tensor, moments: Tensor, count: int, out: Tensor) -> None:
    """Write the `count`-th step for a learning rate of 1 to `out`, and move the two running moments."""
    mean, square = moments
    if rule == "sgd":
        out.copy_(gradient)
    elif rule == "rmsprop":
        square.mul_(0.99).addcmul_(gradient, gradient, value=0.01)
        torch.div(gradient, _root(square).add_(1e-8), out=out)
    else:
        mean.lerp_(gradient, 0.1)
        square.mul_(0.999).addcmul_(gradient, gradient, value=0.001)
        correction = (1 - 0.999**count) ** 0.5
        torch.div(mean, _root(square).add_(1e-8 * correction), out=out).mul_(correction / (1 - 0.9**count))


def _root(square: Tensor) -> Tensor:
    # Square roots of zeros and denormals take a slow path on many CPUs, and dead units leave plenty of both.
    return square.clamp(min=1e-30).sqrt_()
