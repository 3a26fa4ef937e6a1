"""What both searches need in order to rule keys out by a matrix product."""

import torch
from torch import Tensor

CHANGES_PER_KEY = 32  # before an index is built anew, since its boxes only grow and its centre stays behind
UNDERFLOW = 1e-36  # what float32 may lose outright, however small the terms


def products(left: Tensor, right: Tensor) -> Tensor:
    """Of each row of `left` with each row of `right`. Autocast, which would round far more, leaves `out=` alone."""
    return torch.matmul(left, right.mT, out=left.new_empty(*left.shape[:-1], right.shape[-2]))


def product_error(keys: Tensor) -> float:
    """A bound on the error of |q|² + |h|² − 2 q·h in float32, as a share of |q|² + |h|²."""
    backend = torch.backends.cuda if keys.is_cuda else torch.backends.mkldnn
    rounded_inputs = {"tf32": 2.0**-8, "bf16": 2.0**-5}.get(backend.matmul.fp32_precision, 0.0)
    return rounded_inputs + (keys.shape[-1] + 16) * 2.0**-23
