"""All of one run's recorded points, read by cursor. Scores need every point, so none is thinned out."""

import math
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from rlviz.agents.registry import agent_spec
from rlviz.compare.entrants import Entrant, Final
from rlviz.compare.groups import Setup, gathered
from rlviz.compare.series import Series, is_finite
from rlviz.compare.setups import Source, bare_setup, own_setup
from rlviz.config.run import RunConfig
from rlviz.config.signals import Signal
from rlviz.store.folder import RunFolder, RunState
from rlviz.store.imported import IMPORTED
from rlviz.store.log import Change

AXES = ("steps", "episodes", "seconds")
ROWS_AT_ONCE = 50_000


class Record:
    """Until it has read a folder, it is a run with no points: a sweep's trial that has not started, for one."""

    def __init__(self, name: str, config: RunConfig) -> None:
        self.name, self.config = name, config
        self.status, self.error = "queued", ""
        self.sweep, self.trial_steps = "", 0
        self.source = Source(config.env)
        """Its environment, under the name that it has among the runs that it is compared with."""
        self.state: RunState | None = None
        self._start_over()

    def _start_over(self) -> None:
        self._episodes = np.empty((0, 3))
        """Rows of step, return and seconds."""
        self._metrics: dict[str, np.ndarray] = {}
        """Rows of step and value."""
        self.changes: list[Change] = []
        self._last_episode = self._last_metric = -1
        self._plotted: dict[tuple[str, str], tuple[np.ndarray, np.ndarray, Series]] = {}

    def read(self, path: Path, state: RunState) -> None:
        """Catch up with the folder, whose state this is."""
        if state == self.state:
            return
        if self.state and (state.epoch != self.state.epoch or state.step < self.state.step):
            self._start_over()
        log = RunFolder(path).log
        with log.kept_open():
            self.changes += log.changes(len(self.changes))
            while episodes := log.episodes(self._last_episode, ROWS_AT_ONCE):
                self._episodes = np.vstack([self._episodes, np.array(episodes, float)[:, [1, 2, 4]]])
                self._last_episode = episodes[-1][0]
            while metrics := log.metrics(self._last_metric, ROWS_AT_ONCE):
                for rows in gathered(metrics, lambda row: row[2]):
                    name, points = rows[0][2], np.array([(step, value) for _, step, _, value in rows], float)
                    self._metrics[name] = np.vstack([self._metrics.get(name, np.empty((0, 2))), points])
                self._last_metric = metrics[-1][0]
        self.state, self.config, self.status, self.error = state, state.config, state.status, state.error
        self._plotted = {}

    @property
    def ended(self) -> bool:
        """A trial that was stopped early still awaits the rest of its sweep's steps."""
        stopped = self.state is not None and self.status == "stopped" and self.state.step >= self.trial_steps
        return stopped or self.status in ("finished", IMPORTED)

    @property
    def setup(self) -> Setup:
        setup = own_setup(self.name, self.config, self.changes, self.sweep, self.source)
        if not self.state or self.state.description.seeded:
            return setup
        # All that shows two unseeded runs to be one is that they end with the same episodes, or else the same signals.
        # Files that came with the episodes may have moved their steps and their clock, or undone earlier ones.
        _, returns, seconds = self._episodes[-5:].T
        tables = [returns, np.diff(seconds).round(6)] if len(returns) else list(self._metrics.values())
        numbers = b"".join(table[-100:].tobytes() for table in tables)
        seed = f"unknown-{zlib.crc32(numbers):08x}"
        return replace(setup, seed=seed) if self.config.settings else bare_setup(self.name, self.config, seed)

    @property
    def signals(self) -> dict[str, Signal]:
        """Those that it has recorded, and those that it may yet."""
        if not self.state:
            return agent_spec(self.config.agent).signals
        signals = self.state.description.signals_with([*self._metrics, "return"])
        return {name: signal for name, signal in signals.items() if self.state.steerable or self.count(name)}

    def count(self, signal: str) -> int:
        return len(self._points(signal))

    def entrant(self, signal: str, axis: str) -> Entrant:
        wanted = (signal, axis), ("return", axis)
        self._plotted = {key: self._plotted.get(key) or self._plot(*key) for key in wanted}
        state, evaluated = self.state, signal == "eval_return"
        score = state.score if state and evaluated else None
        x, y, series = self._plotted[signal, axis]
        evaluation = None
        if score and is_finite(y[-1]):
            evaluation = Final(score.mean, score.error if math.isfinite(score.error) else 0.0)
        return Entrant(
            self.setup,
            self.status,
            self.ended,
            x,
            y,
            series,
            training=self._plotted["return", axis][2],
            steps=state.step if state else 0,
            length=float(self._along(axis, np.array([state.step]))[0]) if state else 0.0,
            evaluation=evaluation,
            cut=evaluated and ("eval_cut_share" in self._metrics or bool(score and score.cut)),
            error=self.error,
            forked=bool(state and state.parent),
            lagging=signal == "return" and "return" in self._metrics,
        )

    def _plot(self, signal: str, axis: str) -> tuple[np.ndarray, np.ndarray, Series]:
        steps, y = self._points(signal).T
        x = self._along(axis, steps)
        if axis == "episodes" and signal == "return" and len(self._episodes):
            x = np.arange(1.0, len(y) + 1)  # Several may end at one step.
        return x, y, Series.of(x, y)

    def _points(self, signal: str) -> np.ndarray:
        points = self._metrics.get(signal, self._episodes[:, :2] if signal == "return" else np.empty((0, 2)))
        if signal == "eval_return" and self.state and self.state.score:
            return np.vstack([points[points[:, 0] < self.state.step], [self.state.step, self.state.score.mean]])
        return points

    def _along(self, axis: str, steps: np.ndarray) -> np.ndarray:
        """Steps as places on an axis, or NaN where the run cannot tell. Only episodes carry a time."""
        ends, _, seconds = self._episodes.T
        if axis == "steps":
            return steps
        if self.state is None or not len(ends) or (axis == "seconds" and not self.state.seconds):
            return np.full(len(steps), np.nan)
        if axis == "episodes":
            return np.searchsorted(ends, steps, side="right").astype(float)
        last = max(self.state.step, ends[-1]), max(self.state.seconds, seconds[-1])
        return np.interp(steps, np.r_[0, ends, last[0]], np.r_[0, seconds, last[1]])
