"""One line of the learning benchmark."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Case:
    agent: str
    env: str
    steps: int
    goal: float | None = None
    """A mean greedy return to count seeds and steps against."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Over the preset, for controls."""
    preset: str | None = None
    env_kwargs: Mapping[str, Any] = field(default_factory=dict)
    checks: int = 5
    """How many times the agent is scored, at even intervals. The last time gives the final score."""
    episodes: int = 20
    """Greedy episodes behind each score."""
