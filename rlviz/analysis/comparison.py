"""Groups of runs, measured on one signal over the span that they share."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rlviz.analysis import statistics
from rlviz.analysis.groups import Grouping, Setup, gathered
from rlviz.analysis.series import Series, Span, aligned, averaged, common_span, first_reaching
from rlviz.errors import unknown
from rlviz.spec.signals import Signal

RETURNS = ("eval_return", "return")
"""The signals of which more is better."""
BROKEN = ("failed", "interrupted")
FINAL_SHARE = 0.1
THRESHOLD_SHARE = 0.9


@dataclass(frozen=True, eq=False)
class Entrant:
    """A run, and its points of the signal that is compared."""

    setup: Setup
    status: str
    ended: bool
    """Whether it came to an orderly end, and no more is expected of it."""
    x: np.ndarray
    y: np.ndarray
    """As recorded, so perhaps not finite."""
    series: Series
    length: float
    """How far along the axis the run has trained."""
    error: str = ""
    forked: bool = False
    lagging: bool = False
    """Whether its points are a running mean that another program logged."""

    @property
    def name(self) -> str:
        return self.setup.name


class Estimate(NamedTuple):
    """An interquartile mean over seeds, and its bootstrap interval."""

    value: float
    low: float
    high: float


class Line(NamedTuple):
    x: np.ndarray
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True)
class Scores:
    """Each array has a number for each independent seed."""

    line: Line
    """It runs as far as this group's runs do, which may be past the common span."""
    areas: np.ndarray
    finals: np.ndarray
    arrivals: np.ndarray | None = None
    """Where each seed first reached the threshold. Infinity for one that had not by the end of the span."""

    @property
    def area(self) -> Estimate:
        return _estimate(self.areas)

    @property
    def final(self) -> Estimate:
        return _estimate(self.finals)

    @property
    def reached(self) -> int | None:
        return None if self.arrivals is None else int(np.isfinite(self.arrivals).sum())

    @property
    def arrival(self) -> float | None:
        """The median over all seeds, so it is known only if more than half of them arrived."""
        median = math.inf if self.arrivals is None else float(np.median(self.arrivals))
        return median if math.isfinite(median) else None


@dataclass(frozen=True)
class Group:
    label: str
    runs: list[Entrant]
    seeds: list[list[Entrant]]
    """The runs that count. Those that share a seed are averaged into one."""
    scores: Scores | None
    contrast: statistics.Contrast | None = None
    """None for the baseline."""

    @property
    def counted(self) -> list[Entrant]:
        return [run for seed in self.seeds for run in seed]


@dataclass(frozen=True)
class Comparison:
    signal: Signal
    axis: str
    """One of steps, episodes and seconds."""
    grouping: Grouping
    groups: list[Group]
    baseline: Group
    span: Span | None
    threshold: float | None

    @property
    def runs(self) -> list[Entrant]:
        return [run for group in self.groups for run in group.runs]


def compare(
    runs: Mapping[str, Entrant],
    grouping: Grouping,
    signal: Signal,
    axis: str,
    *,
    baseline: str | None = None,
    threshold: float | None = None,
) -> Comparison:
    """The verdict rests on the area under the curve, whatever the other numbers say."""
    members = {label: [runs[setup.name] for setup in setups] for label, setups in grouping.groups.items()}
    baseline = baseline or next(iter(members))
    if baseline not in members:
        raise unknown("baseline", baseline, members)
    counted, span = _counted(list(members.values()))
    seeds = {
        label: gathered((run for run in group if run in counted), lambda run: run.setup.seed)
        for label, group in members.items()
    }
    curves = {label: _seed_curves(group) for label, group in seeds.items() if group}
    scores = {label: _scores(group, span) for label, group in curves.items()} if span else {}
    if span and threshold is None and signal.name in RETURNS:
        threshold = _threshold([one.line for one in scores.values()], span)
    if span and threshold is not None:
        arrivals = _arrivals(curves, signal, span, threshold)
        scores = {label: replace(one, arrivals=arrivals[label]) for label, one in scores.items()}
    areas = {label: scores[label].areas if label in scores else np.empty(0) for label in members}
    contrasts = _contrasts(areas, baseline)
    groups = {
        label: Group(label, group, seeds[label], scores.get(label), contrasts.get(label))
        for label, group in members.items()
    }
    return Comparison(signal, axis, grouping, list(groups.values()), groups[baseline], span, threshold)


def _counted(groups: Sequence[Sequence[Entrant]]) -> tuple[set[Entrant], Span | None]:
    """The runs that cover the common span, and that span.

    A run that broke does not shorten it, and nor does one that is catching up with its group's ended runs.
    """
    groups = [[run for run in group if len(run.series)] for group in groups]
    if not (recorded := [run for group in groups for run in group]):
        return set(), None
    setting_it: list[Entrant] = []
    for group in groups:
        setting_it += [run for run in group if run.ended] or [run for run in group if run.status not in BROKEN]
    stop = min(run.series.span.stop for run in setting_it or recorded)
    counted = [run for run in recorded if run.series.span.stop >= stop]
    span = common_span([run.series for run in counted])
    return set(counted if span else ()), span


def _seed_curves(seeds: Sequence[Sequence[Entrant]]) -> list[Series]:
    span = common_span([run.series for seed in seeds for run in seed])
    assert span, "Runs that count cover the common span."
    return [averaged([run.series for run in seed], span) for seed in seeds]


def _scores(curves: Sequence[Series], span: Span) -> Scores:
    x, values = aligned(curves, common_span(curves) or span)
    line = Line(x, statistics.interquartile_mean(values), *statistics.bootstrap_band(values))
    end = Span(span.stop - FINAL_SHARE * (span.stop - span.start), span.stop)
    return Scores(line, _means(curves, span), _means(curves, end))


def _means(curves: Sequence[Series], span: Span) -> np.ndarray:
    """Rounded, or equal curves with other recorded places would differ in the last bit, and ranks would see it."""
    return np.array([float(f"{curve.mean(span):.9g}") for curve in curves])


def _estimate(scores: np.ndarray) -> Estimate:
    return Estimate(float(statistics.interquartile_mean(scores)), *statistics.bootstrap_band(scores).tolist())


def _threshold(lines: Sequence[Line], span: Span) -> float | None:
    """Most of the way from the lowest point of any group's line to the highest, as a round number."""
    values = np.concatenate([line.value[line.x <= span.stop] for line in lines])
    if not len(values) or np.isclose(values.min(), values.max(), rtol=1e-9, atol=0):
        return None
    rise = float(np.ptp(values))
    return round(float(values.min()) + THRESHOLD_SHARE * rise, 1 - math.floor(math.log10(rise)))


def _arrivals(curves: Mapping[str, list[Series]], signal: Signal, span: Span, level: float) -> dict[str, np.ndarray]:
    """A signal other than a return has to fall to a level that it starts above."""
    starts = [curve.y[0] for group in curves.values() for curve in group]
    falling = signal.name not in RETURNS and float(np.median(starts)) > level
    return {
        label: np.array([first_reaching(curve, span.stop, level, falling=falling) for curve in group])
        for label, group in curves.items()
    }


def _contrasts(areas: Mapping[str, np.ndarray], baseline: str) -> dict[str, statistics.Contrast]:
    others = {label: scores for label, scores in areas.items() if label != baseline}
    return dict(zip(others, statistics.contrasts(list(others.values()), areas[baseline]), strict=True))
