"""Policy gradient's settings, signals and presets."""

from typing import Annotated

from rlviz.spec.kind import AgentKind
from rlviz.spec.settings import About, Settings


class PGSettings(Settings):
    entropy_bonus: Annotated[
        float, About("The reward for keeping the policy undecided.", 0, 10, live=True, slider=(0, 0.5))
    ] = 0.01


PG = AgentKind("Policy gradient", PGSettings, (), {})
