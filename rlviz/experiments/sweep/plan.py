"""What a sweep is asked to train: a grid of settings times seeds, checked and spelled out as trials."""

import json
import math
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, NamedTuple

from rlviz.agents.registry import agent_spec, make_config
from rlviz.core.config.run_config import RunConfig, whole
from rlviz.core.config.text import parse_value
from rlviz.core.errors import RlvizError
from rlviz.core.privacy import HIDDEN, redacted
from rlviz.envs.source import source_digest
from rlviz.training.environments import resolved

MOST_TRIALS = 10_000
ARGUMENT = "env."
"""What a key starts with if it names an argument of the environment, and not a setting."""
DEFAULTS = "defaults"
"""The label of a tuning's runs with the default settings. Its other trials are trial1, trial2 and so on."""
_MARKS = re.compile(r""""(?:\\.|[^"\\])*"|'[^']*'|[][{},]""")
"""Brackets and commas, and quoted text so that those inside it are passed over."""


class Trial(NamedTuple):
    """One run of a sweep: a combination of values, a seed, and the steps to train for."""

    values: dict[str, Any]
    """The value of each swept setting, and under env.NAME that of each swept argument of the environment."""
    seed: int
    steps: int
    label: str = ""
    """What stands for the values in the run's name. Only a tuning gives its trials one."""

    @property
    def identity(self) -> str:
        """A key for the trial's values and seed. It stays the same if the trial is asked to train for longer."""
        return json.dumps([self.label or self.values, self.seed], sort_keys=True)


@dataclass(frozen=True)
class Search:
    """What makes a sweep a tuning, which chooses its trials as it goes. `experiments.tune` runs it."""

    space: dict[str, Any]
    """For each setting, {"low": ..., "high": ...} or {"choices": [...]}."""
    defaults: dict[str, Any]
    """The value that each of those settings would have without tuning."""
    seed: int
    """The seed that all the trials of the search share. The fresh seeds follow it."""
    steps: int
    trials: int
    fresh_seeds: int


@dataclass(frozen=True)
class Plan:
    base: RunConfig
    """The config that the trials share. It has seed 0, and lacks what is swept."""
    keys: list[str]
    trials: list[Trial]
    versions: dict[str, str | None] = field(default_factory=dict)
    """What `versions_of` gave when the plan was made."""
    search: Search | None = None

    def settings(self, trial: Trial) -> dict[str, Any]:
        return self.base.settings | split(trial.values)[0]

    def task(self, trial: Trial) -> RunConfig:
        """The trial's config, with only the settings that all trials share.

        A trial that a tuning chooses by has no test environment, so that the test cannot affect the choice.
        """
        config = replace(self.base, seed=trial.seed, env_kwargs=self.base.env_kwargs | split(trial.values)[1])
        return replace(config, test_env=None, test_env_kwargs={}) if self.in_search(trial) else config

    def in_search(self, trial: Trial) -> bool:
        """Whether the trial is one that a tuning chooses by, and not one of its runs on fresh seeds."""
        return self.search is not None and trial.seed == self.search.seed

    def config(self, trial: Trial) -> RunConfig:
        settings = agent_spec(self.base.agent).settings.parse(self.settings(trial))
        return replace(self.task(trial), settings=settings.model_dump())

    def difference(self, other: "Plan") -> str:
        """Name the first thing that keeps two plans from belonging to one sweep, or return "".

        The plans may differ in their swept values, seeds and steps. Two tunings may differ only in how many trials and
        fresh seeds they ask for.
        """
        mine, theirs = self._basis(), other._basis()
        return next((name for name in mine if name in theirs and mine[name] != theirs[name]), "")

    def joined(self, other: "Plan") -> "Plan":
        """A plan with the trials and references of both plans. A trial that is in both gets the steps of `other`."""
        trials = {trial.identity: trial for trial in (*self.trials, *other.trials)}
        _check_size(len(trials))
        base = replace(self.base, references=self.base.references | other.base.references)
        return replace(self, base=base, trials=list(trials.values()), search=other.search)

    def _basis(self) -> dict[str, Any]:
        base, search = self.base, self.search
        named: dict[str, Any] = {"agent": base.agent, "environment": base.env}
        named |= {"environment arguments": base.env_kwargs}
        named |= {"test environment": (base.test_env, base.test_env_kwargs), "rule to start from": base.start_source}
        named |= {"search space": search and search.space, "swept settings": set(self.keys)}
        named |= {"seed": search.seed, "steps": search.steps, **search.defaults} if search else {}
        return named | self.versions | base.settings


