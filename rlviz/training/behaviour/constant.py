"""`constant_policy`: one fixed action earns as much as the agent, and far more than random play."""

from collections.abc import Iterable, Sequence
from itertools import count

import numpy as np

from rlviz.core.wording import about, counted
from rlviz.envs.actions import Actions
from rlviz.runs.doctor.samples import differences
from rlviz.training.behaviour.arena import Arena, Episode, Sign, totals
from rlviz.training.behaviour.endings import Endings
from rlviz.training.evaluation.episodes import Choose, EvaluationEnv, Move, Player

ERROR_RATE, FAR = 0.025, 0.75
"""The fixed action must beat random play in a paired t-test, and by this many deviations of the paired differences."""
AS_MUCH, OWN_SIZE = 0.05, 0.1
"""The agent may lead the fixed action by this share of its gain over random play, and of the return's own size."""
BEGUN, LEARNED = 0.25, 0.6
"""The share of the fixed action's gain that the agent must have. One with less has simply not learned yet.

Between the two, the fixed action must also be one that a few other steps do not improve on.
"""
BURST, IMPROVES = 0.1, 0.05
"""Other actions replace it for this share of an episode. They improve on it if they gain this share of their losses."""
HEADROOM = 0.25
"""The task needs more than a fixed action if other play adds this share to its gain. The agent is then only stuck."""
TRIAL_EPISODES, MOST_OTHERS = 2, 6


def constant_policy(arena: Arena, endings: Endings, rivals: Iterable[Sequence[float]]) -> Sign | None:
    """`rivals` are the returns of other policies, such as the user's references, on the arena's seeds."""
    actions, own, random = arena.spaces.action_space, totals(arena.own), totals(arena.random)
    lead, best = differences(own.tolist(), random.tolist()), arena.spaces.best_return
    if lead.sign(ERROR_RATE) <= 0 or (best is not None and np.isclose(own.mean(), best)):
        return None
    taken = np.concatenate([one.actions for one in arena.own])
    trials = [(one, arena.series(fixed(arena, one), arena.seeds[:TRIAL_EPISODES])) for one in _likely(actions, taken)]
    numbers, trial = max(trials, key=lambda pair: totals(pair[1]).mean())
    if (own[: len(trial)] - totals(trial)).mean() > lead.mean / 2:
        return None
    played = arena.beside_own(fixed(arena, numbers))
    returns = totals(played)
    gain, behind = differences(returns.tolist(), random.tolist()), differences(own.tolist(), returns.tolist())
    is_behind = behind.mean > AS_MUCH * lead.mean or (
        behind.sign(0.05) > 0 and behind.mean > OWN_SIZE * abs(returns.mean())
    )
    if is_behind or gain.sign(ERROR_RATE) <= 0 or gain.mean < FAR * gain.deviation or lead.mean < BEGUN * gain.mean:
        return None
    if not all(arena.allows(actions.checked(numbers), moment.mask) for one in played for moment in one.moments[:-1]):
        return None
    if _headroom(arena, endings, played, [own, random, *map(np.array, rivals)]) > HEADROOM * gain.mean:
        return None
    if lead.mean < LEARNED * gain.mean and _can_be_improved(arena, numbers, played):
        return None
    label = actions.label_numbers(numbers) if actions.has_dimensions else actions.label(actions.encode(numbers))
    shared, shown = gain.episodes, arena.own[0]
    told = (
        f'Always taking the action "{label}" returns {about(returns[:shared].mean())}, where the agent returns '
        f"{about(own[:shared].mean())} and random play {about(random[:shared].mean())}, on the same "
        f"{counted(shared, 'episode')}. So its score does not show that it uses what it observes. This is only a lead: "
        "the task may be that easy, or the agent may be stuck. If that action is not what you want, look for an error "
        "that keeps its sign, or a cost that the reward leaves out."
    )
    return Sign("constant_policy", told, shown, (0, len(shown.actions) - 1), ("the fixed action", played[0]))


def fixed(arena: Arena, numbers: np.ndarray, but: range = range(0)) -> Player:
    """A player that always takes one action. It takes a random one where the mask bars that, and in the steps `but`."""

    def begin(env: EvaluationEnv, seed: int) -> Choose:
        draw, steps = env.random_actions(seed), count()

        def choose(observation: np.ndarray, mask: np.ndarray) -> Move:
            action = env.checked(numbers)
            return Move(action if next(steps) not in but and arena.allows(action, mask) else draw(mask))

        return choose

    return begin


def _can_be_improved(arena: Arena, numbers: np.ndarray, played: Sequence[Episode]) -> bool:
    """Whether bursts of random actions, at a different time in each of the episodes that it `played`, gain anything."""
    changes = []
    for number, episode in enumerate(played):
        first = number * len(episode) // len(played)
        burst = range(first, first + max(1, round(BURST * len(episode))))
        changes.append(arena.play(fixed(arena, numbers, burst), episode.seed).total - episode.total)
    return bool(np.maximum(changes, 0).sum() >= -IMPROVES * np.minimum(changes, 0).sum())


def _likely(actions: Actions, taken: np.ndarray) -> np.ndarray:
    """The fixed actions that are most like the agent's: its commonest, or else its median and the nearest corner."""
    if actions.is_whole:
        rows, counts = np.unique(taken, axis=0, return_counts=True)
        return rows[np.argsort(-counts)[:2]]
    (low, high), median = actions.bounds, np.median(taken, axis=0)
    corner = np.where(median - low < high - median, low, high)
    return np.unique([median, np.where(np.isfinite(corner), corner, median)], axis=0)


def _others(actions: Actions) -> np.ndarray:
    """A few fixed actions from the lowest to the highest."""
    low, high = np.nan_to_num(actions.bounds, posinf=1, neginf=-1)
    spread = np.linspace(low, high, MOST_OTHERS)
    return np.unique(spread.round() if actions.is_whole else spread, axis=0)


def _headroom(arena: Arena, endings: Endings, played: Sequence[Episode], rivals: list[np.ndarray]) -> float:
    """How much more than `played` an episode returns, if the best of all other play is picked for each seed."""
    others, returns = _others(arena.spaces.action_space), totals(played)
    rivals += [totals(arena.series(fixed(arena, one), arena.seeds, arena.budget / len(others))) for one in others]
    best = returns.copy()
    for rival in rivals:
        best[: len(rival)] = np.maximum(best[: len(rival)], rival[: len(best)])
    headroom = float((best - returns).mean())
    if not endings.is_goal(played[0]) and (finish := endings.finish(arena.own[0])) and finish.is_sure:
        return max(headroom, finish.episode.total - played[0].total)
    return headroom
