"""What an episode depends on besides its actions, which should be its seed and nothing else.

These rules return and raise as those in `episodes` do.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

import numpy as np

from rlviz.core.tree import Tree
from rlviz.core.wording import listed
from rlviz.envs import Environment, plain
from rlviz.envs.attributes import shared_data
from rlviz.envs.check.coverage import UNREPEATABLE, CannotJudgeError, lead
from rlviz.envs.check.play import Player, Walk

SEEDS = 5
FEWEST_REPEATED = 50
"""Steps that must repeat before an environment counts as seeded, unless whole episodes from each seed did."""
MOST_REPEATED = 5_000
MOST_SUSPECTS = 60
LONG = 20
"""An episode of fewer steps is not worth warning about, even if it is always the same."""
FEWEST_COMPARED, ENOUGH_COMPARED = 200, 3_000
"""The steps that must be the same under other seeds before that is a finding, and before the test ends."""
FROM_GLOBALS = "It draws from the global generators, which rlviz seeds but other tools do not. Use self.np_random."
NOT_FROM_SEED = "Call super().reset(seed=seed), and draw from self.np_random alone."
ELSEWHERE = "the episode depended on those before it"
TALLIES = re.compile(
    r"(^|\.)episodes?$|episodes|episode_?(count|id|idx|index|no|num|number)$|resets|(total|global)_?(time)?step|lifetime",
    re.I,
)
"""Matches the `info` keys that are meant to count across episodes."""


def unseeded(player: Player) -> str:
    """Report an episode that does not repeat, given the same seed and actions.

    Each replay starts from the state that the episode had, apart from its generators, so that an incomplete reset is
    not taken for chance. The second pass gives the global generators another seed, to find out if they are drawn from.
    """
    walks, attributes = player.walks[:SEEDS], player.env.attributes
    if not walks:
        raise CannotJudgeError
    generators = _generators(attributes.state())
    length = min(MOST_REPEATED, player.most_steps - player.steps) // (2 * len(walks)) - 1  # Each gets an equal part.
    for global_seed in None, 10**6:
        for walk in walks:
            attributes.restore(walk.before or {}, but=generators)
            again = player.play(walk.seed, walk.following(most_steps=length), like=walk, global_seed=global_seed)
            if again.differs_from(walk):
                cause = FROM_GLOBALS if global_seed else NOT_FROM_SEED
                return f"Two episodes with the seed {walk.seed} and the same actions {_parting(again, walk)}. {cause}"
    _require_enough(walks, length)
    return ""


def incomplete_reset(player: Player) -> str:
    """Report an episode that goes otherwise in a new environment than it did after the episodes before it."""
    walks = [walk for walk in player.walks[:0:-1] if walk.before is not None and walk.digests]
    if not walks:
        raise CannotJudgeError
    new = _as_new(player.env, player.walks[0].before or {})
    length = max(10, (player.most_steps - player.steps) // 15)

    def again(walk: Walk, state: Tree, most_steps: float = length) -> Walk:
        player.env.attributes.restore(state)
        return player.play(walk.seed, walk.following(most_steps=most_steps), like=walk)

    for tried, walk in enumerate(walks):
        if player.spent:
            walks = walks[:tried]
            break
        before = walk.before or {}
        afresh = again(walk, new | {place: before[place] for place in _generators(before)})
        if not _parting(afresh, walk):
            continue
        control = again(walk, before, len(afresh.actions))
        if control.differs_from(walk):
            return _left_over_elsewhere(player, walk, len(control.actions))
        clocks = _differing_keys(control, walk)  # These differ on every replay, as the time of day does.
        if not (parting := _parting(afresh, walk, clocks)):
            continue
        kept, steps = [], _first_difference(afresh, walk, clocks) or 0
        for place in [place for place in before if place not in _generators(before)][:MOST_SUSPECTS]:
            mixed = {one: entry for one, entry in before.items() if one != place}
            mixed |= {place: new[place]} if place in new else {}
            if not player.spent and _parting(again(walk, mixed, steps), walk, clocks):
                kept.append(place)
        cause = f"reset() does not put back {listed(_named(kept))}." if kept else "Put every variable back in reset()."
        meant = lead("all is well if that is meant, as in a curriculum or a pass through a data set")
        return (
            f"With the seed {walk.seed} and the same actions, a new environment and one that had played other episodes "
            f"{parting}. {cause} {meant}"
        )
    _require_enough(walks, length)
    return ""


def _left_over_elsewhere(player: Player, walk: Walk, steps: int) -> str:
    """Judge an episode that differs for a reason outside the attributes that can be restored, which may be chance."""
    env, earlier = player.env, player.walks[walk.seed - 1]
    other = player.walks[(walk.seed + 1) % len(player.walks)]

    def after(first: Walk | None, second: Walk = walk) -> tuple[int, ...]:
        if first:
            player.replay(first.seed, first.following())
        return tuple(player.replay(second.seed, second.following(most_steps=steps)).digests)

    start = f"With the seed {walk.seed} and the same actions, {ELSEWHERE}."
    after(None)
    shared = shared_data(env.gym_env, but=plain.GENERATORS)
    after(None)
    if changed := [
        place for place, checksum in shared_data(env.gym_env).items() if shared.get(place, checksum) != checksum
    ]:
        return (
            f"{start} Playing changes {listed(_named(changed))}, which belongs to the class or the module. "
            f"Have reset() make a deep copy of it. {lead('the episodes may also differ by unseeded chance')}"
        )
    # Chance would not give the same episode three times after one episode, and another three times after another.
    ours, theirs = ({after(first) for _ in range(3)} for first in (earlier, other))
    follows_last = len(ours) == len(theirs) == 1 and ours != theirs
    # Nor would it make each of the first episodes repeat now, although none is as it was then.
    now = [(one, {after(None, one) for _ in range(3)}) for one in player.walks[:3]] if len(ours | theirs) == 1 else []
    is_worn = bool(now) and all(len(seen) == 1 and tuple(one.digests[: steps + 1]) not in seen for one, seen in now)
    if player.spent:
        raise CannotJudgeError
    if not (follows_last or is_worn):
        raise CannotJudgeError(UNREPEATABLE)
    return f"{start} See that reset() makes every list and object anew."


def _as_new(env: Environment, state: Tree) -> Tree:
    """A state in which the environment has played no episode. Its wrappers keep theirs, such as their statistics."""
    kind = type(env.gym_env.unwrapped)
    env.attributes.restore({})
    new = {}
    # What is left are the attributes that the first reset did not set. They may have a default in the class.
    for place in env.attributes.state().keys() & state.keys():
        new[place] = state[place]
        title, *keys = json.loads(place)
        with suppress(AttributeError, plain.NotPlainError):
            if title == kind.__name__ and len(keys) == 1:
                new[place] = {"value": plain.encode(getattr(kind, keys[0])), "in_place": False}
    return new | {place: entry for place, entry in state.items() if json.loads(place)[0] != kind.__name__}


def _generators(state: Tree) -> set[str]:
    return {
        place for place, entry in state.items() if isinstance(entry["value"], dict) and "generator" in entry["value"]
    }


def _named(places: Iterable[str]) -> list[str]:
    """The names of attributes or of shared variables, as their code has them."""
    names = []
    for title, *keys in map(json.loads, places):
        names.append(title.removeprefix("global ") if title.startswith("global ") else ".".join(map(str, keys)))
    return list(dict.fromkeys(names))


def _differing_keys(again: Walk, walk: Walk, steps: int | None = None) -> set[str]:
    pairs = zip(again.numbers[:steps], walk.numbers, strict=False)
    keys = {key for ours, theirs in pairs if ours != theirs for key, _ in ours.items() ^ theirs.items()}
    return {key for key in keys if not TALLIES.search(key)}


def _first_difference(again: Walk, walk: Walk, ignored: Collection[str] = ()) -> int | None:
    """The first step at which the two differ, `info` included apart from the `ignored` keys. The reset is step 0."""
    keys = _differing_keys(again, walk).difference(ignored)
    ours, theirs = (
        zip(one.digests, [[], *([numbers.get(key) for key in keys] for numbers in one.numbers)], strict=False)
        for one in (again, walk)
    )
    return next((step for step, (one, other) in enumerate(zip(ours, theirs, strict=False)) if one != other), None)


def _parting(again: Walk, walk: Walk, ignored: Collection[str] = ()) -> str:
    """Words that say where two episodes differ, or "" if they do not."""
    if (step := _first_difference(again, walk, ignored)) is None:
        return ""
    if not again.differs_from(walk):
        keys = sorted(_differing_keys(again, walk, step).difference(ignored))
        return f"differed in {listed([f'info[{key!r}]' for key in keys])} at step {step:,}"
    return f"parted at step {len(again.actions):,}" if again.actions else "parted at the reset"


def _require_enough(walks: Sequence[Walk], length: float) -> None:
    repeated = sum(min(length, len(walk.actions)) for walk in walks)
    if repeated < FEWEST_REPEATED and sum(walk.ended and len(walk.actions) <= length for walk in walks) < SEEDS:
        raise CannotJudgeError


def one_episode(player: Player, has_constant_feature: bool) -> str:
    """Report a long episode that is the same for every seed, unless it is a fixed puzzle such as a maze."""
    walks = [walk for walk in player.walks if walk.digests]
    if len({walk.digests[0] for walk in walks + player.openings if walk.digests}) > 1:
        return ""
    longest = sorted(walks, key=lambda walk: -len(walk.actions))[: 4 * SEEDS]
    if not longest or len(longest[0].actions) < LONG:
        if sum(walk.ended for walk in walks) < 4 * SEEDS:
            raise CannotJudgeError
        return ""
    seeds = compared = 0
    length = max(LONG, (player.most_steps - player.steps) // SEEDS - 1)
    while not player.spent and (seeds < SEEDS or compared < ENOUGH_COMPARED):
        walk = longest[seeds % len(longest)]
        again = player.play(10**6 + seeds, walk.following(most_steps=length), like=walk)
        if again.differs_from(walk):
            return ""
        seeds, compared = seeds + 1, compared + len(again.actions)
    if seeds < SEEDS or compared < FEWEST_COMPARED:
        raise CannotJudgeError
    # A layout that was meant to vary looks like a puzzle too. A fixed seed, or a goal that never moves, shows it.
    has_own_seed = player.env.gym_env.unwrapped._np_random_seed not in (None, again.seed)
    if not (has_own_seed or has_constant_feature) and _is_puzzle(walks):
        return ""
    return (
        f"Given the same actions, {seeds:,} other seeds gave the same episode, step for step, and it lasts up to "
        f"{len(longest[0].actions):,} steps. An agent can learn it by heart, and then its score says nothing about any "
        "other. Let the seed choose the start or the data, and score the agent on data that it never trains on, with "
        f"--test-env-arg KEY=VALUE. {lead('all is well if this one episode is the whole task')}"
    )


def _is_puzzle(walks: Sequence[Walk]) -> bool:
    """Whether play often returns to a state at another time, and an action there always has the same result.

    Features that only count the steps are left out of a state.
    """
    states = [walk.views for walk in walks]
    if all(walk.observations for walk in walks):
        changes = np.concatenate([np.diff(walk.features, axis=0) for walk in walks])
        is_clock = np.ptp(changes, axis=0) < 1e-3 * np.abs(changes.mean(0))
        states = [[hash(row.tobytes()) for row in walk.features[:, ~is_clock]] for walk in walks]
    times, results = defaultdict(set), defaultdict(set)
    for walk, seen in zip(walks, states, strict=True):
        for time, action in enumerate(walk.actions[:-1]):
            times[seen[time], action].add(time)
            results[seen[time], action].add((seen[time + 1], round(walk.rewards[time], 6)))
    met_again = [key for key in times if len(times[key]) > 1]
    share = sum(len(times[key]) for key in met_again) / max(1, sum(map(len, times.values())))
    return share > 0.3 and sum(len(results[key]) > 1 for key in met_again) < 0.05 * len(met_again)
