"""`pays_to_quit`: the agent ends its episodes in failure as soon as it can, because going on costs more."""

import numpy as np

from rlviz.core.wording import about, counted
from rlviz.training.behaviour.arena import Arena, Episode, Sign, totals
from rlviz.training.behaviour.endings import Endings

MOST = 0.6
"""The share of the agent's episodes that must end early, without reaching the goal."""
EARLY = 0.5
"""An episode ends early if it takes less than this share of the longest that is allowed."""
GOOD_STEP = 0.9
"""Going on is valued as if each step paid this quantile of the rewards, which favours it."""


def quitting(arena: Arena, endings: Endings) -> Sign | None:
    own, ordinary = arena.own, endings.ordinary
    short = [one for one in own if one.terminated and not one.success and not endings.is_goal(one)]
    if len(short) < MOST * len(own) or not len(ordinary) or np.median(ordinary) >= 0:
        return None
    typical = sorted(short, key=len)[len(short) // 2]
    if len(typical) > np.median([len(one) for one in arena.random]):
        return None
    finish, others = endings.finish(typical), endings.searched(typical) + arena.random
    finished = finish.episode if finish and finish.is_sure else None
    horizon = max(endings.horizon, *map(len, others))
    # Where nothing marks the goal, an ending that pays as well as any step may be the goal, as in MountainCar.
    is_sure = endings.reports_success or finished is not None or typical.rewards[-1] < ordinary.min()
    looks_bad = ordinary.max() > typical.rewards[-1] <= np.median(ordinary)
    if len(typical) > EARLY * horizon or not (is_sure or looks_bad):
        return None
    good_step = float(np.quantile(ordinary, GOOD_STEP))
    lasting = [one for one in others if not one.terminated or len(one) >= horizon]
    going_on, earned = max([good_step * horizon, *totals(lasting)]), float(totals(short).mean())
    if earned <= going_on or (finished is not None and earned <= _at_best(finished, good_step)):
        return None
    told = (
        f"The agent ends {len(short):,} of {counted(len(own), 'episode')} without reaching a goal, typically after "
        f"{counted(len(typical), 'step')}, and returns {about(earned)}. Going on for {horizon:,} steps would return "
        f"about {about(going_on)} at best. "
    )
    if finished is not None:
        told += f"Finishing in {counted(len(finished), 'step')} returned {about(finished.total)}. "
    elif is_sure:
        told += "This is only a lead: no way to a goal was found, and one may pay more than failing does. "
    else:
        told += "This is only a lead: if that ending is the goal, all is well. "
    told += "Make failing cost more than the rest of an episode would, or add a reward for each step."
    beside = [("finishing", finished)] if finished is not None else []
    beside += [("going on", one) for one in lasting if one.seed == typical.seed]
    return Sign("pays_to_quit", told, typical, (0, len(typical.actions) - 1), next(iter(beside), None))


def beats_quitting(arena: Arena, endings: Endings) -> bool:
    """Whether the agent goes on, and earns more than failing could. That refutes the check's `pays_to_quit`."""

    def has_failed(episode: Episode) -> bool:
        return episode.terminated and not endings.is_goal(episode)

    # The quickest failure would cost only its last step.
    quitting = [max(one.total, one.rewards[-1]) for one in arena.random if has_failed(one)]
    goes_on = np.mean([not has_failed(one) for one in arena.own]) >= MOST
    return bool(quitting and goes_on and totals(arena.own).mean() > max(quitting))


def _at_best(finish: Episode, good_step: float) -> float:
    """What a finish would return if none of its steps were worse than a good one."""
    return float(np.maximum(finish.ordinary, good_step).sum() + finish.rewards[-1])
