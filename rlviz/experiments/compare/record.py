"""Reads the runs of a comparison incrementally. Scores need every point, so nothing is thinned."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlviz.agents.registry import agent_spec
from rlviz.core.config.run_config import RunConfig
from rlviz.core.config.signals import TEST_RETURN, Signal
from rlviz.core.errors import RlvizError
from rlviz.core.privacy import redacted, secrets_in
from rlviz.experiments.compare.autos import Automatic, spelled_out
from rlviz.experiments.compare.groups import Setup, distinct
from rlviz.experiments.compare.series import Series, Span
from rlviz.experiments.compare.setups import EnvSource, bare_setup, comparable, env_names, own_setup, with_digests
from rlviz.experiments.sweep import Sweep, list_sweeps
from rlviz.experiments.sweep.plan import DEFAULTS
from rlviz.runs.store.checkpoints import CheckpointFile
from rlviz.runs.store.folder import RunFolder
from rlviz.runs.store.imported import IMPORTED
from rlviz.runs.store.log import Change
from rlviz.runs.store.presence import ElsewhereError
from rlviz.runs.store.reader import LogReader, SignalPoints
from rlviz.runs.store.runs import current_state
from rlviz.runs.store.score import Score
from rlviz.runs.store.state import RunState

AXES = ("steps", "episodes", "seconds")
BROKEN = ("failed", "interrupted")
MOST_RUNS = 1_000


class Plot(NamedTuple):
    """A signal's points against an axis, the curve through them, and the span of those that are finite."""

    x: np.ndarray
    y: np.ndarray
    series: Series
    span: Span


