"""Consolidation: value iteration over the memory itself.

A stored return was earned by an earlier, poorer policy. In a continuous space that exact state is never met again, so
no later write corrects it. Consolidation recomputes each value from the entry's one-step outcomes (reward and next
state), using the present memory to value the next state.
"""

import numpy as np
from scipy.sparse import csr_array

from rlviz.agents.nec.memory import EpisodicMemory, mean_of_neighbours


def consolidate(memory: EpisodicMemory) -> float:
    """Repeat vᵢ ← the mean of r + γ maxₐ Q(s′, a) over entry i's outcomes. Returns the values' mean absolute change."""
    settings, rows = memory.settings, memory.metadata.rows()
    outcomes = _some_entries(
        memory.outcomes.merged(memory.metadata.ids), settings.consolidate_entries, memory.context.rng
    )
    position = np.zeros(len(memory.metadata.ids), np.int32)
    position[rows] = np.arange(len(rows))
    if by_entries := settings.consolidate_by == "entries":
        own = _own_rows(memory, outcomes["successor"])
        outcomes["mask"] &= (own >= 0) | outcomes["terminal"][:, None]
        # A next state in which only one action was tried offers no maximum to take, so the N-step return is kept.
        known = (outcomes["mask"].sum(1) > 1) | outcomes["terminal"]
        outcomes, own = outcomes[known], own[known]
    if not len(outcomes):
        return 0.0
    backed_up, entry = np.unique(position[outcomes["row"]], return_inverse=True)
    visits = np.bincount(entry, outcomes["count"])
    rewards = np.bincount(entry, outcomes["rewards"]) / visits
    discounts = settings.gamma * ~outcomes["terminal"] * outcomes["count"] / visits[entry]

    if by_entries:
        columns = position[own.T]
    else:
        # Each successor's neighbours are found once. With those weights fixed, Q is linear in the values.
        successors, successor = np.unique(outcomes["successor"], return_inverse=True)
        reading = _reading_matrix(memory, successors, position, len(rows))
    barred = np.where(outcomes["mask"].T, 0.0, -np.inf)
    if pessimistic := bool(memory.floor) and not by_entries:  # As in `EpisodicMemory.state_values`.
        shares = reading.sum(1).reshape(len(barred), -1).take(successor, axis=1)
        barred += (1 - shares) * memory.floor
    habit = _habit_matrix(memory, outcomes, position, len(rows))
    best_share = 1 - habit.sum(1)

    before = memory.dnd.values_at(rows).astype(np.float64)
    values = before.copy()
    for _ in range(settings.consolidate_sweeps):
        q = values[columns] if by_entries else (reading @ values).reshape(len(barred), -1).take(successor, axis=1)
        if pessimistic:
            chosen = (q + barred).argmax(0), np.arange(len(outcomes))
            best = mean_of_neighbours(q[chosen], shares[chosen])
        else:
            best = (q + barred).max(0)
        worth = best_share * best + habit @ values
        values[backed_up] = rewards + np.bincount(entry, discounts * worth)
    memory.dnd.set_values(rows[backed_up], values[backed_up])
    return float(np.abs(values - before)[backed_up].mean())


def _some_entries(outcomes: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """A copy of the outcomes of at most that many entries."""
    ids = np.unique(outcomes["id"])
    return (
        outcomes.copy() if len(ids) <= most else outcomes[np.isin(outcomes["id"], rng.choice(ids, most, replace=False))]
    )


def _habit_matrix(memory: EpisodicMemory, outcomes: np.ndarray, position: np.ndarray, entries: int) -> csr_array:
    """A matrix that maps the entries' values to the behaviour policy's share of each next state's value.

    `habit_weight` blends the backup between max Q (0) and the value of the actions that were really taken (1). If a
    few actions have had several different outcomes, different states may be giving the same observation. No one action
    is then best in all of them, and a backup through max Q leads greedy play in circles. If most actions have had
    several outcomes, the task is more likely just stochastic, so the weight is scaled by the share that have had one.
    """
    rows, successors, counts = outcomes["row"], outcomes["successor"], outcomes["count"]
    certain = np.bincount(rows)[rows] == 1
    if not memory.settings.habit_weight or certain.all():
        return csr_array((len(rows), entries))
    here = memory.origin["observation"][rows]
    taken = csr_array((counts, (here, position[rows])), (1 + max(here.max(), successors.max()), entries))[successors]
    # The best action counts as one more visit.
    scale = memory.settings.habit_weight * np.average(certain, weights=counts) / (1 + taken.sum(1))
    return (taken * scale[:, None]).tocsr()


def _own_rows(memory: EpisodicMemory, handles: np.ndarray) -> np.ndarray:
    """For each of these observations and each action, the row of the entry that holds that observation, or −1."""
    rows = memory.kept_rows()
    held = memory.origin["observation"][rows]
    table = np.full((1 + max(held.max(initial=0), handles.max(initial=0)), memory.dnd.actions), -1)
    table[held, rows // memory.metadata.capacity] = rows
    return table[handles]


def _reading_matrix(memory: EpisodicMemory, handles: np.ndarray, position: np.ndarray, entries: int) -> csr_array:
    """A matrix that maps the entries' values to Q. Its rows go through the observations, action by action."""
    weights, columns = [], []
    for batch in memory.batches(handles):
        recall = memory.recall(memory.store[batch])
        weights.append(recall.weights.swapaxes(0, 1))
        columns.append(position[recall.rows].swapaxes(0, 1))
    data, k = np.concatenate(weights, axis=1).ravel(), memory.settings.neighbours
    starts = np.arange(0, len(data) + 1, k)
    matrix = csr_array((data, np.concatenate(columns, axis=1).ravel(), starts), shape=(len(starts) - 1, entries))
    matrix.eliminate_zeros()
    return matrix
