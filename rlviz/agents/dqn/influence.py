"""An estimate of how hard each transition in the replay pulls for a decision.

Q is linear in the last hidden layer h. If that layer were fitted again by ridge regression, transition i would move
Q(s, aᵢ) by δᵢ × h(s)ᵀ(HᵀH + λI)⁻¹h(sᵢ), over the rows H that share its action. δᵢ is its TD error over its own step
alone, so that a reward is laid at the door of the step that earned it, and not of each n-step sum that it is part of.
"""

from collections.abc import Iterator
from math import prod

import numpy as np
import torch
from torch import Tensor

from rlviz.agents.dqn.agent import DQN

BATCH_NUMBERS, LARGEST_BATCH = 2**21, 2_048
WIDEST = 1_024
"""A wider last layer is projected at random to this width."""


@torch.no_grad()
def influences(agent: DQN, observation: np.ndarray, action: int, rival: int) -> np.ndarray:
    """By slot, in units of Q. Positive favours the action over its rival, and rows of any other action have none."""
    rows, found = agent.replay.rows, np.zeros(len(agent.replay))
    slots = np.flatnonzero(~rows["forgotten"] & np.isin(rows["action"], [action, rival]))
    if not len(slots):
        return found
    rewards, discounts, successors, masks = agent.replay.single_steps(slots, agent.settings.gamma)
    handles, places = np.unique([rows["observation"][slots], successors], return_inverse=True)
    before, after = places.reshape(2, -1)
    hidden, values = (torch.cat(parts) for parts in zip(*_read(agent, handles), strict=True))
    q, taken, asked = values.numpy(force=True), rows["action"][slots], _hidden(agent, observation[None])[0][0]
    own = q[before, taken]
    # A run of format 1 kept no masks, so the action taken is always let in.
    gaps = np.maximum(np.where(rows["mask"][slots], q[before], -np.inf).max(1) - own, 0)
    targets = rewards + discounts * np.where(masks, q[after], -np.inf).max(1)
    errors = targets - agent.settings.advantage_learning * gaps - own
    for one, sign in (action, 1), (rival, -1):
        if (among := taken == one).any():
            found[slots[among]] = sign * errors[among] * _weights(hidden[before[among]], asked)
    return found


def _weights(hidden: Tensor, asked: Tensor) -> np.ndarray:
    """What each row's target counts for in the answer. λ is the mean of HᵀH's diagonal."""
    gram = (hidden.T @ hidden).double()
    gram.diagonal().add_(gram.diagonal().mean())
    return (hidden @ torch.linalg.solve(gram, asked.double()).float()).numpy(force=True)


def _read(agent: DQN, handles: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
    size = max(1, min(LARGEST_BATCH, BATCH_NUMBERS // prod(agent.context.spaces.shape)))
    for start in range(0, len(handles), size):
        yield _hidden(agent, agent.store[handles[start : start + size]])


def _hidden(agent: DQN, observations: np.ndarray) -> tuple[Tensor, Tensor]:
    """The last hidden layer with a 1 for the bias, and Q."""
    network = agent.greedy_network
    hidden = network.body(network.features(agent.context.tensor(observations)))
    q = network.read(hidden)
    if (width := hidden.shape[1]) > WIDEST:
        rng = np.random.default_rng(0)
        signs, columns = rng.choice([-1, 1], width).astype(np.float32), rng.integers(WIDEST, size=width)
        hidden = hidden.new_zeros(len(hidden), WIDEST).index_add_(
            1, agent.context.tensor(columns), hidden * agent.context.tensor(signs)
        )
    return torch.nn.functional.pad(hidden, (0, 1), value=1.0), q