class Record:
    """One run's recorded data, for comparisons.

    Until `read` is called it has no points, which is how a sweep's trial that has not started is represented.
    """

    setup: Setup
    """How the run is grouped and described, without secrets.

    The `Reader` sets it, since it depends on the other runs.
    """

    def __init__(self, name: str, config: RunConfig) -> None:
        self.name = name
        self._configure(config)
        self.status, self.error = "queued", ""
        self.sweep, self.trial_steps = "", 0
        self.has_defaults = self.in_search = False
        """Whether it is a tuning's run with the default settings, and whether it is a trial of a tuning's search."""
        self.source = EnvSource(config.env)
        """The run's environment, under the name that tells it from those of the other runs."""
        self.state: RunState | None = None
        self.automatic = Automatic()
        self.log = LogReader(SignalPoints())
        self.changes: list[Change] = []
        """The log's changes, with secrets redacted."""
        self.history: list[CheckpointFile] = []
        """The files of its snapshots, if it has an episodic memory."""
        self._plotted: dict[tuple[str, str], Plot] = {}

    def _configure(self, config: RunConfig) -> None:
        self.config, self._shown_config, self.secrets = config, redacted(config), secrets_in(config)

    def read(self, path: Path, state: RunState) -> None:
        """Read what is new in the run at `path`, whose current state is `state`."""
        if state == self.state:
            return
        if state.config != self.config:
            self._configure(state.config)
        if not self.state or (state.config, state.spaces) != (self.state.config, self.state.spaces):
            self.automatic = Automatic.of(state)
        folder = RunFolder(path)
        log, self.history = folder.log, folder.history.files() if state.offers("memory") else []
        with log.kept_open():  # Pending means are left out, so that scores rest only on logged rows.
            self.log = self.log.read(log, replace(state, pending={}))
        self.changes = redacted(self.log.changes, self.secrets)
        self.state, self.status, self.error = state, state.status, state.error
        self._plotted = {}

    @property
    def ended(self) -> bool:
        """Whether the run ended without failing, and is not expected to train further."""
        if self.state is None or self.status in BROKEN:
            return False
        # A trial that was stopped early still awaits the rest of its sweep's steps.
        stopped = self.status == "stopped" and self.state.step >= self.trial_steps
        return stopped or self.status == "finished" or not self.state.steerable

    @property
    def bare(self) -> bool:
        """Whether the run was imported, so that its agent, its seed and most of its settings are unknown."""
        return self.state is not None and self.state.status == IMPORTED

    def setups(self, meant: dict[str, Any]) -> tuple[Setup, Setup]:
        """The run's `Setup` twice: as stored, and with secrets redacted. The settings in `meant` replace its own."""
        stored, shown = (replace(one, settings={**one.settings, **meant}) for one in (self.config, self._shown_config))
        return self._setup(stored, self.log.changes), self._setup(shown, self.changes)

    def _setup(self, config: RunConfig, changes: Sequence[Change]) -> Setup:
        setup = own_setup(self.name, config, changes, self.sweep, self.source)
        if not self.state or self.state.description.seeded:
            return setup
        # Without a seed, two runs count as the same if they end with the same episodes, or else the same signals.
        # Only the last returns and durations are used, since other imported files can shift steps or drop episodes.
        _, returns, seconds = self.log.episodes[-5:].T
        signals = map(np.column_stack, self.log.metrics.values())
        tables = [returns, np.diff(seconds).round(6)] if len(returns) else list(signals)
        numbers = b"".join(table[-100:].tobytes() for table in tables)
        seed = f"unknown-{zlib.crc32(numbers):08x}"
        return bare_setup(self.name, config, self.source.env, seed) if self.bare else replace(setup, seed=seed)

    @property
    def signals(self) -> dict[str, Signal]:
        """The signals that the run has recorded, and those that it may still record."""
        if not self.state:
            return agent_spec(self.config.agent).signals
        signals = self.state.description.signals_with(self.log.names())
        return {name: signal for name, signal in signals.items() if self.state.steerable or self.count(name)}

    def final_score(self, signal: str) -> Score | None:
        """The final evaluation that the signal ends on, if it is the mean return of one."""
        state = self.state
        if state and signal == TEST_RETURN:
            return state.test.score if state.test and state.test.final else None
        return state.score if state and signal == "eval_return" else None

    def count(self, signal: str) -> int:
        return len(self.log.points(signal).steps)

    def plots(self, signals: Sequence[str], axis: str) -> list[Plot]:
        """A `Plot` of each signal against the axis. The latest ones are cached until the run's state changes."""
        wanted = [(signal, axis) for signal in signals]
        self._plotted = {key: self._plotted.get(key) or self._plot(*key) for key in wanted}
        return [self._plotted[key] for key in wanted]

    def _plot(self, signal: str, axis: str) -> Plot:
        steps, y = self.log.points(signal)
        x = self.along(axis, steps)
        if axis == "episodes" and signal == "return" and len(self.log.episodes):
            x = np.arange(1.0, len(y) + 1)  # Several may end at one step.
        series = Series.of(x, y)
        span = series.span if len(series) else Span(0.0, 0.0)
        if signal in self.log.final:
            # The final evaluation plays other episodes, so it is on the curve only if there is nothing else to draw.
            steps, periodic = self.log.logged(signal)
            series = Series.of(self.along(axis, steps), periodic) or series
        return Plot(x, y, series, span)

    def along(self, axis: str, steps: np.ndarray) -> np.ndarray:
        """Convert steps to positions on an axis, or to NaN where that is unknown.

        Seconds are interpolated from episodes.
        """
        ends, _, seconds = self.log.episodes.T
        if axis == "steps":
            return steps
        if self.state is None or not len(ends) or (axis == "seconds" and not self.state.seconds):
            return np.full(len(steps), np.nan)
        if axis == "episodes":
            return np.searchsorted(ends, steps, side="right").astype(float)
        last = max(self.state.step, ends[-1]), max(self.state.seconds, seconds[-1])
        return np.interp(steps, np.r_[self.state.first_step, ends, last[0]], np.r_[0, seconds, last[1]])


def signals_of(records: Sequence[Record]) -> dict[str, Signal]:
    """Every signal that any of the runs has recorded or could. If runs describe one differently, the first run wins."""
    signals: dict[str, Signal] = {}
    for record in records:
        signals |= {name: signal for name, signal in record.signals.items() if name not in signals}
    return signals


