"""A comparison in words: what it found, on what that rests, and what a reader should know before believing it."""

from collections.abc import Iterator, Sequence

from rlviz.core.privacy import redacted
from rlviz.experiments.compare.comparison import (
    RETURNS,
    Comparison,
    Group,
    more_is_better,
    paces,
    starts_late,
    tasks_differ,
)
from rlviz.experiments.compare.entrants import EVALUATIONS, Entrant
from rlviz.experiments.compare.groups import differing, gathered, listed
from rlviz.experiments.compare.record import BROKEN
from rlviz.experiments.compare.series import NEARLY, is_finite
from rlviz.experiments.compare.statistics import FALSE_VERDICTS, interquartile_mean, seeds_needed

ENOUGH_SEEDS = 5
SIGNS = {"higher": 1, "lower": -1}
SWITCHED_OFF = {
    "alpha=0": "Prioritization",
    "double=false": "Double Q-learning",
    "dueling=false": "The dueling head",
    "consolidate_every=0": "Consolidation",
    "entropy_bonus=0": "The entropy bonus",
}
"""The labels of groups in which a technique is switched off, each with the technique's name."""


def verdict(comparison: Comparison) -> str:
    """The comparison's conclusion in a few sentences: which groups learn sooner or end higher than the baseline."""
    groups, baseline = comparison.groups, comparison.baseline
    if comparison.span is None:
        return "No points yet."
    if len(groups) == 1:
        return "One group, so there is nothing to compare it with. Add runs, or group these by name or by sweep."
    others = [group for group in groups if group is not baseline]
    unscored = [group for group in others if not group.scores or not baseline.scores]
    untested = [group for group in others if group not in unscored and not _is_tested(group)]
    sides = gathered(filter(_is_tested, others), _findings)
    found = [_difference(comparison, side) for side in sorted(sides, key=lambda side: _findings(side[0]), reverse=True)]
    if untested:
        found.append(f"There are too few seeds for a verdict on {_labels(untested)} against {baseline.label}.")
        found.append(f"With {len(groups)} groups, it takes {seeds_needed(len(groups))} seeds in each.")
    if unscored:
        found.append(f"No run of {_labels(unscored if baseline.scores else [baseline], 'or')} counts.")
    if not sides:
        found += _leaders(comparison)
    return ("So far: " if _unfinished(comparison) else "") + " ".join(found)


def basis(comparison: Comparison) -> str:
    """The sentences that say which test and which span the verdict rests on."""
    if comparison.span is None:
        return ""
    start, stop = map(amount, comparison.span)
    span = f"{comparison.axis} {start} to {stop}"
    if not _tested(comparison):
        return f"The scores cover the runs' common span, {span}."
    undetected = any(0 in _findings(group)[:2] for group in comparison.groups if _is_tested(group))
    return (
        f"By a rank test on the seeds' curves over {span}, and on their final scores. If all groups are alike, the "
        f"chance of a false verdict on either is at most {FALSE_VERDICTS:.0%}."
        + " A small difference can go undetected."
        * undetected
    )


def cautions(comparison: Comparison) -> list[str]:
    """Warnings about the comparison: runs that are missing, confounded groups, few seeds, or uneven lengths."""
    topics = _about_missing_runs, _about_groups, _about_seeds, _about_span
    return [caution for topic in topics for caution in topic(comparison)]


def amount(x: float) -> str:
    """Format a position on the axis for a sentence."""
    return f"{x:,.0f}" if x >= 100 else f"{x:.3g}"


def _findings(group: Group) -> tuple[int, int, bool]:
    """Return a group's results against the baseline: over the curve, at the end, and whether more is better.

    The first two are 1 for higher, -1 for lower, and 0 for no detectable difference.
    """
    assert group.answers
    course, end, better = group.answers
    return SIGNS.get(course.outcome, 0), SIGNS.get(end.outcome, 0), better


