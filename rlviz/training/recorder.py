"""Episodes, signals and progress on their way into the log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rlviz.agents.network_report import NetworkReport
from rlviz.agents.report import make_report
from rlviz.config.signals import TIME_PARTS
from rlviz.store.log import Log
from rlviz.tracking.pacing import TrainingClock
from rlviz.training.trainer import Episode, Trainer

GAUGED_EVERY = 5
"""Costly signals go with every fifth row."""


def row_every(step: int) -> int:
    """Steps between a signal's rows: 100 at first, doubling whenever the run doubles past 51,200."""
    return 100 << (step // 51_200).bit_length()


class Recorder:
    def __init__(self, log: Log, trainer: Trainer, seconds: float) -> None:
        self.log, self.trainer, self.meter = log, trainer, trainer.context.meter
        self.report = make_report(trainer.agent)
        self.network = NetworkReport(trainer.agent, self.report)
        self.full = trainer.settings.record == "full"
        self.seconds = seconds
        """Time spent training, kept by the worker."""
        self.clock = TrainingClock()
        self._episodes: list[tuple] = []
        self._metrics: list[tuple] = []
        self._timed_from = (trainer.step, seconds)
        self._speed = 0.0
        trainer.context.busy = self.busy

    def steps_taken(self, episodes: list[Episode]) -> None:
        """Called after each burst. A burst never runs past a multiple of `row_every`."""
        self._episodes += [(one.number, one.step, one.total, one.length, self.seconds) for one in episodes]
        context = self.trainer.context
        every = row_every(context.previous_step)
        if not context.due(every):
            return
        signals = self.meter.means() if self.full else {}
        self.meter.clear()
        if context.due(GAUGED_EVERY * every):
            timings = self._timings()
            if self.full:
                signals |= self.report.gauges() | self.network.gauges() | timings
        self.add(signals)

    def add(self, signals: dict[str, float]) -> None:
        self._metrics += [(self.trainer.step, name, float(value)) for name, value in signals.items()]

    def flush(self, **facts: Any) -> None:
        step, (since, then) = self.trainer.step, self._timed_from
        if self.seconds - then > 1 or (not self._speed and self.seconds > then):
            self._speed = (step - since) / (self.seconds - then)
        progress = {
            "step": step,
            "seconds": self.seconds,
            "speed": self._speed,
            "pending": self.meter.means() if self.full else {},
            "updated": time.time(),
        }
        self.log.update(progress | facts, self._episodes, self._metrics)
        self._episodes, self._metrics = [], []

    @contextmanager
    def busy(self, activity: str) -> Iterator[None]:
        """Let the pages say what the run is waiting for."""
        self.flush(activity=activity)
        yield
        self.flush(activity="")

    def _timings(self) -> dict[str, float]:
        since, then = self._timed_from
        self._timed_from = (self.trainer.step, self.seconds)
        self._speed = (self.trainer.step - since) / max(self.seconds - then, 1e-9)
        spent = self.meter.seconds
        shares = {f"time_{part}": spent[part] / max(sum(spent.values()), 1e-9) for part in TIME_PARTS}
        spent.clear()
        return shares | {"steps_per_second": self._speed}
