"""A run as the pages see it: read by cursor, summarised in bounded memory, and shared by every tab."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from rlviz.analysis.downsampling import Curve
from rlviz.envs import Spaces
from rlviz.figures.curves import Mark, change_marks
from rlviz.spec.imported import signals_among
from rlviz.spec.settings import Settings
from rlviz.spec.signals import Signal
from rlviz.store import forks
from rlviz.store.folder import RunFolder, RunState
from rlviz.store.log import CONTROLS, Change
from rlviz.store.shelf import Filed
from rlviz.training import launch
from rlviz.ui.server import require_control
from rlviz.ui.trees import Episode, Recent, Snapshot

ROWS_AT_ONCE = 20_000
_SNAPSHOTS = Recent(most=24, budget=160e6)
_HISTORY = Recent(most=150, budget=100e6)
_EPISODES = Recent(most=4, budget=50e6)


class RunView:
    """`state`, `changes`, `waiting` and the curves are as of the last `refresh`."""

    state: RunState
    changes: list[Change]
    waiting: dict[str, Any]
    """Changes that the worker has yet to make."""
    controls: dict[str, Any]
    """Pauses, stops and the like that it has yet to hear."""

    def __init__(self, path: Path) -> None:
        self.folder = RunFolder(path)
        self.name = self.folder.name
        self._lock = threading.Lock()
        self._start_over(self.folder.state())

    def refresh(self) -> "RunView":
        # A connection of its own for each refresh, since each may come from another thread.
        folder = RunFolder(self.folder.path)
        with self._lock, folder.log.kept_open():
            # Commands come first, so a change that is made meanwhile is seen twice rather than never.
            commands, state = folder.log.commands(), folder.state()
            if state.epoch != self.state.epoch or self._is_ahead_of(folder):
                self._start_over(state)
            self.changes = self.changes + folder.log.changes(len(self.changes))
            self._read_curves(folder)
            self.state = state
            self.waiting = {one.name: one.value for one in commands if one.at is None and one.name not in CONTROLS}
            self.controls = {one.name: one.value for one in commands if one.name in CONTROLS}
        return self

    @property
    def spaces(self) -> Spaces:
        return self.folder.spaces

    @property
    def settings(self) -> Settings:
        return self.state.kind.settings.parse(self.state.settings)

    @property
    def signals(self) -> dict[str, Signal]:
        """Those that the agent declares, or for an imported run those that it has."""
        return signals_among(self._curves, self.episodes > 0) if self.state.imported else self.state.kind.signals

    @property
    def marks(self) -> list[Mark]:
        return change_marks(self.changes[-200:])

    def curve(self, name: str) -> Curve:
        """A signal up to its newest point. It is empty if the run has not recorded it."""
        curve, state = self._curves.get(name, Curve()), self.state
        if name in state.pending and (not len(curve) or curve.steps[-1] < state.step):
            return curve.extended([state.step], [state.pending[name]])
        return curve

    def snapshot(self, token: str | None = None) -> Snapshot | None:
        """The latest snapshot. With a token, that one instead if it is still among the last few or in the history."""
        if token is not None:
            shelved = (_HISTORY.recall(file.path, token) for file in self.history())
            if found := _SNAPSHOTS.recall(self.folder.snapshot_path, token) or next(filter(None, shelved), None):
                return found
        return _SNAPSHOTS.read(self.folder.snapshot_path)

    def checkpoints(self) -> list[int]:
        """The steps that a fork can start from."""
        return sorted({file.step for file in self.folder.checkpoints.files()})

    def history(self) -> list[Filed]:
        """The files of earlier snapshots, oldest first. Their tables are samples."""
        return self.folder.history.files()

    def past(self, file: Filed) -> Snapshot | None:
        """One of the history's snapshots, or None if it has just been thinned out."""
        return _HISTORY.read(file.path)

    def timeline(self, latest: Snapshot) -> list[Snapshot]:
        """One snapshot for each step of the history and of `latest`, oldest first."""
        files = {file.step: file for file in self.history() if file.step != latest.step}
        return sorted([*filter(None, map(self.past, files.values())), latest], key=lambda one: one.step)

    def episode(self) -> Episode | None:
        """The latest greedy episode that was filmed."""
        film = _EPISODES.read(self.folder.episode_path)
        return Episode(film.token, film.tree) if film else None

    def ask(self, question: str, **arguments: Any) -> Any:
        """Ask the agent. For a run that is not live, the first answer takes some seconds."""
        return launch.ask(self.folder, question, **arguments)

    def set(self, **settings: Any) -> dict[str, Any]:
        """Queue new values for live settings, and return them as they were stored."""
        checked = forks.checked_changes(self.state, self.state.settings | self._waiting_settings(), settings)
        self.send(checked)
        return checked

    def send(self, commands: dict[str, Any]) -> None:
        """Queue controls or interventions, such as {"pause": None} or {"forget": ids}."""
        require_control()
        self.folder.log.send(commands)

    def _waiting_settings(self) -> dict[str, Any]:
        return {name: value for name, value in self.waiting.items() if name in self.state.settings}

    def _is_ahead_of(self, folder: RunFolder) -> bool:
        """Whether an older copy of the run has taken its place."""
        marks = folder.log.marks()
        read = {"episodes": self._last_episode, "metrics": self._last_metric, "changes": len(self.changes) or -1}
        return any(marks[table] < last for table, last in read.items())

    def _start_over(self, state: RunState) -> None:
        self.state = state
        self.folder = RunFolder(self.folder.path)  # Another run may have taken its place, with other spaces.
        self.changes, self.waiting, self.controls = [], {}, {}
        self.episodes = 0
        self._curves: dict[str, Curve] = {}
        self._last_episode = self._last_metric = -1

    def _read_curves(self, folder: RunFolder) -> None:
        while episodes := folder.log.episodes(self._last_episode, ROWS_AT_ONCE):
            self._extend("return", [(step, total) for _, step, total, _, _ in episodes])
            self._last_episode = episodes[-1][0]
            self.episodes += len(episodes)
        while metrics := folder.log.metrics(self._last_metric, ROWS_AT_ONCE):
            points = defaultdict(list)
            for _, step, name, value in metrics:
                points[name].append((step, value))
            for name, rows in points.items():
                self._extend(name, rows)
            self._last_metric = metrics[-1][0]

    def _extend(self, name: str, points: Sequence[tuple[int, float | None]]) -> None:
        self._curves[name] = self._curves.get(name, Curve()).extended(*zip(*points, strict=True))


@lru_cache(maxsize=16)
def view_of(path: Path) -> RunView:
    return RunView(path)
