"""Groups of runs, measured on one signal over the span that they share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rlviz.core.config.signals import TEST_RETURN, Signal
from rlviz.core.errors import RlvizError, unknown
from rlviz.experiments.compare import statistics
from rlviz.experiments.compare.entrants import EVALUATIONS, Entrant, Final, counted
from rlviz.experiments.compare.groups import TEST, Grouping, differing, gathered, grouped, is_of_task
from rlviz.experiments.compare.record import Record, default_signal, signals_of
from rlviz.experiments.compare.series import Series, Span, aligned, averaged, common_span, first_reaching, head_starts
from rlviz.experiments.compare.statistics import Bounds, Contrast, Estimate

RETURNS = (*EVALUATIONS, "return", "eval_success_rate", "success_rate")
"""The signals for which a higher value is better."""
FINAL_SHARE = 0.1
THRESHOLD_SHARE = 0.9
STRETCHES = 20
""""Learns sooner" is judged on the means over this many equal intervals, so that one lucky episode decides nothing."""

Seeds = Sequence[Sequence[Entrant]]


class Line(NamedTuple):
    x: np.ndarray
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass
class Scores:
    """One group's scores. Each array has a number, or a row, for each independent seed."""

    line: Line
    """The group's interquartile mean and its band. It goes as far as the group's runs, even past the common span."""
    areas: np.ndarray
    finals: np.ndarray
    errors: np.ndarray
    """The standard errors of `finals`."""
    possible: Bounds
    """The lowest and the highest value that these runs measured. No interval goes past them."""
    progress: np.ndarray | None = None
    """Each seed's mean return in each of the `STRETCHES` intervals."""
    arrivals: np.ndarray | None = None
    """Where each seed first reached the threshold. Infinity for one that had not by the end of the span."""

    @property
    def area(self) -> Estimate:
        return statistics.estimate(self.areas, None, self.possible)

    @property
    def final(self) -> Estimate:
        return statistics.estimate(self.finals, self.errors, self.possible)

    @property
    def reached(self) -> int | None:
        return None if self.arrivals is None else int(np.isfinite(self.arrivals).sum())

    @property
    def arrival(self) -> float | None:
        """The median position at which the seeds reached the threshold, or None unless more than half of them did."""
        median = math.inf if self.arrivals is None else float(np.median(self.arrivals))
        return median if math.isfinite(median) else None


class Answers(NamedTuple):
    """The results of one group against the baseline, on the two questions that the verdict answers."""

    course: Contrast
    """Whether the group learns sooner. For a signal where higher is not better, whether it is higher on average."""
    end: Contrast
    more_is_better: bool


@dataclass(eq=False)
class Group:
    label: str
    runs: list[Entrant]
    seeds: list[list[Entrant]]
    """The runs that are scored, in one list for each seed. Runs that share a seed are averaged into one."""
    scores: Scores | None = None
    contrast: Contrast | None = None
    """The test of the area under the curve, taken alone. Like `answers`, it is None for the baseline."""
    answers: Answers | None = None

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

    @property
    def counted(self) -> list[Entrant]:
        return [run for group in self.groups for run in group.counted]


