"""What one tab has picked in a run's memory, and asked about it. Entries go by id, so a pick outlasts a refresh."""

from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

import numpy as np
import streamlit as st

from rlviz.analysis.planes import Plane
from rlviz.ui.view import RunView, Snapshot
from rlviz.ui.widgets.chart import Region
from rlviz.ui.widgets.table import Browsing, Sort

MOST_HITS_FIRST = Sort("hits", descending=True)
PATIENCE, POLL_SECONDS = 0.12, 0.4
_askers = ThreadPoolExecutor(8, "rlviz-question")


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


@dataclass
class Inquiry:
    subject: Hashable
    version: str
    pending: Future
    settled: Future | None = None


def answer(run: RunView, slot: str, subject: Hashable, version: str, ask: Callable[[], Any]) -> Any:
    """The latest answer about a subject, or None until the first. It is asked again when `version` changes.

    It never holds up the page: a stopped run takes seconds to load, and a busy one to listen.
    """
    subject, inquiry = (run.key, subject), st.session_state.get(f"inquiry/{slot}")
    if inquiry is None or inquiry.subject != subject:
        if inquiry:
            inquiry.pending.cancel()
        inquiry = st.session_state[f"inquiry/{slot}"] = Inquiry(subject, version, _askers.submit(ask))
        wait([inquiry.pending], PATIENCE)
    if inquiry.pending.done():
        inquiry.settled = inquiry.pending
        if inquiry.version != version:
            inquiry.version, inquiry.pending = version, _askers.submit(ask)
    if inquiry.settled is not inquiry.pending and not run.state.live:
        _rerun_when_done(inquiry.pending)
    return inquiry.settled and inquiry.settled.result()


@st.fragment(run_every=POLL_SECONDS)
def _rerun_when_done(pending: Future) -> None:
    """Only the page of a live run refreshes by itself."""
    if pending.done():
        st.rerun()
