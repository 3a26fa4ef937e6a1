"""An estimate of the memory that a run takes once its buffers are full, made before any of it is allocated."""

from math import prod
from typing import NamedTuple

import psutil
import torch

from rlviz.agents.nec.config import NECSettings
from rlviz.agents.pg.config import PGSettings
from rlviz.config.layers import Conv, Dense, default_layers, input_shape, output_shapes
from rlviz.config.settings import Settings, ValueSettings
from rlviz.envs import Spaces
from rlviz.errors import RlvizError
from rlviz.memory.observations import GROWTH

FLOAT = 4
ROW_BYTES = 150
"""What a transition, an entry or a stored observation takes in columns and indexes, besides its arrays."""
WEIGHT_COPIES = 8
"""The weights, a target network, two copies of the gradient, two moments, the step and a checkpoint's copy."""
CHECKPOINT_COPY = 2
GATES = 4


class Part(NamedTuple):
    size: float
    remedy: str
    on_gpu: float = 0
    """What it takes there in a run on a GPU. The host still needs `size`, if only for a checkpoint."""


def check_fits(settings: Settings, spaces: Spaces, device: str) -> None:
    parts = estimate(settings, spaces)
    _check(parts, psutil.virtual_memory().total, "this machine")
    if device == "cuda":
        _check([Part(part.on_gpu, part.remedy) for part in parts], torch.cuda.mem_get_info()[1], "the GPU")


def _computed(size: float, remedy: str) -> Part:
    return Part(size, remedy, on_gpu=size)


def estimate(settings: Settings, spaces: Spaces) -> list[Part]:
    shape = input_shape(spaces.shape, spaces.levels)
    layers = settings.layers or default_layers(shape, settings.hidden)
    shapes = [shape, *output_shapes(layers, shape)]
    weights = sum(
        layer.filters * given[0] * layer.kernel**2 if isinstance(layer, Conv) else layer.units * prod(given)
        for layer, given in zip(layers, shapes, strict=False)
        if isinstance(layer, Conv | Dense)
    )
    activations, width, wide = sum(map(prod, shapes)), prod(shapes[-1]), "hidden or layers"
    if isinstance(settings, PGSettings):
        steps = settings.longest_batch(imitating=False) + settings.num_envs
        if settings.recurrent != "none":
            size, wide = settings.recurrent_size, "hidden, layers or recurrent_size"
            weights += GATES * size * (width + size)
            activations += (width + GATES * size) * (settings.window if settings.gradients == "last_step" else 1)
        batch = _computed(steps * (2 * FLOAT * activations + spaces.nbytes), "steps_per_update or window")
        return [_computed(WEIGHT_COPIES * FLOAT * (weights + width * spaces.actions), wide), batch]
    network = _computed(WEIGHT_COPIES * FLOAT * (weights + width * spaces.actions), wide)
    experience = _experience(settings, spaces, prod(shape), activations) if isinstance(settings, ValueSettings) else []
    return [network, *experience]


def _experience(settings: ValueSettings, spaces: Spaces, inputs: int, activations: int) -> list[Part]:
    """The replay, NEC's memory, the observations behind both, and a batch of them."""
    batch, observations, remedy = settings.batch_size, settings.replay_capacity, "replay_capacity"
    transitions = settings.replay_capacity * (ROW_BYTES + spaces.actions)
    parts = [Part(CHECKPOINT_COPY * transitions, remedy, on_gpu=transitions)]
    if isinstance(settings, NECSettings):
        entries = spaces.actions * settings.memory_capacity
        key_bytes = FLOAT * settings.key_size_for(inputs)
        # The second copy is a checkpoint's on the host, and the search's on a GPU.
        parts.append(_computed(2 * entries * key_bytes, "memory_capacity or key_size"))
        parts.append(Part(CHECKPOINT_COPY * entries * ROW_BYTES, "memory_capacity"))
        if settings.learn_from == "entries":
            batch *= settings.neighbours + 1
        if (kept := min(entries, settings.observations_for(spaces.nbytes))) > observations:
            observations, remedy = kept, "observation_budget"
    if spaces.levels and all(spaces.levels):
        observations = min(observations, prod(len(levels or ()) for levels in spaces.levels))
    stored = GROWTH * observations * (spaces.nbytes / spaces.frames + ROW_BYTES)
    parts.append(Part(CHECKPOINT_COPY * stored, remedy, on_gpu=(1 + GROWTH) * stored))  # Both copies, while it grows.
    # Each layer's output is kept for the backward pass, and gets a gradient.
    return [*parts, _computed(2 * FLOAT * batch * activations, "batch_size")]


def _check(parts: list[Part], available: int, where: str) -> None:
    needed = sum(part.size for part in parts)
    if needed > available:
        raise RlvizError(
            f"These settings need about {needed / 1e9:,.1f} GB of memory once the buffers are full, "
            f"and {where} has {available / 1e9:,.1f} GB. Lower {max(parts).remedy}."
        )
