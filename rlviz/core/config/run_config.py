"""A run's config: what the user asked for, validated and merged with the preset."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np

from rlviz.core.config.settings import MOST_STEPS
from rlviz.core.errors import RlvizError, unknown

DEVICES = ("auto", "cpu", "cuda")


@dataclass(frozen=True)
class RunConfig:
    """How a run was started. With its logged changes, this is enough to reproduce it. Every field is JSON."""

    agent: str
    env: str
    env_kwargs: dict[str, Any]
    seed: int
    preset: str
    settings: dict[str, Any]
    """The value of every setting at step 0."""
    references: dict[str, str] = field(default_factory=dict, compare=False)
    """Baseline policies to compare with, as a name and where each is defined. They do not affect training."""
    test_env: str | None = None
    test_env_kwargs: dict[str, Any] = field(default_factory=dict)
    """The test environment as the user gave it. See `test`."""
    start_from: str | None = None
    """The name of the reference that the agent learns from before it learns from reward."""

    @property
    def test(self) -> "RunConfig | None":
        """This config with the test environment in place of the training one, or None if the run has no test.

        Test arguments without a test environment mean the training environment, with those arguments changed.
        """
        if self.test_env is None and not self.test_env_kwargs:
            return None
        arguments = self.test_env_kwargs if self.test_env else self.env_kwargs | self.test_env_kwargs
        return replace(self, env=self.test_env or self.env, env_kwargs=arguments, test_env=None, test_env_kwargs={})

    @property
    def task(self) -> dict[str, Any]:
        """The environments, their arguments and the rule to start from, under labels for people to read."""
        named = {"environment": self.env} | {f"environment's {key}": one for key, one in self.env_kwargs.items()}
        named |= {"test environment": self.test_env} if self.test_env else {}
        named |= {f"test environment's {key}": one for key, one in self.test_env_kwargs.items()}
        return named | ({"starts from": self.start_from} if self.start_from else {})

    @property
    def start_source(self) -> str | None:
        """Where the function that `start_from` names is defined."""
        return self.references[self.start_from] if self.start_from else None

    @property
    def sources(self) -> list[str]:
        """The names of the run's environments and references, which may be the user's own code."""
        return [self.env, *filter(None, [self.test_env]), *self.references.values()]

    @property
    def stem(self) -> str:
        """The prefix of the default name of a run or a sweep with this config, such as nec-cartpole."""
        task = re.sub(r"(-v\d+|#.*)$", "", re.split("[:/]", self.env)[-1].lower())
        return "-".join([self.agent, *re.findall(r"\w+", task[:30])])


def whole(name: str, value: Any, low: int = 1, high: int = MOST_STEPS) -> int:
    """Check that a user's value is a whole number in range, and return it as an int. A float such as 1e4 is allowed."""
    integral = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not integral or not low <= value <= high:
        raise RlvizError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}.")
    return int(value)


def check_device(device: str) -> str:
    if device not in DEVICES:
        raise unknown("device", device, DEVICES)
    return device


def as_json(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return as_json(value.tolist())
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, str | int | float | None):
        return value
    raise RlvizError(f"Environment arguments are stored with the run, so they must be JSON. {value!r} is not.")
