"""The returns of an evaluation, and what can be quoted of them."""

import math
import statistics
from dataclasses import dataclass, field

from rlviz.config.signals import evaluated

RANDOM = "random"


@dataclass(frozen=True)
class Score:
    returns: list[float]
    cut: int = 0
    """How many of the episodes rlviz cut short, for want of a time limit."""
    steps: int = 0
    info: dict[str, float] = field(default_factory=dict)
    """The means of the episodes' signals from `info`, under the names that they have in training."""

    @property
    def mean(self) -> float:
        return statistics.fmean(self.returns)

    @property
    def error(self) -> float:
        """The standard error of the mean. One episode has none."""
        count = len(self.returns)
        return statistics.stdev(self.returns) / math.sqrt(count) if count > 1 else math.nan

    def signals(self) -> dict[str, float]:
        count = len(self.returns)
        cut = {"eval_cut_share": self.cut / count} if self.cut else {}
        return {"eval_return": self.mean, "eval_error": self.error, "eval_count": count} | cut | self.info_signals()

    def periodic_signals(self) -> dict[str, float]:
        """Only a final evaluation has its error and its count as signals."""
        return {name: value for name, value in self.signals().items() if name not in ("eval_error", "eval_count")}

    def info_signals(self) -> dict[str, float]:
        return {evaluated(name): value for name, value in self.info.items()}

    def __str__(self) -> str:
        count = len(self.returns)
        text = f"{self.mean:.6g} in 1 episode"
        if count > 1:
            text = f"{self.mean:.6g} ± {self.error:.2g} (standard error) over {count:,} episodes"
        return f"{text}, {self.cut:,} of them cut short" if self.cut else text


@dataclass(frozen=True)
class Reference:
    """A policy to beat."""

    source: str
    score: Score | None = None
    """On the episodes of the periodic evaluations. Random play goes on to further ones."""
    error: str = ""
    """Why it could not be played."""
