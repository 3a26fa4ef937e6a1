"""A comparison in words: what it found, on what that rests, and what a reader should know before believing it."""

from collections.abc import Iterable, Iterator, Sequence

from rlviz.analysis.comparison import BROKEN, RETURNS, Comparison, Entrant, Group
from rlviz.analysis.groups import differing, gathered, is_of_task
from rlviz.analysis.series import is_finite
from rlviz.analysis.statistics import FALSE_VERDICTS
from rlviz.spec.imported import IMPORTED

ENOUGH_SEEDS = 5
MOST_NAMED = 6
SWITCHED_OFF = {
    "alpha=0": "Prioritization",
    "double=false": "Double Q-learning",
    "dueling=false": "The dueling head",
    "consolidate_every=0": "Consolidation",
    "entropy_bonus=0": "The entropy bonus",
}
"""Groups that lack a technique, and its name."""


def verdict(comparison: Comparison) -> str:
    groups, baseline = comparison.groups, comparison.baseline
    if comparison.span is None:
        recorded = any(len(run.series) for run in comparison.runs)
        return f"No verdict: the runs share no {comparison.axis} of this signal." if recorded else "No points yet."
    if len(groups) == 1:
        return "One group, so there is nothing to compare it with. Add runs, or group these by name or by sweep."
    found = [_difference(comparison, side) for outcome in ("higher", "lower") if (side := _with(groups, outcome))]
    if alike := _with(groups, "no detectable difference"):
        found.append(f"There is no detectable difference between {baseline.label} and {_labels(alike, 'or')}.")
    if untested := _with(groups, "too few seeds"):
        found.append(f"There are too few seeds for a verdict on {_labels(untested)} against {baseline.label}.")
    if len(untested) == len(groups) - 1 and (leader := _leader(comparison)):
        found.append(f"In these runs, {leader.label} is ahead.")
    return ("So far: " if _unfinished(comparison) else "") + " ".join(found)


def basis(comparison: Comparison) -> str:
    if comparison.span is None:
        return ""
    start, stop = map(amount, comparison.span)
    span = f"{comparison.axis} {start} to {stop}"
    if not _tested(comparison):
        return f"The scores cover the runs' common span, {span}."
    small = " A small difference can go undetected." * bool(_with(comparison.groups, "no detectable difference"))
    return (
        f"By a rank test on each seed's area under the curve, over {span}. "
        f"If all groups are alike, the chance of a false verdict is at most {FALSE_VERDICTS:.0%}.{small}"
    )


def cautions(comparison: Comparison) -> list[str]:
    return [
        *_about_missing_runs(comparison),
        *_about_groups(comparison),
        *_about_seeds(comparison),
        *_about_span(comparison),
    ]


def amount(x: float) -> str:
    """A place on the axis."""
    return f"{x:,.0f}" if x >= 100 else f"{x:.3g}"


def _difference(comparison: Comparison, side: list[Group]) -> str:
    """One sentence for all the groups on one side of the baseline."""
    pair = [side, [comparison.baseline]]
    high, low = pair if _with(side, "higher") else pair[::-1]
    keys = differing([run.setup for group in (*high, *low) for run in group.runs])
    if not _more_is_better(comparison, keys):
        return f"{comparison.signal.title} is higher with {_labels(high)} than with {_labels(low)}."
    sentence = f"{_labels(high)} {'does' if len(high) == 1 else 'do'} better than {_labels(low)}."
    for (one, *others), effect in [(low, "helps"), (high, "hurts")]:
        if one.label in SWITCHED_OFF and not others and keys == comparison.grouping.by:
            return f"{SWITCHED_OFF[one.label]} {effect}: {sentence}"
    return sentence


def _leader(comparison: Comparison) -> Group | None:
    areas = {group.label: group.scores.area.value for group in comparison.groups if group.scores}
    best = [group for group in comparison.groups if areas.get(group.label) == max(areas.values())]
    clear = len(best) == 1 and len(areas) == len(comparison.groups)
    return best[0] if clear and _more_is_better(comparison, comparison.grouping.differing) else None


def _more_is_better(comparison: Comparison, differences: Iterable[str]) -> bool:
    return comparison.signal.name in RETURNS and not any(map(is_of_task, differences))


