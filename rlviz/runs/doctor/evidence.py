"""The data that the doctor reads from a run, and helpers that tell lasting changes in a signal from noise."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from rlviz.agents.registry import AGENTS
from rlviz.core.config.description import Description
from rlviz.core.downsampling import Curve
from rlviz.envs.spaces import Spaces
from rlviz.runs.store.score import RANDOM, TEST_FAILED, HeldOut, Score
from rlviz.runs.store.state import RunState

RECENT_STEPS = 2_000
RECENT_READINGS = 4
"""A signal's recent readings cover at least this many steps and at least this many readings.

Diagnostic signals are logged every 500 steps at first, so this spans two rounds of NEC's consolidation.
"""
STRETCHES = 10
"""To measure progress, the run is split into this many parts and their mean returns are compared."""
ENOUGH_PROGRESS = 0.5
"""A run that is learning is at least this share of the way from its first returns to its best."""
GAIN_ERRORS, SHORTFALL_ERRORS = 1, 3
"""How many standard errors a gain, or a shortfall from the best return, must exceed to count.

A shortfall needs more, because the run gets the benefit of the doubt and the best of several stretches is partly luck.
"""
ROUNDING = 1e-6
MATURE_SHARE, MATURE_STEPS = 0.75, 50_000
NO_CAUSE = "its process ended without leaving an error, as when it is killed or runs out of memory"


def is_far_along(step: int, target: int) -> bool:
    """Whether a run has trained for long enough that not having learned counts as a fault."""
    return step >= min(MATURE_SHARE * target, MATURE_STEPS)


class TooEarlyError(Exception):
    """The run has not yet recorded enough of what a rule reads."""


class Spell(NamedTuple):
    """A period, lasting until now, in which a signal has been in a bad range."""

    since: int
    """The step of the period's first bad reading."""
    typical: float
    """The median of the recent bad readings."""


class Level(NamedTuple):
    """The mean of a signal over some part of the run."""

    mean: float
    error: float
    """The mean's standard error."""


@dataclass(frozen=True)
class Readings:
    """A signal's finite values in order. On a long run, each is the mean of `counts` neighbouring rows."""

    steps: np.ndarray
    values: np.ndarray
    counts: np.ndarray
    first_step: int = 0
    """The step at which the run began."""

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, part: slice) -> "Readings":
        return Readings(self.steps[part], self.values[part], self.counts[part], self.first_step)

    def last(self, share: float, fewest: int) -> "Readings":
        """The readings in the last `share` of the steps, and at least `fewest` of them if there are that many."""
        start = int(np.searchsorted(self.steps, self.steps[-1] - share * (self.steps[-1] - self.steps[0])))
        return self[max(0, min(start, len(self) - fewest)) :]

    def newest(self, rows: int, fewest: int = 1) -> "Readings":
        """The last readings, as many as it takes to cover `rows` logged rows, and at least `fewest` of them."""
        enough = int(np.searchsorted(self.counts[::-1].cumsum(), rows)) + 1
        return self[-max(enough, fewest) :]

    @property
    def mean(self) -> float:
        return float(np.average(self.values, weights=self.counts))

    def averaged(self, most: int) -> "Readings":
        """The curve reduced to at most `most` points, each the mean of a stretch of neighbouring readings."""
        starts = np.linspace(0, len(self), min(most, len(self)), endpoint=False).astype(int)
        counts = np.add.reduceat(self.counts, starts)
        steps, values = (np.add.reduceat(one * self.counts, starts) / counts for one in (self.steps, self.values))
        return Readings(steps, values, counts, self.first_step)

    def spell(self, bad: np.ndarray, recent_steps: int = RECENT_STEPS) -> Spell | None:
        """The period up to now throughout which at least half of the recent readings were `bad`, or None.

        Half is enough because some signals reset: key drift drops to zero each time the keys are encoded again.
        """
        if len(self) < RECENT_READINGS or self.steps[-1] - self.first_step < RECENT_STEPS:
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
        return Level(self[part].mean, self.noise / math.sqrt(self.counts[part].sum()))

    @property
    def noise(self) -> float:
        """The standard deviation of one logged value.

        It is estimated from the differences between neighbouring readings, so a trend hardly affects it.
        """
        variances = np.diff(self.values) ** 2 / (1 / self.counts[1:] + 1 / self.counts[:-1])
        return math.sqrt(variances.sum() / max(1, len(variances)))

    def over(self, other: "Readings") -> "Readings":
        """This signal divided by another, which is interpolated at the same steps."""
        return replace(self, values=self.values / np.interp(self.steps, other.steps, other.values))


