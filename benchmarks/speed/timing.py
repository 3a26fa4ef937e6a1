"""Timing two pieces of work side by side, and the line that reports them."""

import time
from collections.abc import Callable, Mapping
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import rlviz

Clock = Callable[[], float]


class Row(NamedTuple):
    """`ours` and `theirs` are seconds for the same work, so `theirs / ours` is how many times faster rlviz is."""

    work: str
    ours: float
    theirs: float
    target: float | None

    def __str__(self) -> str:
        ratio = self.theirs / self.ours
        goal = "" if self.target is None else f", target {self.target:g}× {'met' if ratio >= self.target else 'MISSED'}"
        return f"{self.work}: {duration(self.ours)} beside {duration(self.theirs)}, {ratio:.3g}×{goal}"


def duration(seconds: float) -> str:
    unit, scale = next((one for one in [("s", 1.0), ("ms", 1e-3)] if seconds >= one[1]), ("µs", 1e-6))
    return f"{seconds / scale:.3g} {unit}"


def timed(work: Callable[[], object], calls: int = 1, clock: Clock = time.process_time) -> float:
    """Seconds for one call."""
    started = clock()
    for _ in range(calls):
        work()
    return (clock() - started) / calls


def in_turn(*measures: Callable[[], float], rounds: int) -> list[float]:
    """The median of each measure. They take turns, so a change in the machine's mood falls on all alike."""
    return [
        median(column) for column in zip(*([measure() for measure in measures] for _ in range(rounds)), strict=True)
    ]


def whole_run(
    agent: str, env: str, steps: int | None, settings: Mapping[str, Any], clock: Clock = time.process_time, **more: Any
) -> float:
    """Seconds for `rlviz.train`, from making the folder to the last checkpoint."""
    with TemporaryDirectory() as runs:
        more = {"device": "cpu", "seed": 100} | more
        return timed(lambda: rlviz.train(agent, env, steps, settings=settings, runs=runs, **more), clock=clock)
