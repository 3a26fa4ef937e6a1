"""The backward pass, then clipping and the optimisers' rules on one flat vector that holds every gradient.

On networks this small, `torch.optim` spends more time in Python than in arithmetic. These rules give the
same numbers in a handful of calls.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from rlviz.accel.arrays import Array


def backward(outputs: Tensor, gradient: Tensor, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """The gradient for each input, given that for the outputs."""
    if not outputs.is_cpu:
        return torch.autograd.grad(outputs, inputs, gradient, materialize_grads=True)
    # Straight to autograd's engine. Where no graph hides them, the checks on the way are a fifth of a small update.
    found = torch.autograd.Variable._execution_engine.run_backward(
        (outputs,), (gradient,), False, False, inputs, allow_unreachable=True, accumulate_grad=False
    )
    return tuple(torch.zeros_like(one) if part is None else part for one, part in zip(inputs, found, strict=True))


def clip(flat: Tensor, parts: Sequence[Tensor], method: str, limit: float, norm: float | Tensor) -> bool | Tensor:
    """Clip `flat` in place, and say whether anything was cut. `parts` are views of it, and `norm` its norm."""
    if method == "none" or (isinstance(norm, float) and norm <= limit):
        return False
    if method == "global_norm":
        flat.mul_(limit / norm if isinstance(norm, float) else (limit / norm).clamp_(max=1))
        return norm > limit
    if method == "value":
        cut = flat.abs().max() > limit
        flat.clamp_(-limit, limit)
        return cut
    factors = (limit / torch.stack([part.norm() for part in parts])).clamp(max=1)
    for part, factor in zip(parts, factors, strict=True):
        part.mul_(factor)
    return factors.min() < 1


def adam_corrections(count: int) -> tuple[float, float]:
    """The ε and the factor of the `count`-th step, with the moments' start at zero corrected for."""
    correction = (1 - 0.999**count) ** 0.5
    return 1e-8 * correction, correction / (1 - 0.9**count)


def descent(rule: str, gradient: Tensor, moments: Sequence[Tensor], corrections: Array, out: Tensor) -> None:
    """Write the step for a learning rate of 1 to `out`, and move the two running moments."""
    mean, square = moments
    if rule == "sgd":
        out.copy_(gradient)
    elif rule == "rmsprop":
        square.mul_(0.99).addcmul_(gradient, gradient, value=0.01)
        torch.div(gradient, _root(square).add_(1e-8), out=out)
    else:
        mean.lerp_(gradient, 0.1)
        square.mul_(0.999).addcmul_(gradient, gradient, value=0.001)
        epsilon, factor = corrections
        torch.div(mean, _root(square).add_(epsilon), out=out).mul_(factor)


def _root(square: Tensor) -> Tensor:
    # Square roots of zeros and denormals take a slow path on many CPUs, and dead units leave plenty of both.
    return square.clamp(min=1e-30).sqrt_()
