"""The mistakes that show in episodes of random play.

Each rule is named after its code. It returns its message, or "" if the play shows no such mistake. It raises
CannotJudgeError if the play cannot tell.
"""

import math
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from rlviz.core.wording import about, counted, listed
from rlviz.envs import Spaces
from rlviz.envs.check.coverage import NOT_FEATURES, CannotJudgeError, lead
from rlviz.envs.check.play import Ranges, Walk
from rlviz.envs.reward_terms import Row, Terms, term_label

FEWEST_STEPS, FEWEST_EPISODES = 1_000, 5
FEWEST_ENDINGS = 20
"""The finished episodes that are needed by the rules about how episodes end."""
LARGEST_FIELD = 32
"""A larger array is taken for a map or a one-hot code, some of whose cells rightly never change."""
RARELY = 0.1
"""A feature that leaves its bounds in fewer episodes, as a tumbling body's angle may, shows only among the ranges."""
SLIGHTLY = 0.02
"""An overshoot of up to this share of a feature's range is a remark and not a finding."""
SHORTEST_LIMIT = 5
MANY_EPISODES = 150
"""So many whole episodes meet a crash or a success that one in fifty has, 95 times in 100."""
FEWEST_CHANGES = 30
"""Two features that have changed together less often may have done so by chance."""
COSTS = re.compile(r"cost|penalt|expense", re.IGNORECASE)
"""Matches the `info` keys that name a cost. "Fee" and "fine" are left out, since they are as often income."""


def crashed(walks: Sequence[Walk], openings: Sequence[Walk]) -> str:
    played = [*walks, *openings]
    if crashes := [walk.crash for walk in played if walk.crash]:
        return f"{len(crashes):,} of {counted(len(played), 'episode')} of random play crashed. {crashes[0]}"
    if (whole := sum(walk.ended for walk in played)) < MANY_EPISODES:
        raise CannotJudgeError(f"it played only {whole:,} of {counted(len(played), 'episode')} to the end")
    return ""


def constant_feature(walks: Sequence[Walk], spaces: Spaces, ranges: Ranges) -> str:
    if spaces.is_image:
        return "" if ranges.ever_changed else _constant_picture(walks)
    kept = [walk.features for walk in walks if walk.observations]
    if not kept:
        raise CannotJudgeError
    features = np.concatenate(kept)
    still = np.ptp(features, axis=0) == 0
    for cells in _maps(spaces):
        still[cells] = still[cells].all()
    if not still.any():
        return ""
    if _steps(walks) < FEWEST_STEPS or len(kept) < FEWEST_EPISODES:
        raise CannotJudgeError
    named = [f"{spaces.feature_names[one]} is always {about(features[0, one])}" for one in np.flatnonzero(still)]
    return (
        f"In {len(features):,} observations, {listed(named)}. See that step() updates what it shows, or leave it out. "
        + lead("all is well if only good play can change it")
    )


def duplicate_feature(walks: Sequence[Walk], spaces: Spaces) -> str:
    if spaces.is_image:
        return ""
    kept = [walk.features for walk in walks if walk.observations]
    if not kept:
        raise CannotJudgeError(NOT_FEATURES if _steps(walks) else "")
    columns, alike = np.ascontiguousarray(np.concatenate(kept).T) + 0.0, defaultdict(list)  # Adding turns −0 into 0.
    in_map = np.zeros(len(columns), bool)
    for cells in _maps(spaces):
        in_map[cells] = True
    for one in np.flatnonzero(np.ptp(columns, axis=1)).tolist():
        # Cells of a map often change together, so only those that hold a measurement are compared.
        if not in_map[one] or len(np.unique(columns[one])) > FEWEST_CHANGES:
            alike[zlib.crc32(columns[one].data), columns[one].sum()].append(one)
    groups = [group for group in alike.values() if len(group) > 1]
    if groups and (_steps(walks) < FEWEST_STEPS or len(kept) < FEWEST_EPISODES):
        raise CannotJudgeError
    shown = [group for group in groups if np.count_nonzero(np.diff(columns[group[0]])) >= FEWEST_CHANGES]
    if not shown:
        if groups or (_steps(walks) < FEWEST_STEPS and not alike):
            raise CannotJudgeError
        return ""
    named = [" = ".join(spaces.feature_names[one] for one in group[:8]) + " = …" * (len(group) > 8) for group in shown]
    return (
        f"In all of {columns.shape[1]:,} observations, {listed(named)}. See whether one of them was meant to show "
        f"something else. {lead('all is well if only good play can part them')}"
    )


