"""Refusing a run whose buffers would not fit in memory, before any of them is allocated."""

from math import inf, prod

import psutil
import torch

from rlviz.config.footprint import Part, Sizes
from rlviz.config.layers import input_shape, walk
from rlviz.config.settings import Settings
from rlviz.envs import Spaces
from rlviz.errors import RlvizError


def check_fits(settings: Settings, spaces: Spaces, device: str) -> None:
    parts = estimate(settings, spaces)
    _check(parts, psutil.virtual_memory().total, "this machine")
    if device == "cuda":
        _check([Part(part.on_gpu, part.remedy) for part in parts], torch.cuda.mem_get_info()[1], "the GPU")


def estimate(settings: Settings, spaces: Spaces) -> list[Part]:
    shape = input_shape(spaces.shape, spaces.levels)
    shapes, weights = zip((shape, 0), *walk(settings.layers_for(shape), shape), strict=True)
    counts = [len(levels) if levels else inf for levels in spaces.levels]
    sizes = Sizes(
        actions=spaces.actions,
        observation_bytes=spaces.nbytes,
        frames=spaces.frames,
        distinct_observations=prod(counts) if counts and inf not in counts else inf,
        inputs=prod(shape),
        weights=sum(weights),
        activations=sum(map(prod, shapes)),
        width=prod(shapes[-1]),
    )
    return settings.footprint(sizes)


def _check(parts: list[Part], available: int, where: str) -> None:
    needed = sum(part.size for part in parts)
    if needed > available:
        raise RlvizError(
            f"These settings need about {needed / 1e9:,.1f} GB of memory once the buffers are full, "
            f"and {where} has {available / 1e9:,.1f} GB. Lower {max(parts).remedy}."
        )
