"""`EpisodicMemory.recall` as ONNX operators, with the memory as constants."""

import warnings
from math import prod

import numpy as np

from rlviz.agents.nec.memory import EpisodicMemory
from rlviz.export.graph import Graph, Value, check_size
from rlviz.export.modules import through


def recall(g: Graph, memory: EpisodicMemory, observations: Value) -> Value:
    """Q [batch, actions] for encoded observations."""

    def answer(g: Graph, key: Value, observation: Value) -> Value:
        q = _read(g, memory, key)
        return _recognise(g, memory, observation, q) if memory.settings.exact_recall else q

    keys = through(g, observations, memory.network.features, memory.network.encoder)
    return g.row_by_row(answer, {keys: np.float32, g.Flatten(observations): memory.context.spaces.dtype}, np.float64)


def _read(g: Graph, memory: EpisodicMemory, key: Value) -> Value:
    """Σ wᵢvᵢ over each action's k nearest keys, and the prior."""
    settings, metadata = memory.settings, memory.metadata
    rows = metadata.rows()
    rows = rows[metadata.ids[rows].argsort()]  # TopK gives a tie to the earlier place, and so to the lower id.
    check_size(len(rows) * memory.dnd.key_size * 4)
    # One more entry, infinitely far away, fills the places of the actions that hold fewer than the fullest.
    keys = np.pad(memory.dnd.keys_at(rows), [(0, 1), (0, 0)], constant_values=np.inf)
    values = np.append(memory.dnd.values_at(rows), 0.0)
    places = np.full((metadata.actions, max(1, *metadata.sizes())), len(rows), np.int32)
    for action, size in enumerate(metadata.sizes()):
        places[action, :size] = np.flatnonzero(rows // metadata.capacity == action)

    distances = g.Gather(g.ReduceSumSquare(g.Sub(keys, key), [1], keepdims=0), places)
    nearest, chosen = g.several("TopK", 2, distances, [min(settings.neighbours, places.shape[1])], largest=0)
    kernel = g.Reciprocal(g.Add(g.cast(nearest, np.float64), np.array(float(settings.kernel_delta))))
    total = g.Add(g.ReduceSum(kernel, [1]), np.array(float(settings.prior_weight)))
    weights = g.Div(kernel, g.Max(total, np.array(np.finfo(np.float64).tiny)))
    neighbours = g.Gather(values, g.GatherElements(places, chosen, axis=1))
    return g.ReduceSum(g.Mul(weights, neighbours), [1], keepdims=0)


def _recognise(g: Graph, memory: EpisodicMemory, observation: Value, q: Value) -> Value:
    """`q`, except that an action that holds this very observation answers with that entry's value."""
    metadata, kept = memory.metadata, memory.kept_rows()
    tags, first = np.unique(metadata.tags[kept], return_index=True)
    own = metadata.find(tags.tolist())
    if lost := sum(metadata.sizes()) - np.count_nonzero(own >= 0):
        warnings.warn(
            f"{lost:,} entries kept no observation, so in the export they answer as ordinary neighbours and not by "
            "exact recall. A larger observation_budget avoids that.",
            stacklevel=2,
        )
    if not len(tags):
        return q
    same = _compared(g, memory, observation, kept[first])
    matches = g.ReduceMin(g.cast(same, np.uint8), [1], keepdims=0)
    match = g.ArgMax(matches, keepdims=0)
    held = g.And(g.cast(g.Gather(matches, match), bool), g.Gather(own >= 0, match))
    return g.Where(held, g.cast(g.Gather(memory.dnd.values_at(own), match), np.float64), q)


def _compared(g: Graph, memory: EpisodicMemory, observation: Value, rows: np.ndarray) -> Value:
    """A line of flags for each row, all true where it holds this observation."""
    spaces = memory.context.spaces
    if spaces.dtype == np.uint8:
        # Three random sums stand for an image. They are whole numbers under 2⁵³, and so exact in any order.
        size = prod(spaces.shape)
        weights = np.random.default_rng(0).integers(2**53 // (256 * size), size=(size, 3)).astype(np.float64)
        sums = [memory.observations(some).reshape(-1, size) @ weights for some in memory.batches(rows)]
        return g.Equal(np.concatenate(sums), g.MatMul(g.cast(observation, np.float64), weights))
    check_size(len(rows) * spaces.nbytes)
    known = memory.observations(rows).reshape(len(rows), -1)
    if all(field.pool == 1 for field in spaces.fields):
        return g.Equal(known, observation)
    # The graph averages an image in another order than NumPy, so there the two agree only up to rounding.
    pooled = np.concatenate([np.full(prod(field.pooled_shape), field.pool > 1) for field in spaces.fields])
    return g.LessOrEqual(g.Abs(g.Sub(known, observation)), 1e-5 * np.abs(known).max(0) * pooled)
