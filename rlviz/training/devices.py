"""Where a run computes, and with how many threads."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import ThreadpoolController

from rlviz.config.layers import SMALLEST_PICTURE
from rlviz.envs import Spaces
from rlviz.errors import RlvizError

_POOLS = ThreadpoolController()


def choose_device(asked: str, spaces: Spaces) -> str:
    """`auto` takes a GPU for pictures only, since small networks run faster on the CPU. `any` takes one if it can."""
    if asked == "cuda":
        require_cuda()
    if asked in ("cpu", "cuda"):
        return asked
    pictures = spaces.is_image and min(spaces.shape[1:]) >= SMALLEST_PICTURE
    return "cuda" if (pictures or asked == "any") and torch.cuda.is_available() else "cpu"


def require_cuda() -> None:
    if not torch.cuda.is_available():
        cause = "PyTorch finds no CUDA GPU" if torch.version.cuda else "this build of PyTorch supports no CUDA GPU"
        raise RlvizError(f"The device 'cuda' is not available: {cause}. Use 'cpu' or 'auto'.")


@contextmanager
def limited_threads(count: int) -> Iterator[None]:
    """That many threads for PyTorch and one for NumPy, so that runs neither fight nor depend on the machine's size."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with _POOLS.limit(limits=1, user_api="blas"):
            yield
    finally:
        torch.set_num_threads(before)
