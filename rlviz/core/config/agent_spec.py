"""How an agent is declared: its settings, signals and presets, gathered in an `AgentSpec`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Literal

from rlviz.core.config.description import Description, Offer
from rlviz.core.config.run_config import RunConfig
from rlviz.core.config.settings import Settings
from rlviz.core.config.signals import COMMON, Signal
from rlviz.core.errors import unknown

ActionForm = Literal["joint", "heads", "reals"]
"""How an agent gives an action of several dimensions: as one index among all the combinations of their values (joint),
as a choice in each dimension (heads), or as real numbers where the space has them and otherwise as heads (reals).
"""
GAMMAS = (0.5, 0.998)
"""The discounts that a tuning tries. On control tasks this setting matters most, and 0.99 is often far too high."""
ATARI = "ALE/* *NoFrameskip-v*"
ATARI_RECORDING = {"eval_every": 10_000, "eval_episodes": 1, "final_episodes": 10, "checkpoint_every": 10_000}
NO_STICKY_ACTIONS = "The paper had no sticky actions, which ALE/*-v5 has: pass --env-arg repeat_action_probability=0."


@dataclass(frozen=True)
class Preset:
    settings: Mapping[str, Any] = field(default_factory=dict)
    env: str = ""
    """Space-separated glob patterns for the environment ids that get this preset when the user names none."""
    steps: int = 50_000
    """How long a run trains when the user does not say."""
    note: str = ""
    """Advice for a run that takes this preset on an Atari game."""

    def notes_for(self, env: str) -> list[str]:
        is_atari = Preset(env=ATARI).applies_to(env.rpartition(":")[2])
        return [self.note] if self.note and is_atari else []

    def applies_to(self, env_id: str) -> bool:
        """Whether an environment id matches one of the `env` patterns. It may omit the version, as "CartPole" does."""
        return any(fnmatchcase(env_id, one) or env_id == one.rpartition("-v")[0] for one in self.env.split())


@dataclass(frozen=True)
class AgentSpec:
    title: str
    class_name: str
    """The name of the agent's class in `agent.py`. Its report's class, in `report.py`, has "Report" appended."""
    settings: type[Settings]
    own_signals: tuple[Signal, ...]
    own_presets: Mapping[str, Preset]
    offers: tuple[Offer, ...] = ()
    """The features that this agent's runs support, besides checkpoints, a network and greedy episodes."""
    short_title: str = ""
    headline: tuple[str, ...] = ()
    """Which of the agent's own signals the Lab page charts. If empty, it charts them all."""
    first_grid: Mapping[str, str] = field(default_factory=lambda: {"learning_rate": "0.001, 0.01"})
    """The grid that the form for a new sweep is first filled with."""
    action_form: ActionForm = "joint"
    search_space: Mapping[str, tuple[float, float]] = field(default_factory=lambda: {"gamma": GAMMAS})
    """The settings that a tuning tries unless the user names others, each with its lowest and highest value."""
    rule_search_space: Mapping[str, tuple[float, float] | list[Any]] | None = None
    """Those for a run that starts from a rule, if they differ."""

    @cached_property
    def description(self) -> Description:
        own = self.headline or [signal.name for signal in self.own_signals]
        return Description(
            title=self.title,
            settings=self.settings.declarations(),
            signals=self.signals,
            offers=("checkpoints", "network", "episode", *self.offers),
            headline=tuple(dict.fromkeys(["eval_return", *({"margin"} & self.signals.keys()), *own])),
        )

    @property
    def signals(self) -> dict[str, Signal]:
        return {signal.name: signal for signal in (*COMMON, *self.own_signals)}

    @property
    def presets(self) -> dict[str, Preset]:
        return {"default": Preset(), **self.own_presets}

    def space_for(self, config: RunConfig) -> Mapping[str, tuple[float, float] | list[Any]]:
        return (config.start_from and self.rule_search_space) or self.search_space

    def preset_for(self, env: str) -> str:
        """The name of the shipped preset for an environment, or "default"."""
        source, _, env_id = env.rpartition(":")
        fitting = (name for name, preset in self.own_presets.items() if preset.applies_to(env_id))
        return "default" if source.endswith(".py") else next(fitting, "default")

    def preset(self, name: str) -> Preset:
        if name not in self.presets:
            raise unknown("preset", name, self.presets)
        return self.presets[name]