def compare_records(
    records: Sequence[Record],
    *,
    by: Sequence[str] = (),
    signal: str | None = None,
    axis: str = "steps",
    baseline: str | None = None,
    threshold: float | None = None,
) -> Comparison:
    """Group the runs, score each group on one signal, and test each against the baseline.

    `baseline` is a group's label, or the name of one of its runs. By default it is a tuning's defaults, or else the
    first group that has a scored run.
    """
    signals, signal = signals_of(records), signal or default_signal(records)
    if signal not in signals:
        raise unknown("signal", signal, signals)
    if threshold is not None and not math.isfinite(threshold):
        raise RlvizError(f"The threshold must be a finite number, not {threshold}.")
    grouping = grouped([record.setup for record in records], by)
    runs = {record.name: Entrant(record, signal, axis) for record in records}
    members = {label: [runs[setup.name] for setup in setups] for label, setups in grouping.groups.items()}
    if baseline and baseline not in members:
        baseline = {run.name: label for label, group in members.items() for run in group}.get(baseline, baseline)
        if baseline not in members:
            raise unknown("baseline", baseline, members)
    counting, span = counted(list(members.values()))
    groups = [
        Group(label, group, gathered((run for run in group if run in counting), lambda run: run.setup.seed))
        for label, group in members.items()
    ]
    scored = [group for group in groups if group.seeds]
    usual = [group for group in scored if group.runs[0].record.has_defaults]
    base = next((group for group in groups if group.label == baseline), (usual or scored or groups)[0])
    if span:
        threshold = _score(scored, signals[signal], span, threshold)
    _test([group for group in groups if group is not base], base, signals[signal])
    return Comparison(signals[signal], axis, grouping, groups, base, span, threshold)


def more_is_better(signal: Signal, groups: Sequence[Group]) -> bool:
    """Whether a higher value means a better agent: the signal is one of `RETURNS`, and all the runs share one task."""
    runs = [run.setup for group in groups for run in group.counted]
    return signal.name in RETURNS and not tasks_differ(signal.name, differing(runs))


def tasks_differ(signal: str, keys: Sequence[str]) -> bool:
    """Whether runs that differ in these keys have measured the signal on different tasks."""
    return any(map(is_of_task, keys)) or (signal == TEST_RETURN and TEST in keys)


def starts_late(span: Span) -> bool:
    """Whether a span misses the first half of training, as when a slow environment allows only a few evaluations."""
    return span.start > span.stop / 2


def paces(scores: Sequence[Scores]) -> list[np.ndarray]:
    """For each group, each seed's score for learning soon (see `head_starts`). If a group has no curves, all tie."""
    rows = [one.progress for one in scores if one.progress is not None]
    if len(rows) < len(scores):
        return [np.zeros(len(one.areas)) for one in scores]
    return np.split(_rounded(head_starts(np.concatenate(rows))), np.cumsum([len(one) for one in rows[:-1]], dtype=int))


def _score(groups: Sequence[Group], signal: Signal, span: Span, threshold: float | None) -> float | None:
    """Set each group's `scores`, and return the threshold.

    For a return, a default threshold is chosen if none is given.
    """
    stretch = _curves_span([run.series for group in groups for run in group.counted], span)
    curves = [_seed_curves(group.seeds, stretch.stop, lambda run: run.series) for group in groups]
    progress = _progress(groups, span, stretch) if signal.name in RETURNS else {}
    for group, own in zip(groups, curves, strict=True):
        areas = _rounded(np.array([curve.mean(stretch) for curve in own]))
        group.scores = _scores(group, areas, span, progress.get(group))
    if threshold is None and signal.name in RETURNS:
        threshold = _threshold([_line(own).value for own in curves])
    if threshold is not None:
        # A signal other than a return has to fall to a level that it starts above.
        start = float(np.median([curve.y[0] for own in curves for curve in own]))
        falling = signal.name not in RETURNS and start > threshold
        for scores, own in zip((group.scores for group in groups if group.scores), curves, strict=True):
            scores.arrivals = np.array([first_reaching(curve, threshold, falling=falling) for curve in own])
    return threshold


def _curves_span(curves: Sequence[Series], span: Span) -> Span:
    """Shorten a span to end at the last point that any curve has in it. Beyond that are only final evaluations."""
    stop = max(float(curve.x[curve.latest(span.stop)]) for curve in curves)
    return Span(span.start, min(span.stop, max(span.start, stop)))


def _seed_curves(seeds: Seeds, stop: float, series: Callable[[Entrant], Series]) -> list[Series]:
    """Each seed's curve, from where all of them have started up to `stop`."""
    start = max(series(run).span.start for seed in seeds for run in seed)
    return [averaged([series(run) for run in seed], Span(min(start, stop), stop)) for seed in seeds]


