"""A run that another program trains: the tracker's subject, and a guard between our faults and their training."""

import math
import sys
import time
import traceback
import uuid
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Protocol

from rlviz.config.description import Description, Offer
from rlviz.config.run import RunConfig
from rlviz.config.settings import Declaration
from rlviz.config.signals import COMMON, Signal
from rlviz.envs.info import Reported, signals_of
from rlviz.errors import RlvizError
from rlviz.nn.meter import Meter
from rlviz.store.folder import RunFolder
from rlviz.store.log import CONTROLS
from rlviz.store.runs import check_name, publish, staged
from rlviz.tracking.terms import TermFinder
from rlviz.tracking.tracker import Tracker
from rlviz.tree import Tree

MOST_SIGNALS = 500
SNAPSHOT_SHARE = 0.3
"""Of the time that our own runs spend on snapshots."""


class Watcher(Protocol):
    """Looks into one part of their agent, and changes nothing there."""

    offers: tuple[Offer, ...] = ()
    signals: tuple[Signal, ...] = ()

    def between_steps(self, session: "Session") -> None:
        """Called some tens of times a second."""
        return

    def gauges(self) -> dict[str, float]:
        return {}

    def snapshot(self) -> Tree:
        return {}

    def questions(self) -> Mapping[str, Callable[..., Any]]:
        return {}

    def close(self) -> None:
        return