def _maps(spaces: Spaces) -> list[slice]:
    """The features of each field that is taken for a map or a one-hot code."""
    ends = np.cumsum([0, *(math.prod(field.pooled_shape) for field in spaces.fields)]).tolist()
    return [
        slice(start, end)
        for field, start, end in zip(spaces.fields, ends, ends[1:], strict=False)
        if end - start > LARGEST_FIELD or len(field.shape) > 1
    ]


def _constant_picture(walks: Sequence[Walk]) -> str:
    if _steps(walks) < FEWEST_STEPS or len(walks) < FEWEST_EPISODES:
        raise CannotJudgeError
    return f"In {_steps(walks):,} steps, the picture never changed. See that step() draws it again."


def _steps(walks: Sequence[Walk]) -> int:
    return sum(len(walk.actions) for walk in walks)


def outside_bounds(walks: Sequence[Walk], ranges: Ranges) -> str:
    if (count := sum(walk.overshoot > SLIGHTLY for walk in walks)) <= RARELY * len(walks):
        if _steps(walks) < FEWEST_STEPS:
            raise CannotJudgeError
        return ""
    named = [
        f"{ranges.names[one]} ran from {ranges.low[one]:g} to {ranges.high[one]:g}, against its declared "
        f"{ranges.declared_low[one]:g} to {ranges.declared_high[one]:g}"
        for one in np.flatnonzero(ranges.overshoots(ranges.low, ranges.high))
    ]
    return f"{count:,} of {len(walks):,} episodes left the observation space: {listed(named)}. Widen it, or clip."


def no_reward(walks: Sequence[Walk]) -> str:
    if any(any(walk.rewards) for walk in walks):
        return ""
    if (steps := _steps(walks)) < FEWEST_STEPS:
        raise CannotJudgeError
    return (
        f"Every reward in {steps:,} steps of random play was 0, so an agent has nothing to learn from. See that step() "
        f"returns the reward. {lead('the goal may only be far off. Then start nearer to it, or reward progress')}"
    )


def limit_as_ending(walks: Sequence[Walk], spaces: Spaces) -> str:
    ended = [walk for walk in walks if walk.ended]
    lengths = Counter(len(walk.actions) for walk in ended if walk.terminated)
    limit = max((len(walk.actions) for walk in walks), default=0)
    by_chance = 2 * max(lengths[limit - 1], lengths[limit - 2])
    at_limit = [walk for walk in ended if len(walk.actions) == limit]
    if not all(one.terminated for one in at_limit):
        return ""
    if limit < SHORTEST_LIMIT or lengths[limit] < max(3, by_chance + 1):
        if len(ended) < FEWEST_ENDINGS:
            raise CannotJudgeError
        return ""
    kept = [walk.features[:-1] for walk in at_limit if walk.observations][:100]
    if len(kept) < 3:
        raise CannotJudgeError(
            f"episodes terminate at step {limit:,}, and the observation is too large to find a clock in"
        )
    if _shows_time(np.array(kept)):
        return ""
    return (
        f"{len(at_limit):,} of {len(ended):,} episodes gave terminated=True at exactly step {limit:,}, and the "
        "observation does not show the time. So the same state is sometimes worth nothing, for no reason that an agent "
        "can see. Return truncated=True there instead, or add the time left to the observation."
    )


