"""The popover that filters a table of entries or transitions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import streamlit as st

from rlviz.analysis.entries import Filter
from rlviz.ui.view import RunView


def choose_filter(
    run: RunView, ranges: Mapping[str, float], flags: Sequence[str] = (), on_change: Callable[[], None] | None = None
) -> Filter:
    """By action, by a range for each column in `ranges` (with its field's step), and by each true-or-false column."""

    def kept(name: str) -> dict[str, Any]:
        return {"key": _prefix(run) + name, "persist_state": "page", "on_change": on_change}

    names, bounds = list(run.spaces.action_names), []
    with st.popover("Filter", icon=":material/filter_list:"):
        actions = st.multiselect("Actions", names, placeholder="any", **kept("actions"))
        for name, step in ranges.items():
            low, high = (
                side.number_input(label, value=None, step=step, placeholder="any", **kept(label))
                for side, label in zip(st.columns(2), (f"Least {name}", f"Greatest {name}"), strict=True)
            )
            bounds += [] if low is None and high is None else [(name, low, high)]
        bounds += [(name, 1, None) for name in flags if st.toggle(f"{name.capitalize()} only", **kept(name))]
    return Filter(tuple(map(names.index, actions)), tuple(bounds))


def clear_filter(run: RunView) -> None:
    for key in st.session_state:
        if str(key).startswith(_prefix(run)):
            st.session_state[key] = [] if str(key).endswith("/actions") else None


def _prefix(run: RunView) -> str:
    return f"filter/{run.name}/"
