"""Perturbation-based attribution: which features a decision depends on, found by replacing one at a time.

It needs only a policy's action scores, so it works for any agent. For a choice, the quantity that it explains is its
lead: its score minus the score of a rival. For a real number, it is the number itself.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import product

import numpy as np
import scipy  # It loads a subpackage on first use.

from rlviz.core.errors import RlvizError
from rlviz.core.tree import Tree
from rlviz.envs.actions import Choices, Reals

Scores = Callable[[np.ndarray, np.ndarray | None], tuple[np.ndarray, np.ndarray]]
"""A policy as a function from a batch of observations and recurrent states to action scores and the next states.

The states are None at the start of an episode.
"""
Measure = Callable[[np.ndarray], np.ndarray]
"""A function that gives one number for each observation in a batch."""

QUESTIONS, FEWEST_SWAPS, MOST_SWAPS = 4_096, 4, 64
"""Each feature is tried with as many replacement values as fit in `QUESTIONS` evaluations, within these limits."""
MOST_ALONE, FINALISTS = 2_048, 1_024
"""Of more than `MOST_ALONE` features, only `FINALISTS` are measured. Choosing them costs as much as measuring them."""
SCREENINGS, REGRESSION_STEPS = 8, 30
REGION_SWAPS, REGIONS_ACROSS, SMALL_GRID = 6, 8, 12
MOST_EARLIER, EARLIER_SWAPS = 128, 8
BATCH_NUMBERS = 2**21
MAP_SIDE = 32


def leaders(scores: np.ndarray, mask: np.ndarray, action: int | None = None) -> tuple[int, int]:
    """Return an action, by default the best allowed one, and its rival: the best of the other allowed actions."""
    ranked = [one for one in np.argsort(-scores, kind="stable").tolist() if mask[one]]
    action = ranked[0] if action is None else action
    if not (rivals := [one for one in ranked if one != action]):
        raise RlvizError("Only one action is allowed here, so it has no lead to explain.")
    return action, rivals[0]


def attribute(
    scores: Scores,
    actions: Choices | Reals,
    observation: np.ndarray,
    mask: np.ndarray,
    met: np.ndarray,
    earlier: Sequence[np.ndarray] = (),
    pair: Sequence[int] | None = None,
    swaps: int = MOST_SWAPS,
    dimension: int | None = None,
) -> Tree:
    """Measure each feature's effect on a decision, or on one `dimension` of it. `_explained` says what is measured.

    Replacement values come from `met`, a sample of the observations that the agent has seen. For a recurrent policy,
    the result's "earlier" also has the effect of each previous step of the episode, latest first.
    """
    if not len(met):
        raise RlvizError("The agent has met too few observations to say what else a feature could have been.")
    state = state_after(scores, earlier)
    answer, read = _explained(actions, scores(observation[None], state)[0][0], mask, pair, dimension)

    def measure(batch: np.ndarray, states: np.ndarray | None = None) -> np.ndarray:
        return read(scores(batch, _repeated(state, len(batch)) if states is None else states)[0].astype(np.float64))

    answer["effects"] = feature_effects(measure, observation, met, swaps)
    if state is not None and state.size:
        states = _states_with_one_swapped(scores, earlier, _most_unlike(met, EARLIER_SWAPS))
        found = measure(np.repeat(observation[None], len(states), 0), states)
        answer["earlier"] = _effects(measure(observation[None]) - found.reshape(-1, EARLIER_SWAPS))[::-1].copy()
    return answer


def _explained(
    actions: Choices | Reals, own: np.ndarray, mask: np.ndarray, pair: Sequence[int] | None, dimension: int | None
) -> tuple[Tree, Callable[[np.ndarray], np.ndarray]]:
    """The quantity to explain: its description at the decision's `own` scores, and its function of a batch of scores.

    Among choices it is the lead of one over a rival, which `pair` gives and are otherwise the best two. For real
    numbers it is one dimension's amount or, without a `dimension`, how near the whole action stays to this one.
    """
    if isinstance(actions, Choices):
        action, rival = pair or leaders(own, actions.rivals(own, mask, dimension))
        lead = {"action": action, "rival": rival, "lead": float(own[action] - own[rival])}
        return lead, lambda found: found[:, action] - found[:, rival]
    if dimension is None:
        return {}, lambda found: -np.linalg.norm(actions.best(found) - actions.best(own), axis=1)
    return {"amount": float(actions.best(own)[dimension])}, lambda found: actions.best(found)[:, dimension]


def feature_effects(measure: Measure, observation: np.ndarray, met: np.ndarray, most: int = MOST_SWAPS) -> np.ndarray:
    """How much `measure` changes when one part of the observation takes values from `met` instead.

    The result has a number for each feature of a vector, or is [row, column] for the regions of an image. If over
    `MOST_ALONE` features vary, only the strongest are measured, and the others get NaN.
    """
    if observation.ndim == 1:
        shape: tuple[int, ...] = observation.shape
        parts: list[tuple] = [(one,) for one in range(len(observation))]
        others = _spread(np.sort(met, axis=0), min(most, max(FEWEST_SWAPS, QUESTIONS // len(parts))))
    else:
        rows, columns = regions(observation.shape)
        shape, parts = (len(rows), len(columns)), [(..., *one) for one in product(rows, columns)]
        others = _spread(met, min(most, REGION_SWAPS))

    def swapped(some: Sequence[tuple]) -> np.ndarray:
        batch = np.tile(observation, (len(some), len(others), *[1] * observation.ndim))
        for copies, part in zip(batch, some, strict=True):
            copies[:, *part] = others[:, *part]
        return batch.reshape(-1, *observation.shape)

    # A part that was always the same has no effect, exactly.
    varying = [index for index, part in enumerate(parts) if (others[:, *part] != observation[part]).any()]
    effects, own = np.zeros(len(parts)), measure(observation[None])
    if len(varying) > MOST_ALONE:
        effects[varying] = np.nan
        varying = _strongest(lambda batch: measure(batch) - own, observation, others, np.array(varying)).tolist()
    for some in _pieces(varying, BATCH_NUMBERS // others.size):
        effects[some] = _effects(own - measure(swapped([parts[one] for one in some])).reshape(len(some), -1))
    return effects.reshape(shape)


def _strongest(moved: Measure, observation: np.ndarray, others: np.ndarray, features: np.ndarray) -> np.ndarray:
    """The `FINALISTS` among `features` that seem to matter most, by a linear regression on `QUESTIONS` evaluations.

    An evaluation takes time in proportion to the number of features, so evaluating each alone takes quadratic time.
    Here each evaluation replaces a random group of them, and each feature is in `SCREENINGS` groups.
    """
    rng, groups = np.random.default_rng(0), QUESTIONS // SCREENINGS
    gaps = rng.permuted(_spread(others, SCREENINGS)[:, features] - observation[features], axis=0)
    rows = rng.integers(groups, size=gaps.shape) + groups * np.arange(SCREENINGS)[:, None]

    def matrix(values: np.ndarray) -> "scipy.sparse.csr_array":
        places = rows.ravel(), np.tile(features, SCREENINGS)
        return scipy.sparse.csr_array((values.ravel(), places), (QUESTIONS, len(observation)))

    changes, pieces = matrix(gaps), _pieces(list(range(QUESTIONS)), BATCH_NUMBERS // len(observation))
    found = np.concatenate([moved(observation + changes[some].toarray()) for some in pieces])
    # In units of each feature's mean gap, a slope is an effect. A second slope, on the gap's size, finds a feature
    # that matters alike in both directions. That is rarer, so its smaller scale makes the regression prefer the first.
    design = matrix(gaps / np.abs(gaps).mean(0))
    slopes = scipy.sparse.linalg.lsqr(scipy.sparse.hstack([design, abs(design) / 2]), found, iter_lim=REGRESSION_STEPS)
    strengths = np.hypot(*slopes[0].reshape(2, -1))
    return features[np.argsort(-strengths[features], kind="stable")[:FINALISTS]]


def regions(shape: Sequence[int]) -> list[list[slice]]:
    """The row slices and column slices that divide an image into regions. In a small grid, each cell is a region."""
    longest = max(shape[-2:])
    side = 1 if longest <= SMALL_GRID else -(-longest // REGIONS_ACROSS)
    return [[slice(start, min(start + side, size)) for start in range(0, size, side)] for size in shape[-2:]]


def part_names(shape: Sequence[int], feature_names: Sequence[str]) -> list[str]:
    """A label for each feature or image region, in the order of the flattened result of `feature_effects`."""
    if len(shape) == 1:
        return list(feature_names)

    def span(word: str, part: slice) -> str:
        return f"{word} {part.start}" if part.stop == part.start + 1 else f"{word}s {part.start} to {part.stop - 1}"

    return [f"{span('row', rows)}, {span('column', columns)}" for rows, columns in product(*regions(shape))]


def action_map(
    scores: Scores,
    actions: Choices | Reals,
    observation: np.ndarray,
    mask: np.ndarray,
    met: np.ndarray,
    features: Sequence[int],
    earlier: Sequence[np.ndarray] = (),
) -> Tree:
    """The encoded greedy action on a grid [y, x] over the observed range of two features. The others stay fixed."""
    x, y = (_axis(np.append(met[:, feature], observation[feature])) for feature in features)
    grid = np.tile(observation, (len(x) * len(y), 1))
    grid[:, list(features)] = np.stack(np.meshgrid(x, y), -1).reshape(-1, 2)
    found = scores(grid, _repeated(state_after(scores, earlier), len(grid)))[0]
    return {"x": x, "y": y, "actions": actions.best(found.reshape(len(y), len(x), -1), mask)}


def state_after(scores: Scores, observations: Sequence[np.ndarray]) -> np.ndarray | None:
    state = None
    for observation in observations:
        state = scores(observation[None], state)[1]
    return state


def _effects(drops: np.ndarray) -> np.ndarray:
    """Summarise each row of changes as their mean absolute value, with the sign of their sum.

    In a plain mean, the changes would cancel whenever an important feature lay near the middle of its range.
    """
    return np.copysign(np.abs(drops).mean(1), drops.sum(1))


def _states_with_one_swapped(scores: Scores, earlier: Sequence[np.ndarray], others: np.ndarray) -> np.ndarray:
    """The recurrent states that result from replacing one earlier observation with one of `others`.

    There is a row for each of the last `MOST_EARLIER` steps and each replacement, ordered by step.
    """
    first = max(0, len(earlier) - MOST_EARLIER)
    state, branches = state_after(scores, earlier[:first]), None
    for observation in earlier[first:]:
        fresh = scores(others, _repeated(state, len(others)))[1]
        if branches is not None:
            fresh = np.concatenate([scores(np.repeat(observation[None], len(branches), 0), branches)[1], fresh])
        branches, state = fresh, scores(observation[None], state)[1]
    assert branches is not None
    return branches


def _axis(values: np.ndarray) -> np.ndarray:
    low, high = values.min(), values.max()
    points = np.linspace(low, high, MAP_SIDE)
    return np.unique(points.round() if (values == values.round()).all() else points)


def _spread(rows: np.ndarray, count: int) -> np.ndarray:
    return rows[((np.arange(count) + 0.5) * len(rows) / count).astype(int)]


def _most_unlike(rows: np.ndarray, count: int) -> np.ndarray:
    """Pick `count` diverse rows by farthest-point sampling, since an observation worth remembering is often rare."""
    flat = rows.reshape(len(rows), -1).astype(np.float32)
    flat = (flat - flat.mean(0)) / np.where(flat.std(0) > 0, flat.std(0), 1)
    chosen, gaps = [int(np.square(flat).sum(1).argmin())], np.inf
    while len(chosen) < count:
        gaps = np.minimum(gaps, np.square(flat - flat[chosen[-1]]).sum(1))
        chosen.append(int(np.argmax(gaps)))
    return rows[chosen]


def _repeated(state: np.ndarray | None, count: int) -> np.ndarray | None:
    return None if state is None else np.repeat(state, count, 0)


def _pieces(items: list[int], size: int) -> Iterator[list[int]]:
    return (items[start : start + max(1, size)] for start in range(0, len(items), max(1, size)))
