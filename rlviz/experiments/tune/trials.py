"""The trials of a tuning's search and their scores, which are kept in `search.json` beside the sweep's plan."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from rlviz.core.errors import RlvizError
from rlviz.experiments.sweep.record import Sweep, write_json

FILE = "search.json"


@dataclass
class SearchTrial:
    """One set of values that the search has tried, or is trying. The first trial has the defaults."""

    label: str
    values: dict[str, Any]
    scores: list[float | None] = field(default_factory=list)
    """Its score in each stage so far. None where a slow environment left no time for an evaluation."""
    outcome: Literal["unfinished", "stopped early", "complete", "failed"] = "unfinished"

    @property
    def score(self) -> float | None:
        """Its latest score."""
        return next((score for score in reversed(self.scores) if score is not None), None)


def best_of(trials: Sequence[SearchTrial]) -> SearchTrial | None:
    """The complete trial with the highest score. A tie goes to the earlier one, and so first to the defaults."""
    return max((one for one in trials if one.outcome == "complete"), key=lambda one: one.score or 0, default=None)


def read_trials(sweep: Sweep) -> list[SearchTrial]:
    try:
        return [SearchTrial(**one) for one in json.loads((sweep.path / FILE).read_bytes())["trials"]]
    except FileNotFoundError:
        return []
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise RlvizError(
            f"Cannot read the tuning {sweep.name!r}: {error}. Delete {sweep.path}; its runs stay."
        ) from None


def write_trials(sweep: Sweep, trials: Sequence[SearchTrial]) -> None:
    write_json(sweep.path / FILE, {"trials": [asdict(trial) for trial in trials]})