def _about_missing_runs(comparison: Comparison) -> Iterator[str]:
    counted = {run for group in comparison.groups for run in group.counted}
    broken = [run for run in comparison.runs if run.status in BROKEN]
    for run in broken:
        fate = "It counts as far as it came." if run in counted else "It is not counted, which may flatter its group."
        yield f"{run.name} {'failed' if run.status == 'failed' else 'was interrupted'}. {fate} {run.error}".strip()
    if empty := [run for run in comparison.runs if run.ended and not len(run.series)]:
        yield f"Not counted, with no points of {comparison.signal.name} against {comparison.axis}: {_names(empty)}."
    if gapped := [run for run in comparison.runs if not is_finite(run.y).all()]:
        yield f"Points that are not finite numbers are left out of {_names(gapped)}."
    if lagging := [run for run in comparison.runs if run.lagging]:
        yield f"A logged running mean stands in for single episodes, and lags behind them, in {_names(lagging)}."


def _about_groups(comparison: Comparison) -> Iterator[str]:
    grouping = comparison.grouping
    for alike in gathered(grouping.pooled.items(), lambda item: tuple(item[1])):
        labels, keys = _listed(label for label, _ in alike), _listed(alike[0][1])
        yield f"The runs pooled in {labels} differ in more than the seed: in {keys}."
    if grouping.confounded:
        yield f"The groups also differ in {_listed(grouping.confounded)}."
    if any(map(is_of_task, grouping.differing)) and comparison.signal.name in RETURNS:
        yield "The runs are not all on one task, so their returns may be on different scales."
    if any(run.status == IMPORTED for run in comparison.runs):
        yield "Imported runs carry no settings or seeds. Those named like ppo-1 and ppo-2 count as seeds of one agent."


def _about_seeds(comparison: Comparison) -> Iterator[str]:
    if few := [group for group in comparison.groups if 0 < len(group.seeds) < ENOUGH_SEEDS]:
        sizes = _listed(f"{group.label} has {len(group.seeds)}" for group in few)
        yield f"Fewer than {ENOUGH_SEEDS} seeds, so luck can pass for an effect: {sizes}."
    if repeats := [seed for group in comparison.groups for seed in group.seeds if len(seed) > 1]:
        names = _listed(" + ".join(run.name for run in seed) for seed in repeats)
        yield f"Runs with the same seed are not independent, and are averaged into one: {names}."
    kin = [runs for runs in gathered(comparison.runs, lambda run: run.setup.seed) if len(runs) > 1]
    if forks := [run for runs in kin for run in runs if run.forked]:
        yield f"Forks share their parent's seed and history, so they are not independent seeds: {_names(forks)}."


def _about_span(comparison: Comparison) -> Iterator[str]:
    counted = [run for group in comparison.groups for run in group.counted]
    if unfinished := _unfinished(comparison):
        waiting = len(set(unfinished) - set(counted))
        later = f", {waiting} of them not yet counted" if waiting else ""
        advice = " Wait for the end: stopping at a verdict that you like makes false ones likelier."
        yield f"Runs yet to finish: {len(unfinished)} of {len(comparison.runs)}{later}." + advice * _tested(comparison)
    elif comparison.span and len({run.length for run in counted}) > 1:
        shortest = min(counted, key=lambda run: run.length)
        yield (
            f"The runs differ in length, so they are compared over their common span, up to "
            f"{amount(comparison.span.stop)} {comparison.axis}. The shortest is {shortest.name}."
        )


def _tested(comparison: Comparison) -> bool:
    return any(group.contrast and group.contrast.p for group in comparison.groups)


def _unfinished(comparison: Comparison) -> list[Entrant]:
    return [run for run in comparison.runs if not run.ended and run.status not in BROKEN]


def _with(groups: Sequence[Group], *outcomes: str) -> list[Group]:
    return [group for group in groups if group.contrast and group.contrast.outcome in outcomes]


def _labels(groups: Sequence[Group], last: str = "and") -> str:
    return _listed((group.label for group in groups), last)


def _names(runs: Sequence[Entrant]) -> str:
    return _listed(run.name for run in runs)


def _listed(items: Iterable[str], last: str = "and") -> str:
    words = list(items)
    if len(words) > MOST_NAMED:
        words[MOST_NAMED - 1 :] = [f"{len(words) - MOST_NAMED + 1} more"]
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else words[0]
