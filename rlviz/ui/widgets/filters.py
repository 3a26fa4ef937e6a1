"""The popover that filters a table of entries or transitions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import streamlit as st

from rlviz.analysis.entries import Filter
from rlviz.ui.view import RunView

SIDES = ("Least", "Greatest")


def choose_filter(
    run: RunView, ranges: Mapping[str, float], flags: Sequence[str] = (), on_change: Callable[[], None] | None = None
) -> Filter:
    """By action, by a range for each column in `ranges` (with its field's step), and by each true-or-false column."""
    prefix, names = f"filter/{run.key}/{_clearings(run)}/", list(run.spaces.action_names)

    def entered(name: str) -> Any:
        return st.session_state.get(prefix + name)

    def kept(name: str) -> dict[str, Any]:
        return {"key": prefix + name, "persist_state": "session", "on_change": on_change}

    bounds = [(name, entered(f"Least {name}"), entered(f"Greatest {name}")) for name in ranges]
    bounds += [(name, 1, None) for name in flags if entered(name)]
    actions = tuple(map(names.index, entered("actions") or ()))
    wanted = Filter(actions, tuple(bound for bound in bounds if bound[1:] != (None, None)))
    count = bool(actions) + len(wanted.bounds)
    title = f"Filter ({count})" if count else "Filter"
    with st.popover(title, icon=":material/filter_list:", type="primary" if count else "secondary"):
        st.multiselect("Actions", names, placeholder="any", **kept("actions"))
        for name, step in ranges.items():
            digits = "%d" if isinstance(step, int) else "%g"
            for column, side in zip(st.columns(2), SIDES, strict=True):
                label = f"{side} {name}"
                column.number_input(label, value=None, step=step, format=digits, placeholder="any", **kept(label))
        for name in flags:
            st.toggle(f"{name.capitalize()} only", **kept(name))
    return wanted


def clear_filter(run: RunView) -> None:
    """The fields get new keys, since one inside a closed popover would send its old value again."""
    st.session_state[f"clearings/{run.key}"] = _clearings(run) + 1


def _clearings(run: RunView) -> int:
    return st.session_state.get(f"clearings/{run.key}", 0)
