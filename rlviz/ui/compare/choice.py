"""The controls that choose which runs are compared, and how. Every choice is kept in the URL."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import streamlit as st

from rlviz.core.errors import unknown
from rlviz.experiments.compare import AXES, Record, default_signal, signals_of
from rlviz.experiments.compare.groups import grouped
from rlviz.experiments.compare.setups import EnvSource
from rlviz.experiments.sweep import Sweep
from rlviz.runs.store.runs import Listing
from rlviz.ui.public import for_viewer
from rlviz.ui.server import runs_root

MOST_UNASKED = 40
"""The most runs on one environment that are compared by default, when the user has chosen none."""


def show_sweep(name: str) -> None:
    """Select only this sweep, and reset the page's other choices. Call it from a button's action."""
    st.session_state.update(sweep=[name], runs=[], by=[], signal=None, axis=AXES[0], baseline=None, threshold=None)


def show_runs(names: list[str]) -> None:
    """Select only these runs, as `show_sweep` does a sweep."""
    show_sweep("")
    st.session_state.update(sweep=[], runs=names)


def pick_runs(listing: Listing, sweeps: dict[str, Sweep], current: str | None) -> tuple[list[Path], list[str]]:
    """Draw the sweep and run pickers. Return the folders to compare, and a message for each choice that is unusable.

    If nothing is picked, the default runs from `_usual` are compared.
    """
    usual, hints = _usual(listing, sweeps, current)
    hints = {} if _asked("sweep") or _asked("runs") else hints
    picked_sweeps = _multiselect("Sweeps", "sweep", sweeps, hints.get("sweep", "None"))
    picked_runs = _multiselect("Runs", "runs", listing.runs, hints.get("runs", "None"))
    names, complaints = [] if picked_sweeps or picked_runs else usual, []
    for name in picked_sweeps:
        if name in sweeps:
            names += sweeps[name].compared
        else:
            complaints.append(str(unknown("sweep", name, sweeps)))
    for name in picked_runs:
        if name in listing.runs or name in listing.unreadable:
            names.append(name)
        else:
            complaints.append(str(unknown("run", name, listing.runs)))
    complaints += [listing.unreadable[name] for name in names if name in listing.unreadable]
    return [runs_root() / name for name in dict.fromkeys(names) if name not in listing.unreadable], complaints


def pick_grouping(records: list[Record]) -> list[str]:
    usual = grouped([record.setup for record in records])
    keys = [*usual.differing, "sweep", "name", "run"]
    return _multiselect("Group by", "by", keys, ", ".join(usual.by) or "Nothing differs but the seed")


def pick_measure(records: list[Record], by: list[str]) -> dict[str, Any]:
    """Draw the controls for what is measured, and return their values as keyword arguments for `compare_records`."""
    labels = list(grouped([record.setup for record in records], by).groups)
    signal = _selectbox("Signal", "signal", [*signals_of(records), *_asked("signal")], default_signal(records))
    axis = st.selectbox("Against", AXES, key="axis", bind="query-params")
    usual = "The defaults" if any(record.has_defaults for record in records) else "The first group"
    baseline = _selectbox("Baseline", "baseline", labels, usual)
    threshold = st.number_input(
        "Threshold", value=None, format="%g", placeholder="Automatic", key="threshold", bind="query-params"
    )
    return {"by": by, "signal": signal, "axis": axis, "baseline": baseline, "threshold": threshold}


def _usual(listing: Listing, sweeps: dict[str, Sweep], current: str | None) -> tuple[list[str], dict[str, str]]:
    """The names of the runs that are compared by default, and placeholder text for the picker that describes them.

    These are the runs of the sweep that the `current` run belongs to, or else that run and the others on its
    environment.
    """
    for sweep in sweeps.values():
        if current is None or current in sweep.trials:
            return sweep.compared, {"sweep": sweep.name}
    if current is None:
        return [], {}
    sources = {name: EnvSource(state.config.env, tuple(state.env_digests)) for name, state in listing.runs.items()}
    own = sources.pop(current)
    beside = [name for name, source in sources.items() if source.env == own.env or source.identity == own.identity]
    count = "All" if len(beside) < MOST_UNASKED else f"{MOST_UNASKED} of {len(beside) + 1:,}"
    task = for_viewer(own.env).rpartition("/")[2] or "an unknown environment"
    return [current, *beside][:MOST_UNASKED], {"runs": f"{count} on {task}"}


def _asked(key: str) -> list[str]:
    """The values that the URL or session state holds for a widget, before the widget is drawn.

    Callers add them to the widget's options, because Streamlit silently drops a value that is not an option.
    """
    held = st.session_state.get(key)
    return [one for one in (*st.query_params.get_all(key), *(held if isinstance(held, list) else [held])) if one]


def _multiselect(label: str, key: str, options: Iterable[str], usual: str) -> list[str]:
    offered = list(dict.fromkeys([*options, *_asked(key)]))
    return st.multiselect(label, offered, key=key, bind="query-params", placeholder=usual, wrap=False)


def _selectbox(label: str, key: str, options: Iterable[str], usual: str) -> str | None:
    return st.selectbox(label, list(dict.fromkeys(options)), None, key=key, bind="query-params", placeholder=usual)