@dataclass(frozen=True)
class Evidence:
    """Everything that the doctor knows about a run."""

    description: Description
    step: int
    settings: Mapping[str, Any]
    """The run's declared settings with their current values. A scheduled setting has its number, not "auto"."""
    curve: Callable[[str], Curve]
    """Returns a signal's curve by name, or an empty curve if it was not recorded."""
    actions: int
    first_step: int = 0
    """The step at which the run began. It is not 0 for a run that continues a loaded model."""
    time_limit: int | None = None
    best_return: float | None = None
    has_continuous_observations: bool = False
    """Whether one of rlviz's own agents sees vectors of real-valued measurements, with no action mask."""
    error: str = ""
    """The error that the run crashed with, or empty."""
    live: bool = False
    is_mature: bool = True
    """Whether the run has ended or has taken most of its steps. Before that, not having learned is no fault."""
    score: Score | None = None
    """The final evaluation of a finished run."""
    paired_random: Score | None = None
    """Random play on the first episodes of `score`, if it played them."""
    latest_score: Score | None = None
    """The latest periodic evaluation."""
    best_step: int | None = None
    best_score: Score | None = None
    references: Mapping[str, Score] = field(default_factory=dict)
    """The reference policies' scores, by name.

    Random play has episodes of its own. Every other reference played the episodes of `score`, or of `latest_score` if
    there is no final evaluation.
    """
    taught_until: int = 0
    """The step up to which the run imitates the user's rule. Until then its training episodes are not its own."""
    test: HeldOut | None = None
    test_failure: str = ""
    """The run's note on why its test environment could not be played, or empty."""
    reward_terms: Mapping[str, float] = field(default_factory=dict)
    checked: Mapping[str, str] = field(default_factory=dict)
    """The environment check's findings, as messages by code."""
    behaviour: Mapping[str, Any] = field(default_factory=dict)
    """The latest study of the agent's behaviour, as in `RunState`, or empty."""
    slow_lines: str = ""
    """Sentences on where the time goes, if the environment took most of it."""
    unused: tuple[str, ...] = ()
    """Settings that have no effect in this run."""
    has_real_actions: bool = False
    has_heads: bool = False
    automatic: tuple[str, ...] = ()
    """Settings that follow an automatic schedule."""
    preset: Mapping[str, Any] = field(default_factory=dict)
    """The settings that the run's preset gives."""

    @classmethod
    def of(cls, state: RunState, curve: Callable[[str], Curve], best_step: int | None = None) -> "Evidence":
        settings = {name: state.settings[name] for name in state.description.settings} | state.scheduled
        if not state.offers("checkpoints"):  # Another program's setting may be called like ours, and be anything.
            settings = {name: value for name, value in settings.items() if not isinstance(value, str)}
        spaces = Spaces.from_json(state.spaces) if state.spaces else None
        actions = math.prod(spaces.choices.sizes) if spaces and not spaces.has_real_actions else 0
        agent = AGENTS.get(state.config.agent) if state.offers("checkpoints") else None
        preset = agent.presets.get(state.config.preset) if agent else None
        return cls(
            state.description,
            state.step,
            settings,
            curve,
            actions,
            first_step=state.first_step,
            time_limit=state.spaces.get("time_limit"),
            best_return=state.spaces.get("best_return"),
            has_continuous_observations=bool(agent and spaces and spaces.has_continuous_observations),
            has_real_actions=bool(spaces and spaces.has_real_actions),
            has_heads=bool(spaces and spaces.has_heads),
            error=(state.error or NO_CAUSE) if state.status in ("failed", "interrupted") else "",
            live=state.live,
            is_mature=not state.live or is_far_along(state.step - state.first_step, state.target - state.first_step),
            score=state.score,
            paired_random=state.paired_random,
            latest_score=state.latest_score,
            best_step=best_step,
            best_score=state.best_score,
            references=state.reference_scores,
            taught_until=state.taught_until,
            test=state.test,
            test_failure=next((note for note in state.notes if note.startswith(TEST_FAILED)), ""),
            reward_terms=state.reward_terms,
            checked=state.checked or {},
            behaviour=state.behaviour or {},
            slow_lines=state.step_lines.get("slow", ""),
            unused=tuple(state.unused),
            automatic=tuple(name for name in state.scheduled if state.settings.get(name) == "auto"),
            preset=preset.settings if preset else {},
        )

    @property
    def steps_taken(self) -> int:
        return self.step - self.first_step

    @property
    def maximum(self) -> float | None:
        """The declared best return, or the time limit of a task that pays 1 for each step, as CartPole does."""
        if self.best_return is not None:
            return self.best_return
        random = self.references.get(RANDOM)
        return self.time_limit if random and sum(random.returns) == random.steps > 0 else None

    def readings(self, name: str) -> Readings:
        """A signal's finite values. Raises `TooEarlyError` if there are none yet."""
        sums = self.curve(name).sums
        _, counts, steps, totals = sums[sums[:, 1] > 0].T
        if not len(counts):
            raise TooEarlyError
        return Readings(steps / counts, totals / counts, counts, self.first_step)

    def extremes(self, name: str) -> tuple[float, float]:
        """A signal's lowest and highest single value. On a long run `readings` would average these away."""
        self.readings(name)
        values = self.curve(name).values
        return float(np.nanmin(values)), float(np.nanmax(values))

    @property
    def largest_return(self) -> float:
        """The largest absolute return, which gives the scale of the rewards. It is 0 until an episode has ended."""
        return float(np.nanmax(np.abs(self.curve("return").values), initial=0))

    @property
    def episode_length(self) -> float:
        """The mean length of an episode in the later half of the run."""
        ends = self.readings("return")
        half = self.steps_taken / 2
        return half / max(1, ends.counts[ends.steps > self.step - half].sum())

    def default(self, setting: str) -> Any:
        declared = self.description.settings[setting]
        if declared.param.with_reals is not None and declared.param.auto:
            return declared.param.with_reals if self.has_real_actions else declared.param.auto[0]
        if declared.param.with_heads is not None and declared.param.auto:
            return declared.param.with_heads if self.has_heads else declared.param.auto[0]
        return declared.default


