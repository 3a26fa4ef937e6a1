"""What the doctor may read of a run, and how it tells a lasting state from a blip."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rlviz.analysis.downsampling import Curve
from rlviz.config.description import Description
from rlviz.store.folder import RunState

RECENT_STEPS = 2_000
RECENT_READINGS = 4
"""Recent readings cover both. Gauges come every 500 steps at first, so this spans two rounds of consolidation."""


class TooEarlyError(Exception):
    """The run has not yet recorded enough of what a rule reads."""


class Spell(NamedTuple):
    since: int
    """The step of its first reading."""
    typical: float
    """The median of its recent readings."""


class Level(NamedTuple):
    mean: float
    error: float
    """The mean's standard error."""


@dataclass(frozen=True)
class Readings:
    """A signal's finite values in order. On a long run, each is the mean of `counts` neighbouring rows."""

    steps: np.ndarray
    values: np.ndarray
    counts: np.ndarray

    def __len__(self) -> int:
        return len(self.steps)

    def spell(self, bad: np.ndarray, recent_steps: int = RECENT_STEPS) -> Spell | None:
        """The unbroken stretch up to now in which at least half of the recent readings were `bad`.

        Half is enough because key drift, for one, drops to zero at each re-encoding.
        """
        if len(self) < RECENT_READINGS or self.steps[-1] < RECENT_STEPS:
            raise TooEarlyError
        ends = np.arange(1, len(self) + 1)
        starts = np.searchsorted(self.steps, self.steps - recent_steps, "right")
        starts = np.minimum(starts, ends - RECENT_READINGS).clip(0)
        counted = np.append(0, bad.cumsum())
        held = 2 * (counted[ends] - counted[starts]) >= ends - starts
        if not held[-1]:
            return None
        window = starts[np.flatnonzero(~held).max(initial=-1) + 1]
        recent = slice(starts[-1], None)
        return Spell(
            int(self.steps[window + bad[window:].argmax()]), float(np.median(self.values[recent][bad[recent]]))
        )

    def level(self, part: slice) -> Level:
        counts = self.counts[part]
        return Level(float(np.average(self.values[part], weights=counts)), self.noise / math.sqrt(counts.sum()))

    @property
    def noise(self) -> float:
        """One row's standard deviation, from the differences between neighbours, which a trend hardly touches."""
        variances = np.diff(self.values) ** 2 / (1 / self.counts[1:] + 1 / self.counts[:-1])
        return math.sqrt(variances.sum() / max(1, len(variances)))

    def over(self, other: "Readings") -> "Readings":
        return Readings(self.steps, self.values / np.interp(self.steps, other.steps, other.values), self.counts)


@dataclass(frozen=True)
class Evidence:
    description: Description
    step: int
    settings: Mapping[str, Any]
    """The declared settings as they are now, with a schedule's value in place of "auto"."""
    curve: Callable[[str], Curve]
    """Gives a signal by name, or an empty curve."""
    actions: int
    time_limit: int | None = None
    best_return: float | None = None
    error: str = ""
    """What the run failed with."""

    @classmethod
    def of(cls, state: RunState, curve: Callable[[str], Curve]) -> "Evidence":
        settings = {name: state.settings[name] for name in state.description.settings} | state.scheduled
        actions = len(state.spaces.get("action_names", ()))
        time_limit, best_return = state.spaces.get("time_limit"), state.spaces.get("best_return")
        return cls(state.description, state.step, settings, curve, actions, time_limit, best_return, state.error)

    def readings(self, name: str) -> Readings:
        """A signal that a rule cannot do without."""
        sums = self.curve(name).sums
        _, counts, steps, totals = sums[sums[:, 1] > 0].T
        if not len(counts):
            raise TooEarlyError
        return Readings(steps / counts, totals / counts, counts)

    def extremes(self, name: str) -> tuple[float, float]:
        """The lowest and the highest single value, which a long run's readings average away."""
        self.readings(name)
        values = self.curve(name).values
        return float(np.nanmin(values)), float(np.nanmax(values))

    @property
    def largest_return(self) -> float:
        """In size: the scale of the task's rewards. It is 0 before the first episode has ended."""
        return float(np.nanmax(np.abs(self.curve("return").values), initial=0))

    @property
    def episode_length(self) -> float:
        """The mean over the later half of the run."""
        ends = self.readings("return")
        return self.step / 2 / max(1, ends.counts[ends.steps > self.step / 2].sum())

    def default(self, setting: str) -> Any:
        return self.description.settings[setting].default
