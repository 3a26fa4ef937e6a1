"""From run folders to a comparison. The Compare page and `rlviz compare` both come through here."""

import math
from collections.abc import Sequence

from rlviz.compare.comparison import Comparison, compare
from rlviz.compare.entrants import BROKEN
from rlviz.compare.groups import group
from rlviz.compare.reader import Reader
from rlviz.compare.record import AXES, Record
from rlviz.config.signals import Signal
from rlviz.errors import RlvizError, unknown

__all__ = ["AXES", "Reader", "Record", "compare_records", "default_signal", "signals_of"]


def compare_records(
    records: Sequence[Record],
    *,
    by: Sequence[str] = (),
    signal: str | None = None,
    axis: str = "steps",
    baseline: str | None = None,
    threshold: float | None = None,
) -> Comparison:
    """`baseline` is a group's label, or the name of one of its runs. By default it is the first that counts."""
    signals, signal = signals_of(records), signal or default_signal(records)
    if signal not in signals:
        raise unknown("signal", signal, signals)
    if threshold is not None and not math.isfinite(threshold):
        raise RlvizError(f"The threshold must be a finite number, not {threshold}.")
    grouping = group([record.setup for record in records], by)
    if baseline and baseline not in grouping.groups:
        baseline = {run.name: label for label, runs in grouping.groups.items() for run in runs}.get(baseline, baseline)
    runs = {record.setup.name: record.entrant(signal, axis) for record in records}
    return compare(runs, grouping, signals[signal], axis, baseline=baseline, threshold=threshold)


def signals_of(records: Sequence[Record]) -> dict[str, Signal]:
    """Every signal that any of the runs has recorded or could. Where they explain one differently, the first counts."""
    signals: dict[str, Signal] = {}
    for record in records:
        signals |= {name: signal for name, signal in record.signals.items() if name not in signals}
    return signals


def default_signal(records: Sequence[Record]) -> str:
    """The greedy evaluation if every run has it or soon will, since exploration can hide all learning in the return."""

    def will_have(record: Record) -> bool:
        return not record.ended and bool(record.config.settings.get("eval_every"))

    def too_short(record: Record) -> bool:
        return record.state is not None and record.state.step < record.config.settings.get("eval_every", 0)

    sound = [one for one in records if one.count("return") and one.status not in BROKEN]
    long_enough = [one for one in sound if not too_short(one)] or sound
    every = all(one.count("eval_return") or will_have(one) for one in long_enough)
    # A young run's single evaluation makes no line yet.
    drawable = any(one.count("eval_return") > will_have(one) for one in records)
    usual = "eval_return" if every and drawable else "return"
    return usual if usual in (signals := signals_of(records)) else next(iter(signals), usual)