class Session:
    """Once a fault of ours has been warned of, every call does nothing, and `proceed` lets training go on."""

    def __init__(self, config: RunConfig, description: Description) -> None:
        self.config, self.description = config, description
        self.values = dict(config.settings)
        self.apply: Callable[[str, Any], None] = lambda name, value: None
        """Puts a changed setting in force in their agent."""
        self.step = self.episodes = 0
        self.meter, self.watchers = Meter(), dict[str, Watcher]()
        self.info_keys: list[str] = []
        self.folder: RunFolder | None = None
        self.tracker: Tracker | None = None
        self.stop_requested = self.broken = False
        self._until, self._held = 0, ExitStack()
        self._warned: set[str] = set()
        self._names: set[str] = set()
        self._facts: dict[str, Any] = {}

    def create(self, root: Path, name: str | None, **facts: Any) -> None:
        """A name that will not do is the user's mistake, and raises."""
        if name is not None:
            check_name(root, name)
        with self.guarded(), staged(root) as folder:
            facts |= {"created": time.time(), "epoch": uuid.uuid4().hex, "step": self.step, "status": "queued"}
            folder.log.create(facts | self._described())
            self.folder = publish(folder, name, self.config.stem)

    def open(self, target: int = 0) -> None:
        """Claim the run, new or not, until `close`."""
        self.stop_requested, self._until = False, 0
        with self.guarded():
            if not self.folder or self.broken:
                return
            folder = RunFolder(self.folder.path)  # Its connection stays open, and belongs to this thread.
            self._held.enter_context(folder.training())
            for command in folder.log.commands():
                if command.name in CONTROLS:
                    folder.log.settle(command.id)  # It was meant for an earlier spell of training.
            if score := (state := folder.state()).score:  # From here on it is one evaluation among others.
                folder.log.update({}, metrics=[(state.step, *row) for row in score.periodic_signals().items()])
            fresh: dict[str, Any] = {"score": None, "final_scores": {}, "error": "", "updated": time.time()}
            folder.log.update(fresh | self._facts | self._described() | {"status": "running", "target": target})
            self.tracker = Tracker(folder, self, aim=_refuse_target, ends=False, snapshot_share=SNAPSHOT_SHARE)
            self._terms, self._turns = TermFinder(folder), self._turns_of(self.tracker)
            self._held.callback(self._turns.close)

    def proceed(self) -> bool:
        """Call it before each step. It waits out a pause or the speed limit, and returns False after a stop."""
        if self.step >= self._until and self.tracker and not self.stop_requested:
            with self.guarded():
                self._until = self.step + (allowed := next(self._turns, 0))
                self.stop_requested = not allowed
        return not self.stop_requested

    def close(self, error: BaseException | None = None) -> None:
        """Ctrl-C counts as a stop."""
        failed = error is not None and not isinstance(error, KeyboardInterrupt | GeneratorExit | SystemExit)
        status = "failed" if failed else "stopped" if error or self.stop_requested else "finished"
        with self.guarded():
            if tracker := self.tracker:
                tracker.stop_requested = True
                next(self._turns, 0)  # It ends the last burst, with its row and its time.
                self._terms.find(now=True)
                if failed:
                    with tracker.folder.output_path.open("a", encoding="utf-8") as output:
                        traceback.print_exception(error, file=output)
                try:
                    tracker.publish(last=True)
                finally:
                    cause = f"{type(error).__name__}: {error}" * failed
                    tracker.recorder.flush(status=status, error=cause, activity="")
        self._let_go()

    def add(self, name: str, value: float) -> None:
        if name in self._names or len(self._names) < MOST_SIGNALS:
            self._names.add(name)
            self.meter.add(name, value)
        else:
            self.warn("signals", f"A run records at most {MOST_SIGNALS} signals, so {name!r} and any others are not.")

    def episode(self, total: float, length: int, reported: Reported) -> None:
        if not math.isfinite(total):
            self.warn("return", f"An episode whose return is {total} was left out, as any other such will be.")
        elif self.tracker:
            self.tracker.recorder.episode(self.episodes, self.step, total, length)
            self.episodes += 1
            for name, value in signals_of(reported, self.info_keys).items():
                self.meter.add(name, value)
            if reported:
                with self.guarded():
                    self._terms.observe(total, reported)

    def declare(self, declared: Declaration, value: Any) -> None:
        self.values[declared.name] = value
        self.config = replace(self.config, settings=self.config.settings | {declared.name: value})
        self._describe(settings=self.description.settings | {declared.name: declared})

    def watch(self, part: str, watcher: Watcher) -> None:
        if part in self.watchers:
            self.watchers[part].close()
        self.watchers[part] = watcher
        offers = tuple(dict.fromkeys([*self.description.offers, *watcher.offers]))
        self._describe(offers=offers, signals=self.description.signals | {one.name: one for one in watcher.signals})

    def facts(self, **facts: Any) -> None:
        """Stored now, or as soon as the run is open."""
        self._facts |= facts
        with self.guarded():
            if self.tracker:
                self.tracker.folder.log.update(facts)

    def warn(self, kind: str, message: str) -> None:
        """Once for each kind. It also goes into the run's notes."""
        if kind in self._warned:
            return
        self._warned.add(kind)
        with suppress(Exception):
            if self.tracker:
                self.tracker.folder.note(message)
        try:
            warnings.warn(f"rlviz: {message}", stacklevel=4)
        except Warning:  # Not even a filter that makes errors of warnings may end their training.
            print(f"rlviz: {message}", file=sys.stderr)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = str(error) if isinstance(error, RlvizError) else f"{type(error).__name__}: {error}"
            self.warn("fault", f"Recording ended at step {self.step:,}, and training goes on without it. {cause}")
            self.broken = True
            self._let_go()

    # What a tracker asks of its subject.

    def settings(self) -> dict[str, Any]:
        return dict(self.values)

    def change(self, name: str, value: Any) -> None:
        if name not in self.description.settings or not self.description.settings[name].param.live:
            raise RlvizError(f"This run has no live setting {name!r}.")
        self.apply(name, value := self.description.settings[name].check(value))
        self.values[name] = value

    def signals(self) -> dict[str, float]:
        return self.meter.means()

    def end_row(self, *, costly: bool) -> dict[str, float]:
        gauges = {name: value for one in self.watchers.values() if costly for name, value in one.gauges().items()}
        signals = gauges | self.meter.means()
        self.meter.clear()
        return signals

    def snapshot(self) -> Tree:
        return {"step": self.step} | {
            key: part for one in self.watchers.values() for key, part in one.snapshot().items()
        }

    def answer(self, question: str, arguments: Tree) -> Any:
        for watcher in self.watchers.values():
            if method := watcher.questions().get(question):
                return method(**arguments)
        raise RlvizError(f"This run ({self.description.title}) has no answer to {question!r}.")

    def _turns_of(self, tracker: Tracker) -> Generator[int, None, None]:
        for allowed in tracker.turns():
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
        for close in [*(watcher.close for watcher in self.watchers.values()), self._held.close]:
            with suppress(Exception):
                close()


def common_signals(*names: str) -> dict[str, Signal]:
    return {signal.name: signal for signal in COMMON if signal.name in names}


def _refuse_target(steps: int) -> None:
    raise RlvizError("The program that trains this run decides how long it goes on.")
