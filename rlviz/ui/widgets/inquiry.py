"""Questions to the agent that never hold up the page: a stopped run takes seconds to load, and a busy one to listen."""

import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import streamlit as st

from rlviz.ui.view import RunView

PATIENCE, POLL_SECONDS = 0.12, 0.4
RENEW_SECONDS, PICTURE_SECONDS = 4, 30
ASKING = "Asking the agent…"
_askers = ThreadPoolExecutor(8, "rlviz-question")


def now_and_then(run: RunView, *, often: bool = True) -> str:
    """A version for answers that cost a live run more than a glance."""
    if not run.state.live or run.state.status == "paused":
        return f"{run.state.step}/{len(run.changes)}"
    seconds = PICTURE_SECONDS if run.spaces.is_image else RENEW_SECONDS
    return f"at {time.monotonic() // seconds * often}/{len(run.changes)}"


@dataclass
class Inquiry:
    subject: Hashable
    version: str
    pending: Future
    settled: Future | None = None


def answer(run: RunView, slot: str, subject: Hashable, version: str, ask: Callable[[], Any]) -> Any:
    """The latest answer about a subject, or None until the first. It is asked again when `version` changes."""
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
