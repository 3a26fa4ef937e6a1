"""Hides secrets and home folders when the dashboard is a public viewer. A private dashboard hides nothing."""

from dataclasses import replace
from typing import TypeVar

from rlviz.core.privacy import redacted, secrets_in
from rlviz.runs.store.state import RunState
from rlviz.ui.server import read_only

T = TypeVar("T")
USERS_TEXT = (
    *("config", "settings", "error", "notes", "references", "evaluation", "activity"),
    *("checked", "unjudged", "step_lines"),
)
"""The parts of a run's state that can quote a user's settings, paths or exceptions."""
_secrets: frozenset[str] = frozenset()
"""The secret values seen so far, kept because an error can quote one without the name that marks it as secret."""


def for_viewer(value: T) -> T:
    """Return a string or a nested structure with secrets and home folders hidden, if the dashboard is public."""
    global _secrets
    if not read_only():
        return value
    _secrets = known = _secrets | secrets_in(value)
    return redacted(value, known)


def state_for_viewer(state: RunState) -> RunState:
    shown = for_viewer([getattr(state, name) for name in USERS_TEXT])
    return replace(state, **dict(zip(USERS_TEXT, shown, strict=True))) if read_only() else state
