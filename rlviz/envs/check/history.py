"""The mistakes that show when an episode's past predicts what its observation does not.

These rules return and raise as those in `episodes` do.
"""

import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from rlviz.core.wording import about
from rlviz.envs import Spaces
from rlviz.envs.actions import Choices
from rlviz.envs.check.coverage import NOT_FEATURES, SUSPECTED, CannotJudgeError, lead
from rlviz.envs.check.play import Action, Walk
from rlviz.envs.check.regression import Regression

FEWEST_STEPS, FEWEST_EPISODES = 1_000, 12
FEWEST_TO_NAME = 5_000
"""In fewer steps, a reward that is only hard to fit passes for hidden state."""
MOST_ROWS, MOST_EPISODES = 12_000, 1_500
MOST_FEATURES, MOST_LEVELS = 128, 16
"""Limits on the features that are fitted, and on the values of a category or an action that get an input each."""
LAGS, AVERAGED = 5, 12
"""How many earlier steps the past holds one by one, and over how many steps it averages."""
Needs = tuple[tuple[float, float], ...]
"""Pairs of a gain and a factor. The past must explain that much more of the variance, and divide the rest by that."""
FOR_REWARD: Needs = ((0.2, 1.4), (0.08, 5))
FOR_OTHERS: Needs = ((0.35, 4),)
"""A feature's change takes more, since it may have no bearing on the reward. So does a last reward, with fewer rows."""
STILL_LEARNING = 1.3
"""If a third of the episodes give this many times the error, the fit lacks data and not inputs."""
TOTALS = re.compile(r"cum|running|so_far|tally|total$|score|return|profit|pnl|earn|(ep.*|total|sum)_rew|reward_sum")
HOLDINGS = re.compile(r"worth|wealth|equity|capital|cash|money|portfolio|account|^_*balance$")
"""Match the names of attributes that hold a running total: one that starts from 0, and one that need not."""
ONLY_THE_STEP = "Return what this step alone earned, since the agent sums the rewards itself."


class Steps:
    """The steps of random play as rows, with every third pair of episodes held out."""

    def __init__(self, walks: Sequence[Walk], spaces: Spaces, choices: Choices) -> None:
        if spaces.is_image or spaces.shape[0] > MOST_FEATURES:
            raise CannotJudgeError(NOT_FEATURES)
        self._walks = [walk for walk in walks if walk.observations and walk.actions][:MOST_EPISODES]
        self._spaces, self._choices = spaces, choices
        count = sum(len(walk.actions) for walk in self._walks)
        if count < FEWEST_STEPS or len(self._walks) < FEWEST_EPISODES:
            raise CannotJudgeError
        rng = np.random.default_rng(0)
        self._kept = [rng.random(len(walk.actions)) < MOST_ROWS / count for walk in self._walks]
        self.held_out = self.of(lambda walk: np.full(len(walk.actions), walk.seed % 6 < 2))
        if self.held_out.all() or not self.held_out.any():
            raise CannotJudgeError
        self.time = self.of(lambda walk: np.arange(len(walk.actions)))
        self.rewards = self.of(lambda walk: np.array(walk.rewards))
        self.is_last = self.of(lambda walk: (np.arange(len(walk.actions)) == len(walk.actions) - 1) & walk.ended)
        self.before, self.after = self.of(lambda walk: walk.features[:-1]), self.of(lambda walk: walk.features[1:])
        self.present = np.column_stack([self.before, self._categories(), self.of(self.actions)])

    def of(self, column: Callable[[Walk], np.ndarray]) -> np.ndarray:
        """Gather a function's rows, of which it gives one for each step of a walk."""
        return np.concatenate([column(walk)[kept] for walk, kept in zip(self._walks, self._kept, strict=True)])

    def regression(self, *more: np.ndarray, rows: np.ndarray | slice = slice(None)) -> Regression:
        """A fit to the observation, the action and any `more` inputs."""
        return Regression(np.column_stack([self.present, *more])[rows], self.held_out[rows], self.before.shape[1])

    def actions(self, walk: Walk) -> np.ndarray:
        choices, places = self._choices, np.array(walk.actions)
        values = choices.value_indices(places - choices.starts if choices.encoded_shape else places[:, 0])
        if choices.is_whole and sum(choices.sizes) <= MOST_LEVELS:
            return np.column_stack([np.eye(size)[column] for size, column in zip(choices.sizes, values.T, strict=True)])
        return values - (np.array(choices.sizes) - 1) / 2

    def earlier_actions(self, walk: Walk) -> np.ndarray:
        actions = self.actions(walk)
        return np.column_stack([_lagged(actions, lag) for lag in range(1, LAGS + 1)])

    def past(self, walk: Walk) -> np.ndarray:
        """What a memory could hold at each step: recent observations, actions and rewards, and their averages."""
        seen, actions, rewards = walk.features[:-1], self.actions(walk), np.array(walk.rewards)[:, None]
        changes, last_paid, paid = seen - _lagged(seen, 1, seen[0]), dict[Action, float](), []
        for action, reward in zip(walk.actions, walk.rewards, strict=True):
            paid.append(last_paid.get(action, 0.0))
            last_paid[action] = reward
        sums = _lagged(np.column_stack([actions, rewards, changes]), 1).cumsum(0)
        means = (sums - _lagged(sums, AVERAGED)) / np.arange(len(sums)).clip(1, AVERAGED)[:, None]
        parts = [changes, np.broadcast_to(seen[0], seen.shape), means, sums[:, : actions.shape[1]], paid]
        parts += [_lagged(seen, lag) for lag in range(1, LAGS + 1) if seen.shape[1] <= 3]
        return np.column_stack([*parts, self.earlier_actions(walk), _lagged(rewards, 1), _lagged(rewards, 2)])

    def _categories(self) -> np.ndarray:
        levels = [(one, level) for one, level in enumerate(self._spaces.levels) if level and len(level) <= MOST_LEVELS]
        flags = [self.before[:, one] == value for one, level in levels for value in level]
        return np.reshape(flags[:MOST_FEATURES], (-1, len(self.before))).T


