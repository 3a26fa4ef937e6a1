"""Sorting runs into groups by how they were set up, and naming each group by what sets it apart."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from rlviz.core.errors import unknown
from rlviz.experiments.sweep.plan import ARGUMENT

AGENT, ENV = "agent", "env"
TEST, START = "test_env", "start_from"
"""The keys of the test environment with its arguments, and of the rule that a run started from."""
MOST_KEYS, LONGEST_VALUE, LONGEST_LABEL = 3, 40, 60
"""The most keys in a group's label, and the most characters in one value and in the whole label."""
MOST_NAMED = 6

Item = TypeVar("Item")


@dataclass(frozen=True, eq=False)
class Setup:
    """How a run was set up, for grouping. All values are text, and two are equal only if the real values are."""

    name: str
    seed: str
    """Runs with the same seed are not independent. Forks, reproductions and reruns all keep the original's seed."""
    traits: dict[str, str]
    """Everything else that can affect results: the agent, the environment and its arguments, settings and changes."""
    tags: dict[str, str] = field(default_factory=dict)
    """Keys that the run can be grouped by although they do not affect results, such as its sweep."""
    source: str = ""
    """Identifies the source code of the run's environment, or is empty if that is unknown."""
    complete: bool = True
    """Whether `traits` lists all of the run's settings. In an imported run, a missing one is unknown, not unset."""
    functions: frozenset[str] = frozenset()
    """The traits whose value is a function of the user's. Such a value sorts last, so that it is not the baseline."""

    def value(self, key: str) -> str:
        """The run's value for a key, or "" if it has none, as for another agent's setting."""
        return self.traits.get(key) or self.tags.get(key) or ("default" if key.startswith(ARGUMENT) else "")


@dataclass(frozen=True)
class Grouping:
    groups: dict[str, list[Setup]]
    """The runs of each group, by the group's label, sorted by the values in the labels."""
    by: list[str]
    """The keys in the labels."""
    differing: list[str]
    """The traits in which any two of the runs differ."""

    @property
    def pooled(self) -> dict[str, list[str]]:
        """The groups whose runs differ in more than the seed, each with the keys in which they differ."""
        return {label: keys for label, runs in self.groups.items() if (keys := differing(runs))}

    @property
    def confounded(self) -> list[str]:
        """The keys in which the groups differ, besides those that they are grouped by.

        Settings that differ only because the agents do are left out.
        """
        runs = [run for group in self.groups.values() for run in group]
        told = {*self.by, *(key for keys in self.pooled.values() for key in keys)}
        if AGENT in self.by:
            told |= {key for key in self.differing if not is_of_task(key) and not _splits(runs, [AGENT], key)}
        return [key for key in self.differing if key not in told]

    def values(self, label: str, key: str) -> list[str]:
        return sorted({run.value(key) for run in self.groups[label]} - {""}, key=_natural)


def grouped(runs: Sequence[Setup], by: Sequence[str] = ()) -> Grouping:
    """Sort runs into groups by the keys `by`. With no keys, runs share a group only if just their seeds differ.

    Whatever the keys, runs on two versions of an environment's source are never in one group.
    """
    known = {key for run in runs for key in (*run.traits, *run.tags)}
    for key in by:
        if key not in known:
            raise unknown("key to group by", key, known)
    different = differing(runs)
    keys = list(dict.fromkeys(by)) or _telling(runs, different)
    if any(len({run.source for run in part} - {""}) > 1 for part in _split(runs, keys)):
        keys = [ENV, *keys]
    parts = _split(runs, keys)
    parts.sort(key=lambda part: [(key in part[0].functions, _natural(part[0].value(key))) for key in keys])
    labels = distinct([elided(_spelled_out(part[0], keys), LONGEST_LABEL) for part in parts])
    return Grouping(dict(zip(labels, parts, strict=True)), keys, different)


def differing(runs: Sequence[Setup]) -> list[str]:
    keys = dict.fromkeys(key for run in runs for key in run.traits)
    found = [key for key in keys if len({run.value(key) for run in runs} - {""}) > 1]
    return sorted(found, key=lambda key: (key != AGENT, key != ENV, not is_of_task(key)))


def is_of_task(key: str) -> bool:
    return key == ENV or key.startswith(ARGUMENT)


def gathered(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """Group items by a key. The groups, and the items within each, keep their original order."""
    found = defaultdict(list)
    for item in items:
        found[key(item)].append(item)
    return list(found.values())


def distinct(names: Sequence[str]) -> list[str]:
    """The names, with a number after each repeat."""
    seen = Counter[str]()
    found = []
    for name in names:
        seen[name] += 1
        found.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return found


def listed(items: Iterable[str], last: str = "and") -> str:
    words = list(items)
    if len(words) > MOST_NAMED:
        words[MOST_NAMED - 1 :] = [f"{len(words) - MOST_NAMED + 1} more"]
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else "".join(words)


def elided(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"


def _telling(runs: Sequence[Setup], different: list[str]) -> list[str]:
    """Choose few enough keys for a label, which still split the runs into the same groups as all differing keys do."""
    leading = [key for key in different if key == AGENT or is_of_task(key)]
    keys = [key for key in different if key in leading or _splits(runs, leading, key)]
    if len(keys) <= MOST_KEYS and all(len(_spelled_out(run, keys)) <= LONGEST_LABEL for run in runs):
        return keys
    needed: list[str] = []
    for key in keys:
        if _splits(runs, needed, key):
            needed.append(key)
    return needed


def _split(runs: Sequence[Setup], keys: Sequence[str]) -> list[list[Setup]]:
    return gathered(runs, lambda run: tuple(map(run.value, keys)))


def _splits(runs: Sequence[Setup], keys: Sequence[str], key: str) -> bool:
    """Whether adding `key` splits any group of runs that `keys` leave together."""
    return len(_split(runs, [*keys, key])) > len(_split(runs, keys))


def _spelled_out(run: Setup, keys: Sequence[str]) -> str:
    parts = []
    for key in keys or [AGENT]:
        if value := elided(run.value(key), LONGEST_VALUE):
            parts.append(value if key in (AGENT, ENV, "run", "name", "sweep") else f"{key}={value}")
    return " · ".join(parts) or f"no {' or '.join(keys)}"


def _natural(text: str) -> list[float | str]:
    """A key that sorts 2 before 10, 1e-05 before 0.001, and [8] before [8, 8]."""
    pieces = re.split(r"(\d+(?:\.\d+)?(?:e[-+]\d+)?)", text.removesuffix("]"))
    return [float(piece) if index % 2 else piece for index, piece in enumerate(pieces)]
