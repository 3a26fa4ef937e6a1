"""A search space: the settings that a tuning tries, each with a range of numbers or a list of choices."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from rlviz.core.config.settings import Declaration
from rlviz.core.config.text import parse_value
from rlviz.core.errors import RlvizError, unknown
from rlviz.experiments.sweep.plan import parse_values

DISCOUNTS = ("gamma", "gae_lambda")
"""The settings whose effect goes by their horizon, 1 / (1 − value). The step from 0.9 to 0.99 is as from 0 to 0.9."""
MEASURING = ("eval_every", "eval_episodes", "eval_share", "eval_env", "final_episodes", "max_episode_steps")
BOOKKEEPING = ("record", "checkpoint_every", "checkpoint_budget", "watch_modules", "threads", "env_processes")


class Range(NamedTuple):
    """A setting's range. A position in it runs from 0 at `low` to 1 at `high`, on the scale that suits the setting."""

    name: str
    low: float
    high: float

    def value(self, position: float) -> float:
        """The value at a position, rounded so that it is easy to read and to type."""
        scaled = self._scaled(self.low) + position * (self._scaled(self.high) - self._scaled(self.low))
        exact = 1 - math.exp(scaled) if self._by_horizon else math.exp(scaled) if self._by_ratio else scaled
        size = min(1 - exact if self._by_horizon else abs(exact) or math.inf, (self.high - self.low) / 3)
        digits = 1 - math.floor(math.log10(size))
        value = round(round(exact, min(digits, 0))) if isinstance(self.low, int) else round(exact, digits)
        return min(max(value, self.low), self.high)

    def position(self, value: float) -> float:
        return abs((self._scaled(value) - self._scaled(self.low)) / (self._scaled(self.high) - self._scaled(self.low)))

    @property
    def _by_horizon(self) -> bool:
        return self.name in DISCOUNTS and self.high < 1

    @property
    def _by_ratio(self) -> bool:
        return 0 < 5 * self.low <= self.high

    def _scaled(self, value: float) -> float:
        return math.log(1 - value) if self._by_horizon else math.log(value) if self._by_ratio else value


class Choices(NamedTuple):
    """The values that a setting may take. The position of each is its index."""

    name: str
    choices: list[Any]

    def value(self, position: float) -> Any:
        return self.choices[int(position)]

    def position(self, value: Any) -> int:
        return self.choices.index(value)


Dimension = Range | Choices


def dimensions_of(space: Mapping[str, Mapping[str, Any]]) -> list[Dimension]:
    """The dimensions of a space as `Search` stores it."""
    return [Choices(name, **one) if "choices" in one else Range(name, **one) for name, one in space.items()]


def parse_space(lines: Iterable[str]) -> dict[str, Any]:
    """KEY=LOW:HIGH and KEY=V1,V2 lines as a dict, with a tuple for each range and a list for each set of choices."""
    space: dict[str, Any] = {}
    for line in lines:
        key, equals, text = (part.strip() for part in line.partition("="))
        if not equals or not key:
            raise RlvizError(f"Expected KEY=LOW:HIGH or KEY=V1,V2, not {line!r}.")
        if key in space:
            raise RlvizError(f"The search space has {key} twice. Keep one of them.")
        is_range = text.count(":") == 1 and "," not in text
        space[key] = tuple(map(parse_value, text.split(":"))) if is_range else parse_values(key, text)
    return space


def checked_dimension(declared: Mapping[str, Declaration], name: str, given: Any) -> dict[str, Any]:
    """Check a user's (low, high) or list of choices for one setting, and return it as `Search` stores it."""
    if name not in declared:
        raise unknown("setting", name, declared)
    if name in MEASURING:
        raise RlvizError(f"{name} changes how a trial is scored, so it cannot be tuned.")
    if name in BOOKKEEPING:
        raise RlvizError(f"{name} has no effect on what an agent learns, so it cannot be tuned.")
    if isinstance(given, list) and len(given) > 1:
        return {"choices": given}
    if not isinstance(given, tuple) or len(given) != 2:
        raise RlvizError(
            f"To tune {name}, give a range or at least two choices, not {given!r}. On the command line those are "
            "LOW:HIGH and V1,V2, and in Python (low, high) and [v1, v2]."
        )
    if declared[name].kind not in (int, float):
        raise RlvizError(f"{name} is not a number, so it has no range. Give choices, each {declared[name].accepts}.")
    low, high = map(declared[name].check, given)
    if not all(isinstance(end, int | float) for end in (low, high)) or low >= high:
        raise RlvizError(f"The range of {name} must go from a lower number to a higher one, not {low!r} to {high!r}.")
    return {"low": low, "high": high}