def _lagged(rows: np.ndarray, lag: int, first: float | np.ndarray = 0.0) -> np.ndarray:
    return np.concatenate([np.broadcast_to(first, (lag, rows.shape[1])), rows])[: len(rows)]


def hidden_state(walks: Sequence[Walk], spaces: Spaces, choices: Choices) -> str:
    steps = Steps(walks, spaces, choices)
    for what, alone, with_past in _told_by_the_past(steps, spaces):
        return (
            f"The observation and the action explain {max(0, 1 - alone):.0%} of the variance of {what}, and with the "
            f"earlier steps of the episode {1 - with_past:.0%}. So something that matters is not in the observation. "
            "Add it, or train a recurrent policy: pg with --set recurrent=gru. "
            + lead("the observation may hold it in a form that the check's simple models could not fit")
        )
    return ""


def _told_by_the_past(steps: Steps, spaces: Spaces) -> Iterator[tuple[str, float, float]]:
    """Yield what the past predicts much better, with the share of its variance that is left without it and with it."""
    past, ordinary = steps.of(steps.past), ~steps.is_last
    # A few large rewards would hide the rest, so they are clipped, and episodes' last steps get a test of their own.
    if ordinary.sum() >= FEWEST_STEPS / 2:
        moved = _moved_by_earlier_actions(steps)
        targets = np.column_stack([steps.rewards, (steps.after - steps.before)[:, moved]])[ordinary]
        names = ["the reward", *(f"the next change in {spaces.feature_names[one]}" for one in moved)]
        needs = [FOR_REWARD] + [FOR_OTHERS] * len(moved)
        fits = steps.regression(rows=ordinary), steps.regression(past, steps.time, rows=ordinary)
        clipped = targets.clip(*np.quantile(targets, [0.005, 0.995], axis=0))
        yield from _compared(*fits, clipped, steps, ordinary, names, needs)
    if (last := steps.is_last).sum() >= 200 and not steps.rewards[ordinary].any():
        fits = steps.regression(steps.time, rows=last), steps.regression(past, steps.time, rows=last)
        yield from _compared(*fits, steps.rewards[last, None], steps, last, ["the last reward"], [FOR_OTHERS])


def _compared(
    alone: Regression,
    with_past: Regression,
    targets: np.ndarray,
    steps: Steps,
    rows: np.ndarray,
    names: Sequence[str],
    needs: Sequence[Needs],
) -> Iterator[tuple[str, float, float]]:
    held_out = steps.held_out[rows]
    if min(held_out.sum(), (~held_out).sum()) < 2:
        return
    variances = np.maximum(targets[held_out].var(0), targets.var(0))
    if not (varied := np.flatnonzero(np.ptp(targets, axis=0) > 1e-4 * np.abs(targets).max(0))).size:
        return
    quick = [fit.quick_errors(targets[:, varied]) / variances[varied] for fit in (alone, with_past)]
    # The quick fit clears most environments. Trees are grown only for the few targets that it does not.
    gains = dict(zip(varied.tolist(), quick[0] - quick[1], strict=True))
    pairs = zip(gains, *quick, strict=True)
    suspects = [
        one for one, ours, theirs in pairs if any(ours > gain and ours - theirs > gain / 2 for gain, _ in needs[one])
    ]
    if suspects and len(rows) < FEWEST_TO_NAME:
        raise CannotJudgeError(SUSPECTED)
    for one in sorted(suspects, key=lambda one: (one > 0, -gains[one]))[:3]:
        target, variance = targets[:, one], variances[one]
        if (left := min(1.0, alone.best_error(target) / variance)) <= min(gain for gain, _ in needs[one]):
            continue
        with_it = with_past.best_error(target) / variance
        is_much = any(with_it <= min(left - gain, left / factor) for gain, factor in needs[one])
        if is_much and (left > 0.5 or alone.with_fewer_rows().best_error(target) < STILL_LEARNING * left * variance):
            yield names[one], left, with_it
        elif is_much:
            raise CannotJudgeError(f"it had too little play to learn {names[one]} from the observation")