def _shows_time(episodes: np.ndarray) -> bool:
    """Whether the features, as [episode, time, feature], distinguish an episode's last step from its other steps."""
    count, length, _ = episodes.shape
    spread = episodes.std((0, 1))
    scaled = (episodes - episodes.mean((0, 1)))[..., spread > 0] / spread[spread > 0]
    clocks = scaled[0][:, np.ptp(scaled, axis=0).max(0) < 1e-4]
    if (np.abs(clocks[:-1] - clocks[-1]) > 1e-4).any(1).all():
        return True
    if (scaled[:, -1].min(0) > scaled[:, :-1].max((0, 1))).any() or (
        scaled[:, -1].max(0) < scaled[:, :-1].min((0, 1))
    ).any():
        return True
    # A sum may count the steps, as the pieces on a board do.
    rows, time = (
        scaled.reshape(count * length, -1)[:2_000],
        np.tile(np.arange(length) - (length - 1) / 2, count)[:2_000],
    )
    return len(rows) > 2 * rows.shape[1] and bool(np.abs(rows @ np.linalg.lstsq(rows, time)[0] - time).max() < 0.5)


def pays_to_quit(walks: Sequence[Walk], spaces: Spaces) -> str:
    ended = [walk for walk in walks if walk.ended and walk.rewards]
    if len(ended) < FEWEST_ENDINGS:
        raise CannotJudgeError
    horizon = max(spaces.time_limit or 0, *(len(walk.actions) for walk in ended))
    ordinary = np.concatenate([walk.rewards[: -1 if walk.terminated else None] for walk in ended])
    if not len(ordinary):
        return ""
    early = [walk for walk in ended if walk.terminated and len(walk.actions) < horizon]
    failed = _failures(early, ordinary)
    if not failed:
        return ""
    if len(failed) < FEWEST_EPISODES:
        raise CannotJudgeError(f"only {len(failed)} of {len(ended):,} episodes ended in failure")
    quickest = sorted(failed, key=lambda walk: len(walk.actions))[: max(FEWEST_EPISODES, len(failed) // 10)]
    quitting = float(np.mean([sum(walk.rewards) for walk in quickest]))
    failed_seeds = {walk.seed for walk in failed}
    seen = [sum(walk.rewards) for walk in ended if walk.seed not in failed_seeds]
    going_on = max([float(np.quantile(ordinary, 0.9)) * horizon, *seen])
    if quitting <= going_on:
        return ""
    if {walk.success for walk in ended} == {False} and len(ended) < MANY_EPISODES:  # A rare success may pay more.
        raise CannotJudgeError(f"none of its {len(ended):,} episodes succeeded")
    return (
        f"Failing within {len(quickest[-1].actions):,} steps returns about {about(quitting)}, and going on for "
        f"{horizon:,} steps about {about(going_on)} at best. An agent will learn to fail quickly. Make failing cost "
        "more than the rest of an episode would, or add a reward for each step. "
        + lead("good play may earn more than any that the check saw")
    )


def _failures(early: Sequence[Walk], ordinary: np.ndarray) -> list[Walk]:
    """The episodes that ended in failure, according to `is_success` if the environment reports it.

    Otherwise a failure is an ending whose reward is at most the median of ordinary steps. If that reward also equals
    the best ordinary one, it counts only when some other ending pays more.
    """
    if any(walk.success is not None for walk in early):
        return [walk for walk in early if not walk.success]
    usual, best = np.median(ordinary), ordinary.max()
    with_prize = any(walk.rewards[-1] > best for walk in early)
    return [walk for walk in early if walk.rewards[-1] <= usual and (with_prize or walk.rewards[-1] < best)]


def cost_is_rewarded(walks: Sequence[Walk], rows: Sequence[Row], terms: Terms) -> str:
    for key, factor in terms.items():
        parts = [factor * numbers.get(key, 0.0) for _, numbers in rows]
        if COSTS.search(key) and min(parts) >= 0 and not re.search("sav|avoid|refund", key, re.IGNORECASE):
            formula = " ".join(term_label(*term) for term in terms.items()).removeprefix("+ ")
            return (
                f"The reward is {formula}, so {key} adds {about(float(np.mean(parts)))} to an average step, and an "
                f"agent will run it up. If it is a cost, change its sign. {lead('the check goes by its name')}"
            )
    if not terms and _steps(walks) < FEWEST_STEPS:
        raise CannotJudgeError
    if not rows and any(COSTS.search(key) for walk in walks for numbers in walk.numbers for key in numbers):
        raise CannotJudgeError("a wrapper rescales the rewards")
    return ""
