"""The mistakes that show when an episode is replayed with other actions.

These rules return and raise as those in `episodes` do.
"""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, combinations, islice, product

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import check_env

from rlviz.core.errors import with_users_line
from rlviz.core.wording import about, listed
from rlviz.envs import Environment
from rlviz.envs.actions import Choices
from rlviz.envs.check.coverage import CannotJudgeError, lead
from rlviz.envs.check.play import HOLD, Action, Choose, Player, Walk

SEEDS = 5
OPENING = 20
"""The first steps of an episode, in which most environments already show that the reward depends on the action."""
FEWEST_SWAPS, ENOUGH_SWAPS = 30, 1_000
FEWEST_EPISODES = 3
"""In fewer episodes it takes ten times the swaps, since one layout may leave an action idle."""
MOST_SUSPECTS = 5_000
VARIED = 5
"""With this many different rewards, an episode's first steps are enough to compare."""
ONLY_GOOD_PLAY = "all is well if the difference shows only where good play leads"
OUTSIDE_SPACE = "not within the observation space"
UNEQUAL_INFO = "step info are not equivalent"
HARMLESS = re.compile("infinity|different from the unwrapped|not having a spec|symmetric and normalized|render")
"""Gymnasium's warnings about what makes no difference here."""


def reward_ignores_actions(player: Player) -> str:
    rewards = {reward for walk in player.walks for reward in walk.rewards}
    if max(player.choices.heads) < 2:
        return ""
    if not rewards:
        raise CannotJudgeError
    if rewards == {0} or (len(rewards) == 1 and max(rewards) < 0 and _is_steady(player.walks, rewards)):
        raise CannotJudgeError(f"every reward in its play was {about(max(rewards))}, as it is when a goal is far off")
    player.require_repeatable()
    opening, *others = (player.replay(0, player.random(hold, OPENING)) for hold in (0, HOLD, HOLD, 1))
    if any(ours != theirs for other in others for ours, theirs in zip(opening.rewards, other.rewards, strict=False)):
        return ""
    compared = 0
    for seed in range(len(player.walks)):
        first, *others = (player.replay(seed, player.random(hold)) for hold in (0, HOLD, HOLD, 1))
        if player.spent:
            break
        for other in others:
            shared = min(len(first.rewards), len(other.rewards)) if len(rewards) >= VARIED else None
            if first.rewards[:shared] != other.rewards[:shared]:
                return ""
        compared += any(first.rewards)
    # Where rewards are few, a rare one that was earned may not have come up again.
    if compared < (SEEDS if len(rewards) >= VARIED else 4 * SEEDS):
        raise CannotJudgeError
    if not _is_steady(player.walks, rewards):
        raise CannotJudgeError("the rewards are few, and no way of acting that it tried changed them")
    return (
        f"For each of {compared:,} seeds, four quite different ways of acting got the same rewards, step for step. See "
        f"that the reward is worked out from what the action changed. {lead(ONLY_GOOD_PLAY)}"
    )


def _is_steady(walks: Sequence[Walk], rewards: set[float]) -> bool:
    return len(rewards) >= VARIED or len({len(walk.actions) for walk in walks if walk.ended}) <= 1