def _moved_by_earlier_actions(steps: Steps) -> list[int]:
    """The features whose change is correlated with earlier actions, in the episodes that draw each action anew."""
    rows = steps.of(lambda walk: np.full(len(walk.actions), walk.uniform)) & (steps.time >= 1)
    actions, changes = steps.of(steps.earlier_actions)[rows], (steps.after - steps.before)[rows]
    if len(actions) < 20 * actions.shape[1]:
        return []
    actions, changes = actions - actions.mean(0), changes - changes.mean(0)
    explained = (actions @ np.linalg.lstsq(actions, changes)[0]).var(0)
    return np.flatnonzero(explained > (0.05 + actions.shape[1] / len(actions)) * changes.var(0)).tolist()


def cumulative_reward(walks: Sequence[Walk], spaces: Spaces, choices: Choices) -> str:
    """Report a reward that is the one before it plus a little, unless it measures the state, as a distance does."""
    # A last step may add a prize or a penalty of quite another size.
    series = [np.array(walk.rewards[: -1 if walk.terminated else None]) for walk in walks]
    series = [rewards for rewards in series if len(rewards) > 1]
    if sum(len(walk.rewards) for walk in walks) < FEWEST_STEPS:
        raise CannotJudgeError
    if not series or len(np.unique(np.concatenate(series))) < 3:
        return ""
    firsts, rewards = np.array([one[0] for one in series]), np.concatenate(series)
    changes = np.concatenate([np.diff(one) for one in series])
    if _size(changes) > 0.6 * _size(np.concatenate([one - one[0] for one in series])):
        return ""
    longest = max(series, key=lambda one: abs(one[-1] - one[0]))
    course = (
        f"In {len(longest):,} steps of one episode the reward went from {about(longest[0])} to {about(longest[-1])}"
    )
    if name := _attribute_that_is_the_reward(walks, HOLDINGS):
        return f"{course}, and it is always {name}. Return the change in that, since the agent sums the rewards itself."
    if _size(firsts) > min(4 * _size(changes), 0.5 * _size(rewards)):
        return ""
    if name := _attribute_that_is_the_reward(walks, TOTALS):
        return f"{course}, and it is always {name}. {ONLY_THE_STEP}"
    level = lead("it may be a level that matters at every step, such as a queue's length")
    rises, falls = (np.count_nonzero(sign * changes > 0) for sign in (1, -1))
    if len(series) >= 5 and max(rises, falls) >= 30 and min(rises, falls) <= max(rises, falls) / 500:
        way = "rose" if rises > falls else "fell"
        return f"{course}. It {way} in other episodes too, and hardly ever turned back. {ONLY_THE_STEP} {level}"
    if not _change_is_simpler(Steps(walks, spaces, choices)):
        return ""
    return f"{course}. Its change is far easier to predict than its value. {ONLY_THE_STEP} {level}"


def _size(numbers: np.ndarray) -> float:
    return float(np.sqrt(np.mean(numbers**2)))


def _attribute_that_is_the_reward(walks: Sequence[Walk], names: re.Pattern[str]) -> str:
    """The name of a matching attribute that equalled the last reward after each of several episodes, or ""."""
    ends = [(walk.rewards[-1], later.before) for walk, later in pairwise(walks) if walk.rewards and later.before]
    ends = [(reward, state) for reward, state in ends if reward]
    for place in ends[0][1] if len(ends) >= 3 else ():
        if names.search(name := str(json.loads(place)[-1])):
            values = [(reward, state.get(place, {}).get("value")) for reward, state in ends]
            values = [(reward, value.get("scalar") if isinstance(value, dict) else value) for reward, value in values]
            same = [isinstance(v, int | float | np.ndarray) and math.isclose(r, v, rel_tol=1e-5) for r, v in values]
            if all(same):
                return f"self.{name}"
    return ""


def _change_is_simpler(steps: Steps) -> bool:
    rows = ~steps.is_last
    rewards, changes = steps.rewards[rows], steps.of(lambda walk: np.diff(walk.rewards, prepend=0))[rows]
    # A total mostly follows the time, which says nothing about whether it is a measure of the state.
    time = steps.time[rows]
    spread = np.var(rewards - (np.bincount(time, rewards) / np.maximum(np.bincount(time), 1))[time])
    fit = steps.regression(steps.after, rows=rows)
    if fit.quick_errors(rewards[:, None])[0] <= 0.1 * spread:
        return False
    of_value, of_change = fit.best_error(rewards), fit.best_error(changes)
    unexplained = of_value / max(spread, 1e-30)
    is_simpler = unexplained > 0.5 or of_change < unexplained * changes.var()
    return bool(unexplained > 0.1 and of_value > 4 * of_change and is_simpler)
