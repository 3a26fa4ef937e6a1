"""What one tab has picked in a run's memory. It names entries by id, so it outlasts every refresh."""

from dataclasses import dataclass, field
from uuid import uuid4

import numpy as np
import streamlit as st

from rlviz.analysis.planes import Plane
from rlviz.ui.trees import Snapshot
from rlviz.ui.view import RunView
from rlviz.ui.widgets.chart import Region
from rlviz.ui.widgets.table import Browsing, Sort

MOST_HITS_FIRST = Sort("hits", descending=True)


@dataclass(frozen=True, eq=False)
class Lasso:
    ids: np.ndarray
    """The entries that lay inside when it was drawn."""
    region: Region
    plane: Plane
    key: str = field(default_factory=lambda: uuid4().hex)


@dataclass
class Edit:
    """An observation as the user has changed it. A late callback changes its own, though the tab has moved on."""

    subject: str
    """Names the step that it started from."""
    observation: np.ndarray
    key: str = field(default_factory=lambda: uuid4().hex)
    """For its fields, so that they hold nothing of an edit that was dropped."""


@dataclass
class Focus(Browsing):
    sort: Sort = MOST_HITS_FIRST
    lasso: Lasso | None = None
    action: int | None = None
    """The action whose neighbours an explanation lists, if not the chosen one."""
    edit: Edit | None = None
    met: Snapshot | None = None
    """The snapshot that a click or a lasso has just landed on."""
    dismissed: int = 0
    """How many of the run's changes need no offer of an undo."""

    def drop_edit(self) -> None:
        self.edit = None


def focus_of(run: RunView) -> Focus:
    return st.session_state.setdefault(f"focus/{run.key}", Focus())
