"""Reads a run's log incrementally, and decides which point each signal ends on.

The log's rows are not the whole of a signal. Its newest point, at the run's current step, may be kept in the facts:

- A pending mean is the mean of the values since the signal's last row. With it, even a short run has a point.
- The final evaluation of a finished run stands in for a periodic evaluation at the same step. It plays other episodes
  than the periodic ones, so charts draw it apart from their line.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from rlviz.core.downsampling import Curve
from rlviz.runs.store.log import HISTORY, Change, Log
from rlviz.runs.store.state import RunState

ROWS_AT_ONCE = 20_000


class SignalPoints(NamedTuple):
    """Every point of one signal. A `Curve` is the thinned counterpart, whose size is bounded."""

    steps: np.ndarray = np.empty(0)
    values: np.ndarray = np.empty(0)

    def extended(self, steps: ArrayLike, values: ArrayLike) -> "SignalPoints":
        """These points and some more, sorted by step."""
        steps, values = np.append(self.steps, steps), np.append(self.values, values)
        order = np.argsort(steps, kind="stable")
        return SignalPoints(steps[order], values[order])


Kept = TypeVar("Kept", Curve, SignalPoints)


def final_test(state: RunState) -> dict[str, float]:
    """The signals of the final evaluation on the test environment, if the run has had one."""
    return state.test.signals() if state.test and state.test.final else {}


def closing_points(state: RunState, newest: Mapping[str, float], final: Mapping[str, float]) -> dict[str, float]:
    """The value that each signal ends on at `state.step`, in place of any row of that signal at that step.

    `final` holds the final evaluation's signals. A pending mean counts only if it comes after its signal's newest
    row, whose step is in `newest`.
    """
    pending = {name: mean for name, mean in state.pending.items() if newest.get(name, -1) < state.step}
    return pending | dict(final) | final_test(state)


class LogReader(Generic[Kept]):
    """Follows a log with cursors, so each `read` costs only the rows that are new since the last one.

    `empty` chooses how signals are kept: `Curve()` thins them to bounded memory, and `SignalPoints()` keeps them whole.
    """

    def __init__(self, empty: Kept) -> None:
        self.changes: list[Change] = []
        self.metrics: dict[str, Kept] = {}
        self.episode_count, self.episodes = 0, np.empty((0, 3))
        """`episodes` has rows of (step, return, seconds). It stays empty in a reader that thins."""
        self.evaluations: dict[int, float | None] = {}
        """Every periodic `eval_return` by its step, to choose the best checkpoint by. Empty without checkpoints."""
        self.final: dict[str, float] = {}
        """The final evaluation's mean return and its signals from `info`, and the final test's signals."""
        self._empty: Kept = empty
        self._returns: Kept = empty
        self._all_but_last: dict[str, Kept] = {}
        """Each evaluation signal without its last row, since a point cannot be taken out of a thinned curve."""
        self._closing: dict[str, float] = {}
        self._epoch: str | None = None
        self._step, self._cursors = 0, dict.fromkeys(HISTORY, -1)

    def read(self, log: Log, state: RunState, *, detailed: bool = False) -> "LogReader[Kept]":
        """Catch up with the log, whose facts are `state`, and return the reader to use from now on.

        That is a new reader if the log was rewound, or if an older copy of the run has taken its place. With
        `detailed`, the final evaluation's standard error, episode count and share cut short are signals too.
        """
        is_ahead = state.step < self._step or any(last < self._cursors[table] for table, last in log.marks().items())
        if is_ahead or self._epoch not in (None, state.epoch):
            return LogReader(self._empty).read(log, state, detailed=detailed)
        self.changes = self.changes + log.changes(len(self.changes))
        self._cursors["changes"] = len(self.changes) or -1
        while episodes := log.episodes(self._cursors["episodes"], ROWS_AT_ONCE):
            rows = np.array(episodes, float)[:, [1, 2, 4]]
            self._returns = self._returns.extended(rows[:, 0], rows[:, 1])
            self.episodes = self.episodes if isinstance(self._empty, Curve) else np.vstack([self.episodes, rows])
            self.episode_count, self._cursors["episodes"] = self.episode_count + len(rows), episodes[-1][0]
        while metrics := log.metrics(self._cursors["metrics"], ROWS_AT_ONCE):
            self.add_metrics(row[1:] for row in metrics)
            if state.offers("checkpoints"):
                self.evaluations |= {step: value for _, step, name, value in metrics if name == "eval_return"}
            self._cursors["metrics"] = metrics[-1][0]
        self.final = {"eval_return": state.score.mean, **state.score.info_signals()} if state.score else {}
        self.final |= final_test(state)
        newest = {name: points.steps[-1] for name, points in self.metrics.items()}
        self._closing = closing_points(state, newest, state.score.signals() if state.score and detailed else self.final)
        self._step, self._epoch = state.step, state.epoch
        return self

    def add_metrics(self, rows: Iterable[tuple[float, str, float | None]]) -> None:
        """Take in rows of (step, name, value)."""
        points = defaultdict(list)
        for step, name, value in rows:
            points[name].append((step, value))
        for name, pairs in points.items():
            known, (steps, values) = self.metrics.get(name, self._empty), np.array(pairs, float).T
            if name.startswith(("eval", "test")):
                self._all_but_last[name] = known.extended(steps[:-1], values[:-1])
            self.metrics[name] = known.extended(steps, values)

    def names(self) -> list[str]:
        """The signals that have a point, and always "return"."""
        return [*self.metrics, *self._closing, "return"]

    def logged(self, name: str) -> Kept:
        """A signal's rows alone. "return" is the episodes' returns, unless a mean was logged in their place."""
        return self._returns if name == "return" and self.episode_count else self.metrics.get(name, self._empty)

    def points(self, name: str) -> Kept:
        """A signal's rows, followed by its pending mean or its final evaluation. Empty if it was not recorded."""
        logged = self.logged(name)
        if name not in self._closing:
            return logged
        replaces_last = name in self._all_but_last and logged.steps[-1] >= self._step
        return (self._all_but_last[name] if replaces_last else logged).extended([self._step], [self._closing[name]])

    def curve(self: "LogReader[Curve]", name: str) -> Curve:
        """`points` for a chart. If the signal ends on a final evaluation, `periodic` holds the curve without it."""
        return replace(self.points(name), periodic=self.logged(name)) if name in self.final else self.points(name)