def _difference(comparison: Comparison, side: list[Group]) -> str:
    """One sentence for the groups in `side`, which all have the same results against the baseline."""
    course, end, better = _findings(side[0])
    if not course and not end:
        return f"There is no detectable difference between {comparison.baseline.label} and {_labels(side, 'or')}."
    high, low = [side, [comparison.baseline]][:: course or end]
    one, other, s = _labels(high), _labels(low), "s" * (len(high) == 1)
    if not better:
        when = "at the end" if not course else "on average"
        also = " and at the end" if course == end else ", but lower at the end" if course == -end else ""
        return f"{comparison.signal.title} is higher with {one} than with {other} {when}{also}."
    if course == -end:
        return f"{one} learn{s} sooner than {other}, but {other} end{'s' * (len(low) == 1)} higher."
    if course == end:
        sentence = f"{one} learn{s} sooner and end{s} higher than {other}."
    elif course:
        sentence = f"{one} learn{s} sooner than {other}, with no detectable difference at the end."
    else:
        sentence = f"{one} end{s} higher than {other}, with no detectable difference in who learns sooner."
    keys = differing([run.setup for group in (*high, *low) for run in group.runs])
    for (first, *others), effect in [(low, "helps"), (high, "hurts")]:
        if first.label in SWITCHED_OFF and not others and keys == comparison.grouping.by:
            return f"{SWITCHED_OFF[first.label]} {effect}: {sentence}"
    return sentence


def _leaders(comparison: Comparison) -> list[str]:
    """Say which group leads in these particular runs, for when there are too few seeds to generalise."""
    scores = {group.label: group.scores for group in comparison.groups if group.scores}
    if len(scores) < 2 or not more_is_better(comparison.signal, comparison.groups):
        return []
    sooner, higher = ("sooner", "higher") if len(scores) == 2 else ("soonest", "highest")
    every, found = list(scores.values()), []
    for seeds, verb in [(paces(every), f"learns {sooner}"), ([one.finals for one in every], f"ends {higher}")]:
        values = [float(interquartile_mean(one)) for one in seeds]
        if len(best := [label for label, value in zip(scores, values, strict=True) if value == max(values)]) == 1:
            found.append((best[0], verb))
    clauses = [f"{own[0][0]} {listed(verb for _, verb in own)}" for own in gathered(found, lambda one: one[0])]
    return [f"In these runs, {', but '.join(clauses)}."] if clauses else []


def _about_missing_runs(comparison: Comparison) -> Iterator[str]:
    counted = set(comparison.counted)
    broken = [run for run in comparison.runs if run.status in BROKEN]
    for run in broken:
        fate = "It counts as far as it came." if run in counted else "It is not counted, which may flatter its group."
        broke = "failed" if run.status == "failed" else "was interrupted"
        yield f"{run.name} {broke}. {fate} {redacted(run.record.error, run.record.secrets)}".strip()
    left_out = [run for run in comparison.runs if run.ended and run not in counted]
    if empty := [run for run in left_out if not len(run.series)]:
        yield f"Not counted, with no points of {comparison.signal.name} against {comparison.axis}: {_names(empty)}."
    if comparison.span and (outside := [run for run in left_out if len(run.series)]):
        stop = comparison.span.stop
        names = listed(
            f"{run.name} (it ends at {amount(run.span.stop)})"
            if run.span.stop < stop
            else f"{run.name} (it starts at {amount(run.span.start)})"
            for run in outside
        )
        yield f"Not counted, since the others are scored up to {amount(stop)} {comparison.axis}: {names}."
    if cut := [run for run in comparison.runs if run.cut]:
        yield f"Evaluation episodes were cut short in {_names(cut)}, so their returns are not those of whole episodes."
    if gapped := [run for run in comparison.runs if not is_finite(run.y).all()]:
        yield f"Points that are not finite numbers are left out of {_names(gapped)}."
    if lagging := [run for run in comparison.runs if run.lagging]:
        yield f"A logged running mean stands in for single episodes, and lags behind them, in {_names(lagging)}."


