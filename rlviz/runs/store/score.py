"""The result of an evaluation, with its mean and standard error, and the reference policies to compare with."""

import math
import statistics
from dataclasses import dataclass, field

from rlviz.core.config.signals import TEST_REFERENCE, TEST_RETURN, evaluated

RANDOM = "random"
TEST_FAILED = "The test environment could not be played."
"""The start of a run's note on that."""
TEST_SERIES = {False: "test", True: "final test"}
QUOTABLE_EPISODES = 10
"""With fewer episodes than this, the standard error is itself too uncertain to quote."""


@dataclass(frozen=True)
class Score:
    returns: list[float]
    cut: int = 0
    """How many of the episodes rlviz cut short, because the environment has no time limit."""
    steps: int = 0
    info: dict[str, float] = field(default_factory=dict)
    """The means of the episodes' signals from `info`, under the names that they have in training."""
    identical: bool = False
    """Whether there were several episodes and all were the same, step for step. They then count as one."""
    levels: list[str] = field(default_factory=list)
    """The keys of `info` that are levels, such as a temperature: given at every step, and seldom 0."""
    starts: list[int] = field(default_factory=list)
    """A checksum of each episode's first observation. A periodic evaluation of the agent keeps none."""

    @property
    def mean(self) -> float:
        return statistics.fmean(self.returns)

    @property
    def error(self) -> float:
        """The standard error of the mean return, or NaN for a single episode."""
        count = len(self.returns)
        return statistics.stdev(self.returns) / math.sqrt(count) if count > 1 else math.nan

    @property
    def quoted_error(self) -> float:
        """The standard error if it is reliable enough to show, and otherwise NaN.

        That takes enough different episodes.
        """
        return self.error if len(self.returns) >= QUOTABLE_EPISODES and not self.identical else math.nan

    def starts_like(self, other: "Score") -> bool:
        """False if most of the episodes are known to have begun differently from the other's, despite their seeds."""
        alike = [ours == theirs for ours, theirs in zip(self.starts, other.starts, strict=False)]
        return 2 * sum(alike) >= len(alike)

    def per_step(self, name: str) -> float:
        """A summed signal of `info`, as its mean over the steps."""
        return self.info[name] * len(self.returns) / self.steps

    def is_ahead_of(self, other: "Score") -> bool:
        """Whether this score has the higher mean on the episodes that both played. This is not a significance test."""
        return sum(own - theirs for own, theirs in zip(self.returns, other.returns, strict=False)) > 0

    def signals(self) -> dict[str, float]:
        """The score as signals by name: its mean, standard error, episode count, share cut short and `info` means."""
        count = len(self.returns)
        cut = {"eval_cut_share": self.cut / count} if self.cut else {}
        return {"eval_return": self.mean, "eval_error": self.error, "eval_count": count} | cut | self.info_signals()

    def periodic_signals(self) -> dict[str, float]:
        """The signals that a periodic evaluation logs: all but the standard error and the episode count."""
        return {name: value for name, value in self.signals().items() if name not in ("eval_error", "eval_count")}

    def info_signals(self) -> dict[str, float]:
        return {evaluated(name): value for name, value in self.info.items()}

    def __str__(self) -> str:
        count = len(self.returns)
        if count == 1:
            text = f"{self.mean:.6g} in 1 episode"
        elif self.identical:
            text = f"{self.mean:.6g} in one episode, which was the same in all {count:,} tries"
        elif math.isnan(self.quoted_error):
            text = f"{self.mean:.6g} over only {count} episodes"
        else:
            text = f"{self.mean:.6g} ± {self.error:.2g} (standard error) over {count:,} episodes"
        return f"{text}, {self.cut:,} of them cut short" if self.cut else text


@dataclass(frozen=True)
class HeldOut:
    """An evaluation on the test environment, which the agent never trains on."""

    step: int
    final: bool
    score: Score
    references: dict[str, Score]
    """Random play's and each reference's score on the same episodes. Random play may have played only the first."""

    @property
    def series(self) -> str:
        """The name that the seeds of its episodes are drawn under."""
        return TEST_SERIES[self.final]

    def signals(self) -> dict[str, float]:
        others = {TEST_REFERENCE + name: score.mean for name, score in self.references.items()}
        return {TEST_RETURN: self.score.mean} | others


@dataclass(frozen=True)
class Reference:
    """A reference policy that the agent should beat, such as random play. `source` says where to find it."""

    source: str
    score: Score | None = None
    """Its score on the periodic evaluations' episodes. Random play has its own, the same in every run."""
    error: str = ""
    """Why the policy could not be played, or empty."""
    complete: bool = False
    """For random play: whether it has played all of its episodes. A slow environment may allow only some."""
