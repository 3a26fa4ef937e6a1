"""Everything that is declared about one kind of agent."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from rlviz.errors import unknown
from rlviz.spec.settings import Settings
from rlviz.spec.signals import COMMON, Signal


@dataclass(frozen=True)
class Preset:
    settings: Mapping[str, Any] = field(default_factory=dict)
    env: str = ""
    """A pattern for the environment ids that get this preset when the user names none."""
    steps: int = 50_000
    """How long a run trains when the user does not say."""


@dataclass(frozen=True)
class AgentKind:
    title: str
    settings: type[Settings]
    own_signals: tuple[Signal, ...]
    own_presets: Mapping[str, Preset]

    @property
    def signals(self) -> dict[str, Signal]:
        return {signal.name: signal for signal in (*COMMON, *self.own_signals)}

    @property
    def presets(self) -> dict[str, Preset]:
        return {"default": Preset(), **self.own_presets}

    def preset_for(self, env: str) -> str:
        """The name of the shipped preset for an environment, or "default"."""
        return next((name for name, preset in self.own_presets.items() if fnmatchcase(env, preset.env)), "default")

    def preset(self, name: str) -> Preset:
        if name not in self.presets:
            raise unknown("preset", name, self.presets)
        return self.presets[name]
