"""What an estimate of a run's memory is made of. Each agent's settings add their own parts."""

from typing import NamedTuple

FLOAT = 4
ROW_BYTES = 150
"""What a transition, an entry or a stored observation takes in columns and indexes, besides its arrays."""
WEIGHT_BYTES = 8 * FLOAT
"""A weight, the same in a target network, two copies of its gradient, two moments, and a checkpoint's copies."""
CHECKPOINT_COPY = 2
GROWTH = 1.25
"""How far the store of observations grows past what is held, before it is tidied."""


class Part(NamedTuple):
    size: float
    remedy: str
    """The settings that make it smaller."""
    on_gpu: float = 0
    """What it takes there in a run on a GPU. The host still needs `size`, if only for a checkpoint."""


class Sizes(NamedTuple):
    """Of a task, and of the network's body on it."""

    actions: int
    observation_bytes: int
    frames: int
    distinct_observations: float
    inputs: int
    weights: int
    activations: int
    width: int
    """Of the body's output."""


def computed(size: float, remedy: str) -> Part:
    """A part that lies where the run computes."""
    return Part(size, remedy, on_gpu=size)


def batch_part(rows: int, activations: int, remedy: str) -> Part:
    # Each layer's output is kept for the backward pass, and gets a gradient.
    return computed(2 * FLOAT * rows * activations, remedy)


def observations_part(count: int, sizes: Sizes, remedy: str) -> Part:
    stored = GROWTH * min(count, sizes.distinct_observations) * (sizes.observation_bytes / sizes.frames + ROW_BYTES)
    return Part(CHECKPOINT_COPY * stored, remedy)
