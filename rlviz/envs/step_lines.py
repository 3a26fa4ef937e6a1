"""Traces the user's own code while an environment steps: which lines never ran, and which take the time."""

import linecache
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from time import perf_counter
from types import CodeType, FrameType
from typing import Any

from rlviz.core.wording import counted
from rlviz.envs.source import is_installed

TIMED_STEPS = 200
MOST_LINES = 2_000_000
"""Tracing ends after this many lines have run, since it makes a long loop in Python several times slower."""
LEAST_SHARE, MOST_SHOWN, LONGEST = 0.05, 12, 100
UNREMARKABLE = re.compile(r"(raise|except|pass|print|warnings)\b|.*\b(_?render\w*|logger|logging)\b")
"""Matches the start of a block that handles an error or only reports, which rightly never runs."""

Line = tuple[CodeType, int]
Table = tuple[list[str], list[list[str]]]


class StepTracer:
    """Records the lines of `step()`, and of the user's functions that it calls. Installed code is not traced."""

    def __init__(self) -> None:
        self.steps = 0
        self._unrun: dict[CodeType, set[int] | None] = {}
        """For each function that was called, its lines that have not run yet. None if it is not the user's."""
        self._seconds, self._lines = defaultdict[Line, float](float), 0
        self._stack: list[Line] = []
        self._since = 0.0

    @contextmanager
    def following(self, env: Any, when: Callable[[], bool] = lambda: True) -> Iterator[None]:
        """Within this block, trace the steps that one of our adapters takes, whenever `when` says so."""
        take = env.take

        def traced(action: Any) -> Any:
            if not when() or self._lines > MOST_LINES or (self.steps and not self._lines):
                return take(action)
            before, self.steps, self._stack = sys.gettrace(), self.steps + 1, []
            sys.settrace(self._called)
            try:
                return take(action)
            finally:
                sys.settrace(before)

        env.take = traced
        try:
            yield
        finally:
            del env.take

    @property
    def step_seconds(self) -> float:
        """The mean time of a step. Tracing makes it somewhat longer than it is."""
        return sum(self._seconds.values()) / max(1, min(self.steps, TIMED_STEPS))

    def unrun(self) -> dict[str, Any]:
        """The number of traced `steps`, and the `place` and the first line of `code` of each block that never ran."""
        blocks = []
        for code, unrun in self._unrun.items():
            for never, run in groupby(sorted(_lines_of(code)), (unrun or set()).__contains__):
                first, *others = run
                if never and not UNREMARKABLE.match(_text(code, first)):
                    blocks.append((code.co_filename, first, _row(code, first, max(others, default=first))))
        return {"steps": self.steps, "lines": [row for *_, row in sorted(blocks, key=lambda block: block[:2])]}

    def slowest(self) -> list[dict[str, Any]]:
        """The lines with the largest `share` of the time. It includes that of the libraries that they call."""
        # A comprehension is a function of its own on its caller's line, so lines are summed by their place.
        by_place, total = defaultdict[tuple[str, str], float](float), sum(self._seconds.values()) or 1
        for (code, number), seconds in self._seconds.items():
            row = _row(code, number, number)
            by_place[row["place"], row["code"]] += seconds / total
        shares = enumerate(sorted(by_place.items(), key=lambda item: -item[1])[:5])
        return [
            {"place": place, "code": text, "share": round(share, 3)}
            for rank, ((place, text), share) in shares
            if share >= LEAST_SHARE or not rank
        ]

    def _called(self, frame: FrameType, event: str, argument: Any) -> Any:
        code = frame.f_code
        if code not in self._unrun:
            is_users = not is_installed(code.co_filename) and _text(code, code.co_firstlineno)
            self._unrun[code] = _lines_of(code) - {code.co_firstlineno} if is_users else None
        if (unrun := self._unrun[code]) is None:
            return None
        if self.steps > TIMED_STEPS:
            return self._ran if unrun else None
        self._charge()
        self._stack.append((code, frame.f_lineno))
        self._since = perf_counter()
        return self._ran_timed

    def _ran(self, frame: FrameType, event: str, argument: Any) -> Any:
        self._lines += 1
        if unrun := self._unrun[frame.f_code]:
            unrun.discard(frame.f_lineno)
        return self._ran

    def _ran_timed(self, frame: FrameType, event: str, argument: Any) -> Any:
        self._charge()
        self._ran(frame, event, argument)
        self._stack[-1:] = [] if event == "return" else [(frame.f_code, frame.f_lineno)]
        self._since = perf_counter()  # Read last, so that no line is charged with the tracer's own time.
        return self._ran_timed

    def _charge(self) -> None:
        if self._stack:
            self._seconds[self._stack[-1]] += perf_counter() - self._since


def unrun_table(unrun: dict[str, Any], player: str) -> Table:
    """The result of `StepTracer.unrun` as headings and rows. `player` can follow "steps of"."""
    rows = [[one["place"], one["code"]] for one in unrun["lines"]]
    more = [[f"and {len(rows) - MOST_SHOWN:,} more", ""]] * (len(rows) > MOST_SHOWN)
    return ["line of step()", f"never ran in {counted(unrun['steps'], 'step')} of {player}"], rows[:MOST_SHOWN] + more


def time_table(slowest: list[dict[str, Any]]) -> Table:
    rows = [[one["place"], f"{one['share']:.0%}", one["code"]] for one in slowest]
    return ["line of step()", "share of its time", "code"], rows


def run_tables(stored: dict[str, Any]) -> list[Table]:
    """The tables of a run's fact `step_lines`, less any that are empty."""
    players = {"agent": "the trained agent", "random": "random play"}
    tables = [unrun_table(stored[key], player) for key, player in players.items() if key in stored]
    return [(headings, rows) for headings, rows in tables if rows]


def _lines_of(code: CodeType) -> set[int]:
    return {number for *_, number in code.co_lines() if number}


def _text(code: CodeType, number: int) -> str:
    return linecache.getline(code.co_filename, number).strip()


def _row(code: CodeType, first: int, last: int) -> dict[str, str]:
    text, numbers = _text(code, first), f"{first}-{last}" if last > first else first
    return {"place": f"{Path(code.co_filename).name}:{numbers}", "code": text[:LONGEST] + "…" * (len(text) > LONGEST)}
