"""Lets a setting that one run leaves at "auto" match the value that another run spells out, where they are the same."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from rlviz.core.config.settings import AUTO
from rlviz.envs import Spaces
from rlviz.envs.action_spaces import USUAL_BINS, form_of
from rlviz.runs.store.state import RunState


@dataclass(frozen=True)
class Automatic:
    """One run's settings as they were given, and what each "auto" among them stood for."""

    kind: tuple[str, ...] = ()
    """The agent and the form of its actions. A value means the same only among runs of one kind."""
    given: dict[str, Any] = field(default_factory=dict)
    meant: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, state: RunState) -> "Automatic":
        if not state.spaces or not state.offers("checkpoints"):
            return cls()
        spaces, given = Spaces.from_json(state.spaces), state.config.settings
        params = {name: one.param for name, one in state.description.settings.items()}
        meant = {name: param.auto_for(spaces) for name, param in params.items() if param.auto}
        if (form := form_of(spaces.action_space)) == "joint":
            meant["action_bins"] = USUAL_BINS
        elif form == "heads" and not spaces.choices.is_whole:
            meant["action_bins"] = max(spaces.choices.sizes)
        return cls((state.config.agent, form), given, {name: meant[name] for name in meant if given[name] == AUTO})


def spelled_out(runs: Sequence[Automatic]) -> list[dict[str, Any]]:
    """For each run, the values to show in place of "auto": those that another run of its kind was given."""
    given = {(run.kind, name, repr(value)) for run in runs for name, value in run.given.items()}
    return [{name: one for name, one in run.meant.items() if (run.kind, name, repr(one)) in given} for run in runs]