def same_actions(player: Player, dead: Collection[int]) -> str:
    """Report pairs of choices that are the same: swapping one for the other changes nothing in whole episodes.

    Pairs that differ in a `dead` dimension are left to the finding that names it.
    """
    player.require_repeatable()
    pairs = (pair for pair in _alike_at_first(player) if _should_differ(player.choices, *pair, dead))
    suspects = dict.fromkeys(sorted(islice(pairs, MOST_SUSPECTS)), 0)
    tries = Counter[tuple[int, int]]()  # These include the swaps that a mask refused.
    episodes = Counter[tuple[int, int]]()
    for walk in player.walks if suspects else ():
        base = player.replay(walk.seed, walk.following())
        taken = Counter(chain(*base.actions))
        for one, other in list(suspects):
            swaps = taken[one] + taken[other]
            if swaps and suspects[one, other] < ENOUGH_SWAPS and not player.spent:
                again = player.replay(walk.seed, base.following({one: other, other: one}), like=base)
                if again.differs_from(base):
                    del suspects[one, other]
                else:
                    episodes[one, other] += 1
                    tries[one, other] += sum(one in action or other in action for action in again.actions)
                    suspects[one, other] += sum(a != b for a, b in zip(again.actions, base.actions, strict=False))
        if player.spent or min(suspects.values(), default=ENOUGH_SWAPS) >= ENOUGH_SWAPS:
            break
    groups: dict[int, list[int]] = {}
    for (one, other), swaps in suspects.items():
        is_shown = swaps >= FEWEST_SWAPS * (1 if episodes[one, other] >= FEWEST_EPISODES else 10)
        if is_shown and not any(one in group[1:] for group in groups.values()):
            groups.setdefault(one, [one]).append(other)
    if not groups:
        if any(tries[pair] < FEWEST_SWAPS or swaps >= FEWEST_SWAPS for pair, swaps in suspects.items()):
            raise CannotJudgeError
        if next(pairs, None):
            raise CannotJudgeError(f"more than {MOST_SUSPECTS:,} pairs of actions look alike at the first step")
        return ""
    names, fewest = player.choices.labels, min(suspects[one, group[1]] for one, group in groups.items())
    named = [" = ".join(names[one] for one in group[:8]) + " = …" * (len(group) > 8) for group in groups.values()]
    return (
        f"Taking one for the other changed no observation and no reward, in {fewest:,} or more tries: {listed(named)}. "
        f"See that step() handles each, or offer only one. {lead(ONLY_GOOD_PLAY)}"
    )


def _should_differ(choices: Choices, one: int, other: int, dead: Collection[int]) -> bool:
    """Whether two actions are worth comparing. Continuous ones may have a dead zone, so only opposite ends are."""
    if choices.joint:
        gaps = np.ptp(np.unravel_index([one, other], choices.sizes), axis=1)
    else:
        gaps = (other - one) * (np.arange(len(choices.sizes)) == np.searchsorted(choices.starts, one, "right") - 1)
    if any(gaps[dimension] for dimension in dead):
        return False
    return choices.is_whole or bool(((gaps > 0) & (gaps + 1 == choices.sizes)).any())


def _alike_at_first(player: Player) -> Iterator[tuple[int, int]]:
    """Yield the pairs of one head's choices with the same result on the first step. A masked one pairs with all."""
    for head, (start, count) in enumerate(zip(player.choices.starts.tolist(), player.choices.heads, strict=True)):
        groups: dict[int, list[int]] = defaultdict(list)
        barred: list[int] = []
        for choice in range(start, start + count):
            if player.steps + 2 > player.most_steps:
                raise CannotJudgeError
            walk = player.replay(0, _once(player.choices, head, choice))
            (groups[walk.digests[-1]] if walk.actions else barred).append(choice)
        allowed = [choice for group in groups.values() for choice in group]
        alike = [combinations(group, 2) for group in (*groups.values(), barred)]
        for pair in chain(*alike, product(allowed, barred)):
            yield min(pair), max(pair)


def _once(choices: Choices, head: int, choice: int) -> Choose:
    """Take one step, in which one head makes this choice and every other makes its first allowed one."""

    def choose(time: int, mask: np.ndarray) -> Action | None:
        others = choices.places(choices.best(np.zeros(choices.size), mask)).tolist()
        return (*others[:head], choice, *others[head + 1 :]) if mask[choice] and not time else None

    return choose


def gymnasium_checker(env: Environment) -> tuple[str, list[str]]:
    """Run Gymnasium's `check_env`, and return its error (or "") and its warnings.

    The error is returned as a warning for an environment with action masks, which it ignores. So is one about an `info`
    that does not repeat, since a timer there does no harm.
    """
    error = ""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            # The wrapper keeps it from refusing a reset() that takes its seed as, say, **options.
            check_env(gym.Wrapper(env.games), skip_render_check=True, skip_close_check=True)
        except Exception as raised:
            error = f"Gymnasium's own checker refuses it: {str(raised) or type(raised).__name__}"
            error = with_users_line(error, raised)
    texts = dict.fromkeys(re.sub(r"\x1b\[\d+m|WARN: ", "", str(one.message)) for one in caught)
    remarks = [f"Gymnasium warns: {text}" for text in texts if not HARMLESS.search(text)]
    is_remark = env.spaces.masked or UNEQUAL_INFO in error
    return ("", [*remarks, *filter(None, [error])]) if is_remark else (error, remarks)
