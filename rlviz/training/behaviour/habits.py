"""A few plain sentences on what an agent does: how its episodes end, where it drives the features, and its actions."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from rlviz.agents.tree import Question
from rlviz.core.wording import listed
from rlviz.envs.actions import Choices
from rlviz.runs.store.score import QUOTABLE_EPISODES
from rlviz.training.behaviour.arena import Arena, Episode
from rlviz.training.behaviour.endings import Endings
from rlviz.training.behaviour.fitting import differences_of

MOST_FEATURES, MOST_DIMENSIONS = 3, 4
LAST_PART = 0.1
"""Where an episode runs out of time, a feature's final value is its median over this last share of the steps."""
DRIVEN = 0.15
"""A feature is driven if the middle 80% of its final values lies this share of its range from random play's."""
TIGHT = 0.35
"""A difference is held if it varies less than this share of what its two features do, and of what it does by chance."""
AT_BOUND = 0.02


def habits(arena: Arena, endings: Endings) -> list[str]:
    return [_endings(arena.own, endings), *_features(arena), *_actions(arena)]


def _endings(episodes: Sequence[Episode], endings: Endings) -> str:
    kinds = defaultdict(list)
    for one in episodes:
        kinds[_ending(one, endings)].append(len(one))
    parts = [
        (len(lengths), f"{kind} after {_span(np.array(lengths), places=0)} step{'s' * (max(lengths) > 1)}")
        for kind, lengths in sorted(kinds.items(), key=lambda pair: -len(pair[1]))
    ]
    if len(parts) == 1:
        return f"All {len(episodes):,} episodes {parts[0][1]}."
    return f"Of {len(episodes):,} episodes, {listed([f'{count:,} {how}' for count, how in parts])}."


def _ending(episode: Episode, endings: Endings) -> str:
    how = "terminated" if episode.terminated else "ran out of time"
    if episode.success is not None or endings.reports_success:
        return f"{how} {'with' if episode.success else 'without'} success"
    if endings.is_goal(episode):
        return "terminated with a prize"
    is_penalty = episode.terminated and len(endings.ordinary) and episode.rewards[-1] < endings.ordinary.min(initial=0)
    return f"{how} with a penalty" if is_penalty else how


def _features(arena: Arena) -> Iterator[str]:
    if arena.spaces.is_image:
        return
    own, random = (np.array([_final(one) for one in episodes]) for episodes in (arena.own, arena.random))
    first = np.array([one.features[0] for one in arena.own])
    shifts = np.abs(np.quantile(own, [0.1, 0.9], axis=0) - np.quantile(random, [0.1, 0.9], axis=0)).max(0)
    shifts = np.where(arena.clocks, 0, shifts / arena.ranges)
    driven = [Question(int(one)) for one in np.argsort(-shifts)[:MOST_FEATURES] if shifts[one] >= DRIVEN]
    for one in (told := [*_tracked(own, random), *driven][:MOST_FEATURES]):
        places, name = _places(arena.ranges[one.feature]), one.name(arena.spaces.feature_names)
        start, end, chance = (_span(one.subject(values), places) for values in (first, own, random))
        yield (
            f'The {"feature" if one.less is None else "difference"} "{name}" starts at {start} and ends at {end}. '
            f"In random play it ends at {chance}."
        )
    if not told:
        yield "No single feature ends far from where random play leaves it."


def _tracked(own: np.ndarray, random: np.ndarray) -> list[Question]:
    """The difference of two features that the agent holds most tightly, as when one follows the other, if any."""

    def looseness(one: Question) -> float:
        usual = min(one.subject(random).std(), own[:, one.feature].std(), own[:, one.less].std())
        return one.subject(own).std() / usual if usual else math.inf

    pairs = differences_of(np.concatenate([own, random])) if len(own) >= QUOTABLE_EPISODES else []
    return [one for one in sorted(pairs, key=looseness)[:1] if looseness(one) < TIGHT]


def _final(episode: Episode) -> np.ndarray:
    steps = 1 if episode.terminated else max(1, int(LAST_PART * len(episode.features)))
    return np.quantile(episode.features[-steps:], 0.5, axis=0, method="nearest")


def _actions(arena: Arena) -> Iterator[str]:
    actions, taken = arena.spaces.action_space, np.concatenate([one.actions for one in arena.own])
    if isinstance(actions, Choices) and actions.is_whole:
        yield _choices(actions, taken)
        return
    (low, high), parts = actions.bounds, []
    for name, values, least, most in zip(actions.names, taken.T, low, high, strict=True):
        margin = AT_BOUND * (most - least) if np.isfinite(most - least) else 0
        ends = {"lowest": (values <= least + margin).mean(), "highest": (values >= most - margin).mean()}
        held = [f"at its {end} in {share:.0%} of the steps" for end, share in ends.items() if share >= 0.1]
        span = _span(values, _places(np.abs(values).max()))
        parts.append(f'The action "{name}" is {span}{f", and {listed(held)}" if held else ""}.')
    yield from parts[:MOST_DIMENSIONS]
    if len(parts) > MOST_DIMENSIONS:
        still = [name for name, spread in zip(actions.names, np.ptp(taken, axis=0), strict=True) if not spread]
        yield (
            f"It never varies {listed(still, joint='or')}."
            if still
            else f"It varies all {len(parts):,} dimensions of the action."
        )


def _choices(actions: Choices, taken: np.ndarray) -> str:
    labels = [label for one in range(len(actions.names)) for label in actions.value_labels(one)]
    if actions.given_labels and len(actions.given_labels) == len(labels):
        labels = list(actions.given_labels)
    shares = np.concatenate(
        [(column[:, None] == own).mean(0) for column, own in zip(taken.T, actions.values, strict=True)]
    )
    never = [f'"{label}"' for label, share in zip(labels, shares, strict=True) if not share]
    most = f'It takes "{labels[shares.argmax()]}" in {shares.max():.0%} of its steps'
    return f"{most}. It never uses {listed(never, 8, 'or')}." if never else f"{most}, and uses every action."


def _places(size: float) -> int:
    """The decimal places that show three digits of a number of this size."""
    return max(0, 2 - math.floor(math.log10(size))) if size else 0


def _span(values: np.ndarray, places: int) -> str:
    """The lowest and the highest value, or the one value if they round to the same."""
    low, high = (f"{round(float(one), places) + 0.0:,.15g}" for one in (values.min(), values.max()))
    return low if low == high else f"{low} to {high}"
