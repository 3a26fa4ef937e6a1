"""One browser tab's state on the Episode page. Its episode stays on screen until the user asks for another."""

from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

import numpy as np
import streamlit as st

from rlviz.core.tree import Tree
from rlviz.figures.actions import ActionView, action_view
from rlviz.runs.store.summary import Learned
from rlviz.ui.view import RunView, Snapshot


@dataclass
class Edit:
    """An observation as the user has edited it.

    A field's callback holds its own `Edit`, so one that fires after the tab has moved on cannot change a newer edit.
    """

    subject: str
    """Identifies the episode and the step whose observation is being edited."""
    observation: np.ndarray
    key: str = field(default_factory=lambda: uuid4().hex)
    """A unique part of the editor's widget keys, so that its fields keep no values from a discarded edit."""


@dataclass
class Viewing:
    actions: ActionView
    pick: str = ""
    episode: Snapshot | None = None
    t: int = 0
    beside: tuple[str, Tree] | None = None
    """The name of the policy that is shown for comparison, and its episode from the same seed."""
    came_from: "tuple[Snapshot, int] | None" = None
    """While a training episode from the replay buffer is open, the episode and step that Back returns to."""
    edit: Edit | None = None
    listed: int | None = None
    """The action whose neighbours are listed first, if not the chosen one."""
    fitted: dict[int, Learned] = field(default_factory=dict)
    """The summaries that this tab has asked for, by the most leaves."""

    @property
    def compared(self) -> tuple[str, Tree] | None:
        """The episode that is drawn beside this one: the user's choice, or else the one that a finding compares."""
        return self.beside or self.tree.get("finding", {}).get("beside")

    @property
    def tree(self) -> Tree:
        assert self.episode
        return self.episode.tree

    @property
    def token(self) -> str:
        assert self.episode
        return self.episode.token

    @property
    def at(self) -> int | None:
        """The step of the checkpoint to query about this episode, or None to query the current agent."""
        return self.tree.get("at")

    @property
    def context(self) -> dict[str, Any]:
        """The arguments, besides the observation, of a query to the agent about the current step.

        `earlier` holds the preceding observations, from which a policy rebuilds its recurrent state. It is empty for
        agents that act on Q-values, since they have no such state.
        """
        earlier = self.tree["observations"][: self.t * ("q" not in self.tree["reasons"])]
        return {"at": self.at, "mask": self.tree["masks"][self.t], "earlier": earlier}

    def show(self, episode: Snapshot | None, t: int | None = None) -> None:
        """Show an episode at step `t`. By default that is where its finding begins, or else the start."""
        if t is None:
            t = episode.tree["finding"]["steps"][0] if episode and "finding" in episode.tree else 0
        self.episode, self.t, self.beside, self.came_from, self.edit = episode, t, None, None, None

    def show_new(self, tree: Tree, t: int = 0) -> None:
        self.show(Snapshot(uuid4().hex, tree), t)

    def go_to(self, t: int) -> None:
        self.t = min(max(t, 0), len(self.tree["actions"]) - 1)

    def drop_edit(self) -> None:
        self.edit = None


def viewing_of(run: RunView) -> Viewing:
    return st.session_state.setdefault(f"viewing/{run.key}", Viewing(action_view(run.spaces)))
