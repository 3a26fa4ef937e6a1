"""Keys to search: environment states through an untrained encoder."""

from collections.abc import Callable
from itertools import cycle

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn


def states(env_id: str, count: int) -> Tensor:
    """Standardised observations of a random policy, in the order it saw them."""
    env, seen = gym.make(env_id), []
    env.reset(seed=0)
    for action in np.random.default_rng(0).integers(env.action_space.n, size=count):
        observation, _, terminated, truncated, _ = env.step(action)
        seen.append(observation)
        if terminated or truncated:
            env.reset()
    stacked = torch.from_numpy(np.stack(seen))
    return (stacked - stacked.mean(dim=0)) / stacked.std(dim=0)


@torch.no_grad()
def encode(observations: Tensor, key_size: int) -> Tensor:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(observations.shape[1], 64), nn.ReLU(), nn.Linear(64, key_size))(observations)


def on_each(work: Callable[[Tensor], object], queries: Tensor, batch: int) -> Callable[[], object]:
    """Each call takes other queries, so that no answer's keys are still in the cache."""
    batches = cycle(queries.split(batch))
    return lambda: work(next(batches))
