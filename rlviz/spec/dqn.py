"""Prioritized DQN's settings, signals and presets."""

from typing import Annotated

from rlviz.spec.kind import AgentKind
from rlviz.spec.settings import About, ValueSettings
from rlviz.spec.signals import ACTION_VALUES


class DQNSettings(ValueSettings):
    alpha: Annotated[
        float, About("How strongly priorities steer sampling; 0 is uniform.", 0, 2, live=True, slider=(0, 1))
    ] = 0.6


DQN = AgentKind("Prioritized DQN", DQNSettings, ACTION_VALUES, {})
