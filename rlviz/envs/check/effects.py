"""Whether an action has an effect, and how soon the observation shows it.

These rules return and raise as those in `episodes` do.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from rlviz.core.wording import listed
from rlviz.envs.actions import Choices
from rlviz.envs.check.coverage import CannotJudgeError, lead
from rlviz.envs.check.play import Action, Choose, Player, Walk

TIMES = (0, 1, 2, 4, 7, 12, 20, 35, 60)
"""The steps of an episode at which one action is changed."""
WATCHED = 3
"""How many observations are compared after that."""
FEWEST_TRIALS, ENOUGH_TRIALS = 20, 150
FEWEST_STARTS = 10
FEWEST_CHANGES, ENOUGH_CHANGES = 200, 3_000
"""The steps in which a dimension is given another value before it counts as dead, and before the test ends."""
BUILD_LAST = "Build the observation at the end of step(), after the state has changed."


def stale_observation(player: Player) -> str:
    """Report an observation that shows the state from before the step that returns it."""
    if max(player.choices.heads) < 2:
        return ""
    player.require_repeatable()
    delays, is_paid_at_once = Counter[int | None](), False
    for delay, other_reward in _delays(player):
        if delay == 0:
            return ""
        delays[delay] += 1
        is_paid_at_once |= other_reward
        if delays[1] >= 2 * FEWEST_TRIALS or delays.total() >= ENOUGH_TRIALS:
            break
    shown, repeated = delays.total() - delays[None], _first_step_repeats_reset(player.walks)
    repeats = "The first step of every episode returned the same observation as reset()."
    if delays[1] >= FEWEST_TRIALS // (2 if repeated else 1) and 2 * delays[1] > shown:
        if not (repeated or is_paid_at_once):  # The reward is as late, so it is the action that takes a step to work.
            return ""
        late = (
            f"In {delays.total():,} tries, another action never changed the observation that its own step returned. "
            f"In {delays[1]:,} it changed the next one."
        )
        meant = "the delay may be meant. Then let the observation show what is under way, such as a speed or an order"
        return f"{late} {repeats} {BUILD_LAST}" if repeated else f"{late} {BUILD_LAST} {lead(meant)}"
    if delays.total() < (FEWEST_TRIALS if not shown else ENOUGH_TRIALS if delays[1] else 2 * FEWEST_TRIALS):
        raise CannotJudgeError
    return f"{repeats} Later steps changed it. {BUILD_LAST}" if repeated else ""


def _delays(player: Player) -> Iterator[tuple[int | None, bool]]:
    """Change one action at a time, and yield how many steps later the observation first differs, where None is never.

    With it comes whether that step's own reward differs.
    """
    for walk in player.walks:
        base = player.replay(walk.seed, walk.following(most_steps=WATCHED))
        for time in TIMES[: 3 + walk.seed // 2]:  # Early steps cost less to reach, so they are tried first.
            if time >= len(walk.actions):
                break
            if time + WATCHED > len(base.actions) and not base.ended:
                base = player.replay(walk.seed, walk.following(most_steps=3 * time + WATCHED))
            other = player.replay(walk.seed, _changed_once(player, base, time))
            if player.spent:
                return
            if other.actions[time : time + 1] not in ([], base.actions[time : time + 1]):
                pairs = zip(other.views[time + 1 :], base.views[time + 1 :], strict=False)
                delay = next((delay for delay, (ours, theirs) in enumerate(pairs) if ours != theirs), None)
                yield delay, other.rewards[time : time + 1] != base.rewards[time : time + 1]


def _changed_once(player: Player, base: Walk, changed: int) -> Choose:
    follow, draw = base.following(most_steps=changed + WATCHED), player.random()

    def choose(time: int, mask: np.ndarray) -> Action | None:
        usual = follow(time, mask)
        others = (draw(time, mask) for _ in range(20 if usual and time == changed else 0))
        return next((action for action in others if action != usual), usual)

    return choose


def _first_step_repeats_reset(walks: Sequence[Walk]) -> bool:
    """Whether no first step changed the observation, although second steps changed it too often for that to be luck."""
    starts = [walk.views[:3] for walk in walks if len(walk.views) > 2]
    changes = [[ours != theirs for ours, theirs in pairwise(views)] for views in starts]
    return not any(first for first, _ in changes) and sum(second for _, second in changes) >= FEWEST_STARTS


def dead_action(player: Player, dead: set[int]) -> str:
    """Report the dimensions of the action that have no range, or no use. They are also added to `dead`."""
    choices, told = player.choices, []
    if not choices.has_dimensions:
        return ""
    if fixed := [one for one, size in enumerate(choices.sizes) if size == 1]:
        named = [f"{choices.names[one]} can only be {choices.text(choices.values[one][0])}" for one in fixed]
        told.append(f"In the action space, {listed(named)}. Give it a range, or leave it out.")
    try:
        useless = _useless(player, [one for one, size in enumerate(choices.sizes) if size > 1])
    except CannotJudgeError:
        if not told:
            raise
        useless = {}
    for dimension, (changes, costs) in list(useless.items())[:5]:
        effect = "and never lowered a reward, so it only costs" if costs else "and no reward"
        rest = choices.text(choices.values[dimension][_rest(choices, dimension)])
        told.append(
            f"Holding {choices.names[dimension]} at {rest} changed no observation {effect}, in {changes:,} steps."
        )
    if useless:
        more = f"So it was with {len(useless) - 5:,} more. " * (len(useless) > 5)
        told.append(f"{more}See that step() uses it. {lead('all is well if it matters only where good play leads')}")
    dead.update(useless)
    return " ".join(told)


def _useless(player: Player, dimensions: list[int]) -> dict[int, tuple[int, bool]]:
    """The dimensions that could be held at rest with no loss. Each has its changed steps, and whether rewards rose."""
    player.require_repeatable()
    changes, costly = dict.fromkeys(dimensions, 0), set()
    for walk in player.walks:
        # Most dimensions show an effect at once, so the first episodes are only begun.
        base = player.replay(walk.seed, walk.following(most_steps=10 * 3 ** min(walk.seed, 10)))
        for dimension in list(changes):
            again = player.replay(walk.seed, base.following(_to_rest(player.choices, dimension)))
            gains = np.subtract(again.rewards[: len(base.rewards)], base.rewards[: len(again.rewards)])
            ends_alike = player.spent or (again.terminated, len(again.views)) == (base.terminated, len(base.views))
            if again.views != base.views[: len(again.views)] or (gains < 0).any() or not ends_alike:
                del changes[dimension]
                continue
            changes[dimension] += sum(ours != theirs for ours, theirs in zip(again.actions, base.actions, strict=False))
            if gains.any():
                costly.add(dimension)
        if player.spent or min(changes.values(), default=ENOUGH_CHANGES) >= ENOUGH_CHANGES:
            break
    if min(changes.values(), default=FEWEST_CHANGES) < FEWEST_CHANGES:
        raise CannotJudgeError
    return {dimension: (count, dimension in costly) for dimension, count in changes.items()}


def _rest(choices: Choices, dimension: int) -> int:
    """The index of the dimension's value that is nearest to 0."""
    return int(np.abs(choices.values[dimension]).argmin())


def _to_rest(choices: Choices, dimension: int) -> dict[int, int]:
    """For each choice that sets this dimension, the one that differs from it only in having the dimension at rest."""
    rest = _rest(choices, dimension)
    if choices.joint:
        return dict(enumerate(choices.alternatives(np.arange(choices.size), dimension)[:, rest].tolist()))
    start = int(choices.starts[dimension])
    return dict.fromkeys(range(start, start + choices.sizes[dimension]), start + rest)