class Progress(NamedTuple):
    """How the training return has changed. Some symptoms are not faults in a run that is learning."""

    first: Level
    """The return in the first stretch, cut off where the symptom began, since an easy task is learned quickly."""
    since: Level
    """The return over all the time that the symptom has lasted."""
    now: Level
    best: Level
    solved: bool
    """Whether the environment declares its best return and the run has reached it."""

    @property
    def is_good(self) -> bool:
        """Whether the task is solved, or the return rose by more than noise and has kept its gain.

        It has kept its gain unless it is clearly short of halfway from the first return to the best.
        """
        first, since, now, best, solved = self
        rose = any(
            later.mean - first.mean > GAIN_ERRORS * math.hypot(first.error, later.error) + ROUNDING
            for later in (since, now)
        )
        enough = first.mean + ENOUGH_PROGRESS * (best.mean - first.mean)
        return solved or (rose and enough - now.mean <= SHORTFALL_ERRORS * now.error)


def progress_of(run: Evidence, symptom_since: int) -> Progress:
    returns = run.readings("return")
    bounds = np.unique(np.linspace(0, len(returns), STRETCHES + 1).astype(int))
    stretches = [returns.level(slice(start, end)) for start, end in pairwise(bounds)]
    before = int(np.searchsorted(returns.steps, symptom_since))
    return Progress(
        first=returns.level(slice(np.clip(before, 1, bounds[1]))),
        since=returns.level(slice(min(before, bounds[-2]), None)),
        now=stretches[-1],
        best=max(stretches) if run.best_return is None else Level(run.best_return, 0),
        solved=run.best_return is not None and stretches[-1].mean >= run.best_return - ROUNDING,
    )