def _line(curves: Sequence[Series]) -> Line:
    x, values = aligned(curves, curves[0].span)
    return Line(x, statistics.interquartile_mean(values), *statistics.bootstrap_band(values))


def _scores(group: Group, areas: np.ndarray, span: Span, progress: np.ndarray | None) -> Scores:
    runs = group.counted
    shared = Span(max(run.span.start for run in runs), min(run.span.stop for run in runs))
    stop = _curves_span([run.series for run in runs], shared).stop
    line = _line(_seed_curves(group.seeds, stop, lambda run: run.series))
    # Runs with one seed are evaluated on the same episodes, so their errors do not average out.
    finals, errors = np.array([np.mean([_final(run, span) for run in seed], axis=0) for seed in group.seeds]).T
    measured = np.concatenate([run.measured() for run in runs])
    return Scores(line, areas, _rounded(finals), errors, (measured.min(), measured.max()), progress)


def _final(run: Entrant, span: Span) -> Final:
    if run.evaluation and run.ends_at(span.stop):
        return run.evaluation
    return Final(run.series.closing(Span(span.stop - FINAL_SHARE * (span.stop - span.start), span.stop)))


def _progress(groups: Sequence[Group], span: Span, stretch: Span) -> dict[Group, np.ndarray]:
    """Each seed's mean return in each of the `STRETCHES` intervals, by group.

    If the curves start late or are single points, the training episodes are used instead. If those cover no common span
    either, the result is empty.
    """
    by_training = starts_late(span) or stretch.start == stretch.stop

    def series(run: Entrant) -> Series:
        return run.training if by_training else run.series

    every = [series(run) for group in groups for run in group.counted]
    shared = (common_span(every) if all(map(len, every)) else None) if by_training else stretch
    if not shared or shared.start >= (stop := min(shared.stop, span.stop)):
        return {}
    edges = np.linspace(shared.start, stop, STRETCHES + 1)
    curves = {group: _seed_curves(group.seeds, stop, series) for group in groups}
    return {group: np.array([curve.means(edges) for curve in own]) for group, own in curves.items()}


def _rounded(scores: np.ndarray) -> np.ndarray:
    """Round scores to 9 digits. Otherwise equal curves with different points differ in the last bit, and do not tie."""
    return np.array([float(f"{score:.9g}") for score in scores])


def _threshold(lines: Sequence[np.ndarray]) -> float | None:
    """The default threshold: a round number 90% of the way from the lowest point of any group's line to the highest."""
    values = np.concatenate(lines)
    if np.isclose(values.min(), values.max(), rtol=1e-9, atol=0):
        return None
    rise = float(np.ptp(values))
    return round(float(values.min()) + THRESHOLD_SHARE * rise, 1 - math.floor(math.log10(rise)))


def _test(groups: Sequence[Group], baseline: Group, signal: Signal) -> None:
    better = [more_is_better(signal, [group, baseline]) for group in groups]
    tables = [_columns(group, baseline, learning) for group, learning in zip(groups, better, strict=True)]
    areas = statistics.contrasts([(ours[:, :1], theirs[:, :1]) for ours, theirs in tables])
    answers = statistics.contrasts([(ours[:, 1:], theirs[:, 1:]) for ours, theirs in tables])
    for group, (area,), (course, end), learning in zip(groups, areas, answers, better, strict=True):
        group.contrast, group.answers = area, Answers(course, end, learning)


def _columns(group: Group, baseline: Group, learning: bool) -> statistics.Pair:
    """The group's and the baseline's scores, with a row for each seed: area, learning speed (or area again), final."""
    if not group.scores or not baseline.scores:
        return np.empty((0, 3)), np.empty((0, 3))
    both = [group.scores, baseline.scores]
    courses = paces(both) if learning else [one.areas for one in both]
    ours, theirs = (np.c_[one.areas, course, one.finals] for one, course in zip(both, courses, strict=True))
    return ours, theirs