def default_signal(records: Sequence[Record]) -> str:
    """The signal to compare by default: "eval_return" if every run has it or soon will, and otherwise "return".

    Greedy evaluation is preferred because exploration can hide all learning in the training return.
    """

    def every(record: Record) -> int:
        evaluates = record.state is None or record.state.offers("episode")
        return record.config.settings.get("eval_every", 0) if evaluates else 0

    def will_have(record: Record) -> bool:
        return not record.ended and bool(every(record))

    def too_short(record: Record) -> bool:
        return record.state is not None and record.state.step < every(record)

    sound = [one for one in records if one.count("return") and one.status not in BROKEN]
    long_enough = [one for one in sound if not too_short(one)] or sound
    in_all = all(one.count("eval_return") or will_have(one) for one in long_enough)
    # A young run's single evaluation makes no line yet.
    drawable = any(one.count("eval_return") > will_have(one) for one in records)
    usual = "eval_return" if in_all and drawable else "return"
    return usual if usual in (signals := signals_of(records)) else next(iter(signals), usual)


class Reader:
    """Reads runs into `Record`s. It keeps those of the latest call, so that the next reads only what is new."""

    def __init__(self) -> None:
        self._records: dict[Path, Record] = {}

    def read(self, paths: Sequence[Path]) -> list[Record]:
        """Return a record for each distinct path. A sweep's trial gets one even if it has no folder yet."""
        paths = list(dict.fromkeys(paths))
        if len(paths) > MOST_RUNS:
            raise RlvizError(f"That is {len(paths):,} runs, and a comparison takes at most {MOST_RUNS:,}.")
        sweeps = sweeps_beside(paths)
        sweep_of = {sweep.root / name: sweep for sweep in sweeps for name in sweep.runs}
        failures = {sweep.root / name: why for sweep in sweeps for name, why in sweep.news().failures.items()}
        self._records = {path: self._record(path, sweep_of.get(path)) for path in paths}
        for (path, record), name in zip(self._records.items(), distinct([path.name for path in paths]), strict=True):
            record.name, sweep = name, sweep_of.get(path)
            record.sweep, record.trial_steps = (sweep.name, sweep.trials[path.name].steps) if sweep else ("", 0)
            record.has_defaults = sweep is not None and sweep.trials[path.name].label == DEFAULTS
            record.in_search = sweep is not None and sweep.plan.in_search(sweep.trials[path.name])
            if record.state is None:
                record.status, record.error = ("failed", failures[path]) if path in failures else ("queued", "")
        records = list(self._records.values())
        _name_environments(records)
        setups = map(Record.setups, records, spelled_out([one.automatic for one in records]))
        for record, setup in zip(records, comparable(list(setups)), strict=True):
            record.setup = setup
        return records

    def _record(self, path: Path, sweep: Sweep | None) -> Record:
        known = self._records.get(path)
        if sweep and not path.exists():
            return known if known and not known.state else Record(path.name, sweep.plan.config(sweep.trials[path.name]))
        try:
            state = current_state(path)
        except ElsewhereError:
            if not sweep:
                raise
            return Record(path.name, sweep.plan.config(sweep.trials[path.name]))
        record = known or Record(path.name, state.config)
        record.read(path, state)
        return record


def sweeps_beside(paths: Sequence[Path]) -> list[Sweep]:
    return [sweep for root in {path.parent for path in paths} for sweep in list_sweeps(root)]


def _name_environments(records: Sequence[Record]) -> None:
    """Set each record's `source`. A trial that has not started gets the source digests of its sweep's other trials."""
    of_sweep = {one.sweep: one.state.env_digests for one in records if one.sweep and one.state}
    sources = [
        EnvSource(one.config.env, tuple(one.state.env_digests if one.state else of_sweep.get(one.sweep, ())))
        for one in records
    ]
    names = env_names(sources := with_digests(sources))
    for record, source in zip(records, sources, strict=True):
        record.source = source._replace(env=names[source])