def versions_of(config: RunConfig) -> dict[str, str | None]:
    """A digest of each piece of the user's code that a sweep depends on, besides its training environment.

    The runs themselves record the training environment's.
    """
    test, rule = config.test_env, config.start_source
    return {
        "test environment's source": source_digest(test) if test else None,
        "rule's source": source_digest(rule, alone=True) if rule else None,
    }


def split(values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Sort a trial's values into settings, and arguments of the environment."""
    arguments = {key.removeprefix(ARGUMENT): value for key, value in values.items() if key.startswith(ARGUMENT)}
    return {key: value for key, value in values.items() if not key.startswith(ARGUMENT)}, arguments


def make_plan(
    agent: str,
    env: str,
    grid: Mapping[str, Sequence[Any]],
    seeds: int,
    *,
    seed: int = 0,
    steps: int | None = None,
    settings: Mapping[str, Any] | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    **task: Any,
) -> Plan:
    """Plan a trial for every combination of the grid's values and each of `seeds` seeds, counting up from `seed`.

    The grid's values override `settings` and `env_kwargs`. `task` holds the other arguments of `make_config`. Trials
    are ordered by seed, so a sweep that is cut short can still be compared.
    """
    _check_grid(grid, whole("seeds", seeds, high=MOST_TRIALS))
    whole("the last seed", whole("seed", seed, 0, 2**63 - 1) + seeds - 1, 0, 2**63 - 1)
    cells = {}
    for values in product(*grid.values()):
        own, arguments = split(dict(zip(grid, values, strict=True)))
        given, env_arguments = {**(settings or {}), **own}, {**(env_kwargs or {}), **arguments}
        config = make_config(agent, env, settings=given, env_kwargs=env_arguments, **task)
        parsed = config.settings | {ARGUMENT + name: value for name, value in config.env_kwargs.items()}
        cell = {key: parsed[key] for key in grid}  # As parsed, where a setting's 0 and 0.0 are one value.
        cells[json.dumps(cell)] = cell
    if len(cells) < math.prod(map(len, grid.values())):
        warnings.warn("The grid repeats a value. Each is trained once.", stacklevel=2)
    base = replace(
        resolved(config),
        settings={name: value for name, value in config.settings.items() if name not in own},
        env_kwargs={name: value for name, value in config.env_kwargs.items() if name not in arguments},
    )
    steps = whole("steps", agent_spec(agent).preset(config.preset).steps if steps is None else steps)
    trials = [Trial(cell, one, steps) for one in range(seed, seed + seeds) for cell in cells.values()]
    return Plan(base, list(grid), trials, versions_of(base))


def parse_grid(lines: Iterable[str]) -> dict[str, list[Any]]:
    """KEY=V1,V2 lines as a dict. A key that comes twice has the values of both lines."""
    grid: dict[str, list[Any]] = {}
    for line in lines:
        key, equals, text = line.partition("=")
        if not equals or not key.strip():
            raise RlvizError(f"Expected KEY=V1,V2, not {line!r}.")
        grid.setdefault(key.strip(), []).extend(parse_values(key.strip(), text))
    return grid


def parse_values(key: str, text: str) -> list[Any]:
    """Parse a comma-separated list of TOML values. A comma inside brackets or quotes does not split."""
    parts, start, depth = [], 0, 0
    for mark in _MARKS.finditer(text):
        depth += (mark[0] in ("[", "{")) - (mark[0] in ("]", "}"))
        if mark[0] == "," and depth == 0:
            parts.append(text[start : mark.start()])
            start = mark.end()
    parts.append(text[start:])
    if not all(part.strip() for part in parts):
        raise RlvizError(f"A value of {key} is missing in {text!r}. Write the values as V1,V2, with no space between.")
    return [parse_value(part) for part in parts]


def _check_grid(grid: Mapping[str, Sequence[Any]], seeds: int) -> None:
    if "seed" in grid:
        raise RlvizError("The seed is not a setting to sweep. Give the number of seeds, and the first of them.")
    for key, values in grid.items():
        if key.startswith(ARGUMENT) and not key.removeprefix(ARGUMENT).isidentifier():
            raise RlvizError(f"{key!r} names no argument of the environment. Write it as in env.length=4,8.")
        if any(HIDDEN in str(redacted(split({key: value})[1])) for value in values):
            raise RlvizError(f"{key} looks like a secret, and the names of the runs would show it. Do not sweep it.")
        if not values:
            raise RlvizError(f"The grid has no value for {key}.")
    _check_size(seeds * math.prod(map(len, grid.values())))


def _check_size(trials: int) -> None:
    if trials > MOST_TRIALS:
        raise RlvizError(
            f"This sweep would have {trials:,} trials, over the limit of {MOST_TRIALS:,}. Take fewer values or seeds."
        )
