"""The runs of a comparison: which of them count, and over what span."""

import math
from collections.abc import Sequence
from statistics import median_high, median_low
from typing import NamedTuple

import numpy as np

from rlviz.compare.record import BROKEN, Record
from rlviz.compare.series import Span, is_finite

NEARLY = 1.01
"""Runs whose ends are within this factor end together. Parallel environments overshoot a target by a few steps."""


class Final(NamedTuple):
    value: float
    error: float = 0.0
    """The standard error over its episodes, or 0 where there is none to tell."""


class Entrant:
    """A run, and its points of the signal that is compared."""

    def __init__(self, record: Record, signal: str, axis: str) -> None:
        state, evaluated = record.state, signal == "eval_return"
        score = state.score if state and evaluated else None
        self.record, self.name, self.setup = record, record.name, record.setup
        self.status, self.ended = record.status, record.ended
        (self.x, self.y, self.series), (_, _, self.training) = record.plots([signal, "return"], axis)
        """`x` and `y` are as recorded, so perhaps not finite. `training` is the returns of its training episodes."""
        self.steps = state.step if state else 0
        self.length = float(record.along(axis, np.array([self.steps]))[0]) if state else 0.0
        """How far along the axis the run has trained."""
        self.evaluation: Final | None = None
        """The evaluation that the run ended with, if that is the signal's last point."""
        if score and is_finite(self.y[-1]):
            self.evaluation = Final(score.mean, score.error if math.isfinite(score.error) else 0.0)
        self.cut = evaluated and ("eval_cut_share" in record.metrics or bool(score and score.cut))
        """Whether any of the points rests on episodes that rlviz cut short."""
        self.lagging = signal == "return" and "return" in record.metrics
        """Whether its points are a running mean that another program logged."""

    def covers(self, place: float) -> bool:
        return self.series.span.start <= place * NEARLY and place <= self.series.span.stop


def counted(groups: Sequence[Sequence[Entrant]]) -> tuple[set[Entrant], Span | None]:
    """The runs that count, and the span that they share. It ends where the most runs have points."""
    groups = [[run for run in group if len(run.series)] for group in groups]
    if not (recorded := [run for group in groups for run in group]):
        return set(), None
    setting_it = _setting_the_span(groups) or recorded
    stops = {run.series.span.stop for run in setting_it}
    starts, ends = np.array([run.series.span for run in setting_it]).T
    stop = max(stops, key=lambda stop: (np.count_nonzero((starts <= stop * NEARLY) & (stop <= ends)), stop))
    runs = {run for run in recorded if run.covers(stop)}
    return runs, Span(min(max(run.series.span.start for run in runs), stop), stop)


def _setting_the_span(groups: Sequence[Sequence[Entrant]]) -> list[Entrant]:
    """Not a run that broke, or is catching up with its group's ended runs, or is far shorter than is usual.

    Length is in steps on every axis, since the best seeds may well be those with the fewest episodes.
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
