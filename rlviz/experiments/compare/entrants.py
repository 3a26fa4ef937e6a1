"""Decides which runs of a comparison are scored, and over what span of the axis."""

import math
from collections.abc import Sequence
from statistics import median_high, median_low
from typing import NamedTuple

import numpy as np

from rlviz.core.config.signals import TEST_RETURN
from rlviz.experiments.compare.record import BROKEN, Record
from rlviz.experiments.compare.series import NEARLY, Span, is_finite

EVALUATIONS = ("eval_return", TEST_RETURN)
"""The signals that periodic evaluations give, and that end on a final evaluation."""


class Final(NamedTuple):
    value: float
    error: float = 0.0
    """The standard error over the evaluation's episodes, or 0 if it is unknown."""


class Entrant:
    """A run, and its points of the signal that is compared."""

    def __init__(self, record: Record, signal: str, axis: str) -> None:
        state, evaluated = record.state, signal == "eval_return"
        score = record.final_score(signal)
        self.record, self.name, self.setup = record, record.name, record.setup
        self.status, self.ended = record.status, record.ended
        plot, training = record.plots([signal, "return"], axis)
        self.x, self.y = plot.x, plot.y
        """The recorded points, which may not be finite. The last is the final evaluation, if there is one."""
        self.series, self.span = plot.series, plot.span
        """`series` leaves out the final evaluation, which plays other episodes. `span` includes it."""
        self.training = training.series
        """The returns of its training episodes."""
        self.steps = state.step if state else 0
        self.length = float(record.along(axis, np.array([self.steps]))[0]) if state else 0.0
        """How far along the axis the run has trained."""
        self.evaluation: Final | None = None
        """The evaluation that the run ended with, if that is the signal's last point."""
        if signal in record.log.final and is_finite(self.y[-1]) and is_finite(self.x[-1]):
            error = score.error if score else math.nan
            self.evaluation = Final(record.log.final[signal], error if math.isfinite(error) else 0.0)
        self.quotable = bool(score and math.isfinite(score.quoted_error))
        """Whether that evaluation played enough episodes for its standard error to be shown."""
        self._episodes = np.array(score.returns if score else [])
        self.cut = evaluated and ("eval_cut_share" in record.log.metrics or bool(score and score.cut))
        """Whether any of the points rests on episodes that rlviz cut short."""
        self.lagging = signal == "return" and "return" in record.log.metrics
        """Whether its points are a running mean that another program logged."""

    def covers(self, place: float) -> bool:
        """Whether the run has started by that position on the axis, and has not ended before it."""
        return self.span.start <= place * NEARLY and place <= self.span.stop

    def ends_at(self, place: float) -> bool:
        """Whether the run has a final evaluation at or before that position on the axis."""
        return self.evaluation is not None and self.span.stop <= place * NEARLY

    def last_measured(self, place: float) -> float:
        """The position of the run's last point at or before `place`."""
        return self.span.stop if self.ends_at(place) else float(self.series.x[self.series.latest(place)])

    def measured(self) -> np.ndarray:
        """The signal's finite values, which bound a group's interval. For an evaluation, each final episode's return
        counts too.
        """
        values = np.r_[self.series.y, self.y[-1:], self._episodes]
        return values[is_finite(values)]


def counted(groups: Sequence[Sequence[Entrant]]) -> tuple[set[Entrant], Span | None]:
    """Return the runs to score, and the span that they share. The span ends where the most runs have points."""
    groups = [[run for run in group if len(run.series)] for group in groups]
    if not (recorded := [run for group in groups for run in group]):
        return set(), None
    setting_it = _setting_the_span(groups) or recorded
    stops = {run.span.stop for run in setting_it}
    starts, ends = np.array([run.span for run in setting_it]).T
    stop = max(stops, key=lambda stop: (np.count_nonzero((starts <= stop * NEARLY) & (stop <= ends)), stop))
    runs = {run for run in recorded if run.covers(stop)}
    # A run that was measured later than the others would be ahead for that alone, so a shared place is preferred.
    earliest = min(run.last_measured(stop) for run in runs)
    shared = all(earliest / NEARLY <= run.last_measured(earliest) <= earliest * NEARLY for run in runs)
    if shared and earliest * NEARLY < stop:
        stop = earliest
    return runs, Span(min(max(run.span.start for run in runs), stop), stop)


def _setting_the_span(groups: Sequence[Sequence[Entrant]]) -> list[Entrant]:
    """The runs whose lengths decide where the common span ends.

    Left out are runs that failed, runs that are still training while others in their group have ended, and runs that
    are far shorter than is usual. Length is measured in steps whatever the axis, since the best seeds may well have the
    fewest episodes.
    """
    sound = [
        [run for run in group if run.ended] or [run for run in group if run.status not in BROKEN] for group in groups
    ]
    if not (steps := [run.steps for group in sound for run in group]):
        return []
    found: list[Entrant] = []
    for group in filter(None, sound):
        least = median_high(run.steps for run in group) / 2 if len(group) > 1 else median_low(steps) / 4
        found += [run for run in group if run.steps >= least]
    return found