def _about_groups(comparison: Comparison) -> Iterator[str]:
    grouping = comparison.grouping
    for alike in gathered(grouping.pooled.items(), lambda item: tuple(item[1])):
        labels, keys = listed(label for label, _ in alike), listed(alike[0][1])
        yield f"The runs pooled in {labels} differ in more than the seed: in {keys}."
    if grouping.confounded:
        yield f"The groups also differ in {listed(grouping.confounded)}."
    if tasks_differ(comparison.signal.name, grouping.differing) and comparison.signal.name in RETURNS:
        yield "The runs are not all on one task, so their returns may be on different scales."
    if any(run.record.bare for run in comparison.runs):
        yield "Imported runs carry no seeds and few settings. Names like ppo-1 and ppo-2 count as seeds of one agent."


def _about_seeds(comparison: Comparison) -> Iterator[str]:
    if few := [group for group in comparison.groups if 0 < len(group.seeds) < ENOUGH_SEEDS]:
        sizes = listed(f"{group.label} has {len(group.seeds)}" for group in few)
        yield f"Fewer than {ENOUGH_SEEDS} seeds, so luck can pass for an effect: {sizes}."
    if repeats := [seed for group in comparison.groups for seed in group.seeds if len(seed) > 1]:
        names = listed(" + ".join(run.name for run in seed) for seed in repeats)
        yield f"Runs with the same seed are not independent, and are averaged into one: {names}."
    kin = [runs for runs in gathered(comparison.runs, lambda run: run.setup.seed) if len(runs) > 1]
    if forks := [run for runs in kin for run in runs if run.record.state and run.record.state.parent]:
        yield f"Forks share their parent's seed and history, so they are not independent seeds: {_names(forks)}."


def _about_span(comparison: Comparison) -> Iterator[str]:
    counted = comparison.counted
    if unfinished := _unfinished(comparison):
        waiting = len(set(unfinished) - set(counted))
        later = f", {waiting} of them not yet counted" if waiting else ""
        advice = " Wait for the end: stopping at a verdict that you like makes false ones likelier."
        yield f"Runs yet to finish: {len(unfinished)} of {len(comparison.runs)}{later}." + advice * _tested(comparison)
    elif comparison.span and max(lengths := [run.length for run in counted]) > min(lengths) * NEARLY:
        shortest = min(counted, key=lambda run: run.length)
        yield (
            f"The runs differ in length, so they are compared over their common span, up to "
            f"{amount(comparison.span.stop)} {comparison.axis}. The shortest is {shortest.name}."
        )
    if comparison.signal.name in EVALUATIONS and (span := comparison.span):
        last = {run.name: run.last_measured(span.stop) for run in counted}
        if early := [f"{name} (at {amount(x)})" for name, x in last.items() if x * NEARLY < span.stop]:
            yield (
                f"Some runs have no evaluation at {amount(span.stop)} {comparison.axis}, and are scored by their last "
                f"one before it: {listed(early)}."
            )
    if comparison.signal.name in EVALUATIONS and comparison.span and starts_late(comparison.span):
        late = _names([run for run in counted if run.span.start > comparison.span.stop / 2])
        told = any(group.scores and group.scores.progress is not None for group in comparison.groups)
        sooner = "is judged by the training episodes" if told else "cannot be told"
        yield (
            f"The first half of training has no evaluation in {late}, so the area leaves it out."
            + f" Who learns sooner {sooner}." * (len(comparison.groups) > 1)
        )


def _tested(comparison: Comparison) -> bool:
    return any(map(_is_tested, comparison.groups))


def _is_tested(group: Group) -> bool:
    return bool(group.answers and (group.answers.course.p or group.answers.end.p))


def _unfinished(comparison: Comparison) -> list[Entrant]:
    return [run for run in comparison.runs if not run.ended and run.status not in BROKEN]


def _labels(groups: Sequence[Group], last: str = "and") -> str:
    return listed((group.label for group in groups), last)


def _names(runs: Sequence[Entrant]) -> str:
    return listed(run.name for run in runs)
