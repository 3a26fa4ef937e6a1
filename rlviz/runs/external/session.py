"""The recording of a run that the user's own program trains.

An error in rlviz ends the recording, never the training.
"""

import ctypes
import os
import sys
import threading
import time
import traceback
import uuid
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from rlviz.core.config.description import Description
from rlviz.core.config.run_config import RunConfig
from rlviz.core.config.settings import Declaration
from rlviz.core.errors import RlvizError, with_users_line
from rlviz.core.terminal import printable
from rlviz.core.tree import Tree
from rlviz.runs.external.given import as_text
from rlviz.runs.external.intake import Intake
from rlviz.runs.external.watcher import Watcher
from rlviz.runs.store.folder import RunFolder
from rlviz.runs.store.runs import check_name, publish, staged
from rlviz.runs.tracking.pacing import Pace
from rlviz.runs.tracking.terms import TermFinder
from rlviz.runs.tracking.tracker import Tracker

SNAPSHOT_SHARE = 0.3
"""The time that such a run may spend on snapshots, as a share of what rlviz's own runs may spend."""
LONGEST_TURN = 0.2
"""Seconds after which commands are read and rows are written, however few steps were taken."""


class Session:
    """Connects the user's training loop to a run's folder. It is the `Subject` that a `Tracker` follows.

    After an error in rlviz it warns once and stops recording, and `proceed` lets training go on. Any thread may call
    it, and one at a time uses the tracker. In a forked child process it leaves the run alone.
    """

    def __init__(self, config: RunConfig, description: Description) -> None:
        self.config, self.description = config, description
        self.values = dict(config.settings)
        self.apply: Callable[[str, Any], None] = lambda name, value: None
        """Puts a changed setting into effect in the user's agent."""
        self.step = 0
        self.intake, self.watchers = Intake(self.warn), dict[str, Watcher]()
        self.info_keys = self.intake.info_keys
        self.folder: RunFolder | None = None
        self.tracker: Tracker | None = None
        self.stop_requested = self.broken = False
        self.stop_heard = False
        """Whether Stop was pressed while the program could not be stopped."""
        self._until, self._deadline = 0, 0.0
        self._pid, self._opener = os.getpid(), threading.get_ident()
        self._lock, self._held, self._pace = threading.RLock(), ExitStack(), Pace()
        self._in_turn = self._closing = False
        self._warned: set[str] = set()
        self._facts: dict[str, Any] = {}

    @property
    def forked(self) -> bool:
        return os.getpid() != self._pid

    def create(self, root: Path, name: str | None, **facts: Any) -> None:
        """Create the run's folder under `root`.

        An invalid or taken `name` raises, while any other failure only warns.
        """
        if name is not None:
            check_name(root, name)
        with self.guarded(), staged(root) as folder:
            facts |= {"created": time.time(), "epoch": uuid.uuid4().hex, "step": self.step, "status": "queued"}
            folder.log.create(facts | self._described())
            self.folder = publish(folder, name, self.config.stem)

    def start_at(self, step: int) -> None:
        """Make the run start at `step`, for training that began before its recording did."""
        self.step, self.intake.points.first_step = max(self.step, step), step
        self.facts(first_step=step)
        if tracker := self.tracker:
            tracker.recorder.start_at(step)

    def open(self, target: int = 0) -> None:
        """Start recording, and claim the run's folder until `close`. The run may be new or one that is continued."""
        self.stop_requested = self.stop_heard = self._closing = False
        self._until, self._opener = 0, threading.get_ident()
        with self.guarded():
            if not self.folder or self.broken:
                return
            folder = RunFolder(self.folder.path)  # Its connection stays open, and is used only under the lock.
            self._held.enter_context(folder.training())
            fresh: dict[str, Any] = {"score": None, "best_score": None, "final_scores": {}, "error": ""}
            fresh |= {"status": "running", "target": target, "updated": time.time()}
            folder.log.update(fresh | self._facts | self._described())
            tracker = Tracker(
                folder, self, aim=_refuse_target, ends=False, snapshot_share=SNAPSHOT_SHARE, pace=self._pace
            )
            tracker.recorder.start_at(self.intake.points.first_step)
            tracker.recorder.collect = lambda: self._collect(tracker)
            self.tracker, self.terms, self._turns = tracker, TermFinder(folder), self._turns_of(tracker)
            self._held.callback(lambda: self._turns.close())

    def proceed(self, *, can_stop: bool = True) -> bool:
        """Return whether training should go on, which is False after Stop.

        Call it before each step. It blocks while the run is paused or ahead of its speed limit.
        """
        if (self.step >= self._until or time.monotonic() > self._deadline) and self.tracker and not self.stop_requested:
            self._exclusively(lambda tracker: self._take_turn(tracker, can_stop), wait=True)
        return not self.stop_requested

    def write_if_due(self) -> None:
        """Write what has been logged, if the last write was a while ago. It never blocks, and never reads the agent."""
        if time.monotonic() > self._deadline + LONGEST_TURN:
            self._exclusively(lambda tracker: tracker.recorder.flush(), wait=False)

    def close(self, error: BaseException | None = None) -> None:
        """End the recording and release the run. An `error` marks the run as failed, but Ctrl-C marks it as stopped."""
        if self.forked:
            # Freeing these as the child exits would close the parent's database and release its claim on the run.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
            return
        self._closing = True  # This also ends the wait of a thread that is paused.
        with self._lock:
            self._exclusively(lambda tracker: self._finish(tracker, error), wait=True)
            self._let_go()
            with suppress(Exception):
                self._held.close()

    def amend(self, /, **settings: Any) -> None:
        """Correct the settings that the run is recorded as having started with. No change is logged."""
        self.values |= settings
        self.config = replace(self.config, settings=self.config.settings | settings)
        self.facts(**self._described())

    def declare(self, declared: Declaration, value: Any) -> None:
        self.amend(**{declared.name: value})
        self._describe(settings=self.description.settings | {declared.name: declared})

    def watch(self, part: str, watcher: Watcher) -> None:
        if part in self.watchers:
            self.watchers[part].close()
        self.watchers[part] = watcher
        offers = tuple(dict.fromkeys([*self.description.offers, *watcher.offers]))
        self._describe(offers=offers, signals=self.description.signals | {one.name: one for one in watcher.signals})

    def facts(self, **facts: Any) -> None:
        """Store facts about the run in its log: now if the run is open, or else when it is opened."""
        self._facts |= facts
        if self.tracker and not self.forked:
            with self._lock, self.guarded():
                if self.tracker:
                    self.tracker.folder.log.update(facts)

    def warn(self, kind: str, message: str) -> None:
        """Issue a warning and add it to the run's notes, unless one of this `kind` has been issued already."""
        if kind in self._warned:
            return
        self._warned.add(kind)
        message = printable(message)
        with suppress(Exception):
            if self.folder and not self.forked:
                self.folder.note(message)
        try:
            warnings.warn(f"rlviz: {message}", stacklevel=4)
        except Warning:  # Not even a filter that makes errors of warnings may end the training.
            print(f"rlviz: {message}", file=sys.stderr)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Catch any exception in the `with` block, warn of it, and end the recording so that training can go on."""
        try:
            yield
        except Exception as error:
            cause = str(error) if isinstance(error, RlvizError) else f"{type(error).__name__}: {error}"
            self.warn("fault", f"Recording ended at step {self.step:,}, and training goes on without it. {cause}")
            self.broken = True
            self._let_go()
            if threading.get_ident() == self._opener:  # Only the thread that claimed the run can release it.
                with suppress(Exception):
                    self._held.close()

    # The next six methods implement `tracking.subject.Subject`.

    def settings(self) -> dict[str, Any]:
        return dict(self.values)

    def change(self, name: str, value: Any) -> None:
        if name not in self.description.settings or not self.description.settings[name].param.live:
            raise RlvizError(f"This run has no live setting {name!r}.")
        self.apply(name, value := self.description.settings[name].check(value))
        self.values[name] = value

    def signals(self) -> dict[str, float]:
        return self.intake.pending()

    def end_row(self, *, costly: bool) -> dict[str, float]:
        """The watchers' gauges, which are measured only if `costly`.

        The values that the program logs are not included. They have their own steps, and `_collect` writes them.
        """
        gauges = {name: value for one in self.watchers.values() if costly for name, value in one.gauges().items()}
        return {name: value for name, value in gauges.items() if name not in self.intake.names}

    def snapshot(self) -> Tree:
        return {"step": self.step} | {
            key: part for one in self.watchers.values() for key, part in one.snapshot().items()
        }

    def answer(self, question: str, arguments: Tree) -> Any:
        for watcher in self.watchers.values():
            if method := watcher.questions().get(question):
                return method(**arguments)
        raise RlvizError(f"This run ({self.description.title}) has no answer to {question!r}.")

    def _exclusively(self, use: Callable[[Tracker], None], *, wait: bool) -> None:
        """Call `use` with the tracker, under the lock. Without `wait`, skip it if another thread holds the lock.

        It is also skipped if this thread is already using the tracker, as when user code that a watcher calls logs a
        value.
        """
        if self.forked or not self._lock.acquire(blocking=wait):
            return
        try:
            if self.tracker and not self._in_turn:
                self._in_turn = True
                try:
                    with self.guarded():
                        use(self.tracker)
                finally:
                    self._in_turn, self._deadline = False, time.monotonic() + LONGEST_TURN
        finally:
            self._lock.release()

    def _take_turn(self, tracker: Tracker, can_stop: bool) -> None:
        """Let the tracker write, answer questions and obey commands, and note how many steps may pass before its next
        turn.
        """
        allowed = next(self._turns, 0)
        self._until = self.step + allowed
        if tracker.stop_requested and can_stop:
            self.stop_requested = True
        elif tracker.stop_requested:
            self.stop_heard, tracker.stop_requested = True, False
            self._pace.pause_at, self._turns = None, self._turns_of(tracker)

    def _finish(self, tracker: Tracker, error: BaseException | None) -> None:
        next(self._turns, 0)  # This ends the last stretch of steps, and records its signals and its time.
        self.stop_requested |= tracker.stop_requested
        status, cause = "stopped" if error or self.stop_requested else "finished", ""
        if error and not isinstance(error, KeyboardInterrupt | GeneratorExit | SystemExit):
            status, cause = "failed", as_text(with_users_line(f"{type(error).__name__}: {error}", error))
            with tracker.folder.output_path.open("a", encoding="utf-8", errors="backslashreplace") as output:
                traceback.print_exception(error, file=output)
        if status != "finished":
            self._pace.pause_at = None
        try:
            self._collect(tracker)
            self.terms.find(now=True)
            tracker.publish(last=True)
        finally:
            tracker.recorder.flush(status=status, error=cause, activity="")

    def _collect(self, tracker: Tracker) -> None:
        episodes, points = self.intake.take(self.step, everything=self._closing)
        tracker.recorder.add_points(points)
        for number, (step, total, length, reported) in episodes.items():
            tracker.recorder.episode(number, step, total, length)
            if reported:
                self.terms.observe(total, reported)

    def _turns_of(self, tracker: Tracker) -> Generator[int, None, None]:
        """Yield how many steps the user's loop may take next, again and again. During a pause it waits instead."""
        for allowed in tracker.turns():
            if self._closing:
                return
            if allowed:
                with tracker.stepping():
                    yield allowed
                    for watcher in self.watchers.values():
                        watcher.between_steps(self)
            else:
                tracker.rest()
            if not tracker.folder.log.path.exists():  # An open database would take rows for ever.
                raise RlvizError(f"The run's folder {tracker.folder.path} has been moved or deleted.")

    def _describe(self, **parts: Any) -> None:
        self.description = self.description.model_copy(update=parts)
        self.facts(**self._described())

    def _described(self) -> dict[str, Any]:
        return {"recipe": asdict(self.config), "description": self.description.model_dump(), "settings": self.values}

    def _let_go(self) -> None:
        self.tracker = None
        for watcher in self.watchers.values():
            with suppress(Exception):
                watcher.close()


def _refuse_target(steps: int) -> None:
    raise RlvizError("The program that trains this run decides how long it goes on.")
