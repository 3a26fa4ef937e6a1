"""Which runs are compared, and how. Every choice lives in the URL."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import streamlit as st

from rlviz.analysis.groups import group
from rlviz.comparing import AXES, Record, default_signal, signals_of
from rlviz.errors import unknown
from rlviz.store.runs import Listing
from rlviz.sweep import Sweep
from rlviz.ui.server import runs_root

MOST_UNASKED = 40
"""Runs on one environment that are compared when the user has chosen none."""


@dataclass(frozen=True)
class Choice:
    names: list[str]
    sweeps: list[str]
    """Those whose runs are among the names."""
    complaints: list[str]

    @property
    def paths(self) -> list[Path]:
        return [runs_root() / name for name in self.names]


def pick_runs(listing: Listing, sweeps: dict[str, Sweep], current: str | None) -> Choice:
    """The runs of the picked sweeps, and the picked runs. With neither, the sidebar's run and those beside it."""
    usual, description = _usual(listing, sweeps, current)
    unasked = not _asked("sweep") and not _asked("runs")
    own, other = ("sweep", "runs") if usual.sweeps else ("runs", "sweep")
    hints = {own: description if unasked else "None", other: "None"}
    picked = _multiselect("Sweeps", "sweep", sweeps, hints["sweep"])
    runs = _multiselect("Runs", "runs", listing.runs, hints["runs"])
    if not picked and not runs:
        return usual
    complaints = [str(unknown("sweep", name, sweeps)) for name in picked if name not in sweeps]
    complaints += [str(unknown("run", name, listing.runs)) for name in runs if name not in listing.runs]
    picked = [name for name in picked if name in sweeps]
    names = [*(run for name in picked for run in sweeps[name].runs), *(name for name in runs if name in listing.runs)]
    return _readable(Choice(names, picked, complaints), listing)


def pick_grouping(records: list[Record]) -> list[str]:
    usual = group([record.setup for record in records])
    keys = [*usual.differing, "sweep", "name", "run"]
    return _multiselect("Group by", "by", keys, ", ".join(usual.by) or "Nothing differs but the seed")


def pick_measure(records: list[Record], by: list[str]) -> dict[str, Any]:
    """Arguments for `compare_records`."""
    labels = list(group([record.setup for record in records], by).groups)
    signal = _selectbox("Signal", "signal", [*signals_of(records), *_asked("signal")], default_signal(records))
    axis = st.selectbox("Against", AXES, key="axis", bind="query-params")
    baseline = _selectbox("Baseline", "baseline", labels, labels[0])
    threshold = st.number_input(
        "Threshold", value=None, format="%g", placeholder="Automatic", key="threshold", bind="query-params"
    )
    return {"by": by, "signal": signal, "axis": axis, "baseline": baseline, "threshold": threshold}


def _usual(listing: Listing, sweeps: dict[str, Sweep], current: str | None) -> tuple[Choice, str]:
    for sweep in sweeps.values():
        if current is None or current in sweep.trials:
            return _readable(Choice(sweep.runs, [sweep.name], []), listing), sweep.name
    if current is None:
        return Choice([], [], []), "None"
    env = listing.runs[current].recipe.env
    beside = [name for name, state in listing.runs.items() if state.recipe.env == env and name != current]
    count = "All" if len(beside) < MOST_UNASKED else f"{MOST_UNASKED} of {len(beside) + 1:,}"
    task = env.rpartition("/")[2] or "an unknown environment"
    return Choice([current, *beside][:MOST_UNASKED], [], []), f"{count} on {task}"


def _readable(choice: Choice, listing: Listing) -> Choice:
    reasons = [listing.unreadable[name] for name in choice.names if name in listing.unreadable]
    names = [name for name in choice.names if name not in listing.unreadable]
    return Choice(names, choice.sweeps, [*choice.complaints, *reasons])


def _asked(key: str) -> list[str]:
    """A widget's values before it is drawn. Streamlit drops those that are not among its options, and says nothing."""
    value = st.session_state.get(key, st.query_params.get_all(key))
    return [one for one in (value if isinstance(value, list) else [value]) if one]


def _multiselect(label: str, key: str, options: Iterable[str], usual: str) -> list[str]:
    offered = list(dict.fromkeys([*options, *_asked(key)]))
    return st.multiselect(label, offered, key=key, bind="query-params", placeholder=usual, wrap=False)


def _selectbox(label: str, key: str, options: Iterable[str], usual: str) -> str | None:
    return st.selectbox(label, list(dict.fromkeys(options)), None, key=key, bind="query-params", placeholder=usual)
