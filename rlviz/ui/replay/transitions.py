"""The replay's transitions: a gallery of the most surprising, and a table to filter, sort and download."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd
import streamlit as st

from rlviz.analysis.entries import Filter, first_rows, rows_of
from rlviz.envs import Spaces
from rlviz.figures.base import short
from rlviz.tree import Tree
from rlviz.ui.replay.charts import NO_UPDATE, filled_snapshot
from rlviz.ui.trees import Snapshot
from rlviz.ui.view import RunView
from rlviz.ui.widgets.download import csv_button
from rlviz.ui.widgets.episode import named_features, show_pixels
from rlviz.ui.widgets.filters import choose_filter, clear_filter
from rlviz.ui.widgets.live import live
from rlviz.ui.widgets.table import Column, Sort, action_column, table
from rlviz.ui.widgets.text import errors_shown, facts, notice

LISTED, CARDS_ACROSS = 100, 3
HIGHEST_FIRST = Sort("priority", descending=True)
BOUNDED = {"priority": 0.1, "reward": 0.1, "age": 100, "samples": 1}
"""The columns that take a range, and the steps of their fields."""
MEANINGS = {
    "id": "Counts up from 0, and is never reused.",
    "action": "The action taken.",
    "reward": "What the action itself earned.",
    "n_step_reward": "The discounted sum of rewards over up to n steps.",
    "terminal": "Whether the episode ended within those steps.",
    "priority": "Raw, before α.",
    "probability": "The chance that one draw picks it.",
    "td_error": "The target less Q, at its last draw.",
    "weight": "Its importance weight at its last draw.",
    "age": "Steps since it was stored.",
    "samples": "How often it has been drawn.",
    "slot": "Its place in the buffer.",
}


@dataclass
class Browsing:
    """What one tab has chosen in a run's table."""

    sort: Sort = HIGHEST_FIRST
    picked: int | None = None
    opened: Tree | None = None
    """The picked transition, as it was when the agent was asked for it."""
    shown: Snapshot | None = None
    """The snapshot on screen, for the download."""

    def pick(self, transition: int | None) -> None:
        self.picked, self.opened = transition, None

    def sort_by(self, column: str) -> None:
        self.sort = self.sort.after_click(column)


@live
def gallery(run: RunView) -> None:
    if not (snapshot := filled_snapshot(run)):
        return
    exhibits = snapshot.tree["gallery"]
    if not (count := len(exhibits["id"])):
        notice(NO_UPDATE)
        return
    st.caption(
        "The distinct transitions of highest priority, among those drawn at least once. "
        "After is the state that closes the return, up to n steps later."
    )
    for first in range(0, count, CARDS_ACROSS):
        for column, index in zip(st.columns(CARDS_ACROSS, border=True), range(first, count), strict=False):
            with column:
                _card(run.spaces, exhibits, index)


def transitions(run: RunView) -> None:
    browsing = st.session_state.setdefault(f"browsing/{run.key}", Browsing())
    with st.container(horizontal=True, vertical_alignment="center"):
        wanted = choose_filter(run, BOUNDED, flags=["terminal"])
        with st.container(width="content"):
            csv_button(
                lambda: as_frame(browsing.shown, wanted, browsing.sort),
                f"{run.name}-replay.csv",
                "Download the matching rows, in the table's order.",
            )
        if wanted:
            st.button("Clear", icon=":material/close:", type="tertiary", on_click=clear_filter, args=[run])
    _table(run, browsing, wanted)


def as_frame(snapshot: Snapshot | None, wanted: Filter, sort: Sort) -> pd.DataFrame:
    if snapshot is None:
        return pd.DataFrame(columns=list(MEANINGS))
    columns = snapshot.tree["table"]
    rows = np.flatnonzero(wanted.matches(columns))
    rows = first_rows(columns, rows, sort.by, len(rows), descending=sort.descending)
    return pd.DataFrame({name: columns[name][rows] for name in MEANINGS})


@live
def _table(run: RunView, browsing: Browsing, wanted: Filter) -> None:
    if not (snapshot := filled_snapshot(run)):
        return
    browsing.shown = snapshot
    matching, listed = _rows(snapshot, wanted, browsing.sort)
    st.caption(
        f"The first {len(listed):,} of {matching:,} matching transitions, out of {snapshot.tree['rows']:,}. "
        "Click a heading to sort them all, or a row to open it below."
    )
    columns = snapshot.tree["table"]
    table(
        columns["id"][listed].tolist(),
        [_column(run.spaces, name, columns[name][listed].tolist()) for name in MEANINGS],
        key="transitions",
        view=f"{wanted}/{browsing.sort}",
        height=340,
        on_pick=browsing.pick,
        picked=browsing.picked,
        sort=browsing.sort,
        on_sort=browsing.sort_by,
    )
    with st.container(), errors_shown():
        _opened(run, browsing, columns)


@lru_cache(maxsize=2)
def _rows(snapshot: Snapshot, wanted: Filter, sort: Sort) -> tuple[int, np.ndarray]:
    """How many rows match, and the first of them in order."""
    columns = snapshot.tree["table"]
    rows = np.flatnonzero(wanted.matches(columns))
    return len(rows), first_rows(columns, rows, sort.by, LISTED, descending=sort.descending)


def _column(spaces: Spaces, name: str, values: list) -> Column:
    if name == "action":
        return action_column(spaces.action_names, values, MEANINGS[name])
    return Column(name, [str(one) if name == "id" else _number(one) for one in values], MEANINGS[name])


def _number(value: float) -> str:
    return "–" if math.isnan(value) else short(value)


def _opened(run: RunView, browsing: Browsing, columns: Tree) -> None:
    """Its observations never change, so they are fetched once. Its numbers follow the table."""
    if browsing.picked is not None and browsing.opened is None:
        # Unpicked first, so that one which has been overwritten is not asked for at every refresh.
        asked, browsing.picked = browsing.picked, None
        with st.spinner("Opening the transition…"):
            browsing.opened, browsing.picked = run.ask("transition", id=asked), asked
    if browsing.opened:
        rows = rows_of(columns, browsing.opened["id"])
        now = {name: columns[name][rows] for name in MEANINGS} if rows[0] >= 0 else {}
        with st.container(border=True, width=480):
            if not now:
                notice("This transition has been overwritten. It is shown as it was when you opened it.", "warning")
            _card(run.spaces, browsing.opened | now, 0)
            st.button("Close", icon=":material/close:", type="tertiary", on_click=browsing.pick, args=[None])


def _card(spaces: Spaces, exhibits: Tree, index: int) -> None:
    row = {name: exhibits[name][index].item() for name in MEANINGS}
    st.markdown(f"**Transition {row['id']:d}**" + (" :gray-badge[terminal]" if row["terminal"] else ""))
    _before_and_after(spaces, exhibits["before"][index], exhibits["after"][index])
    reward = short(row["reward"])
    if row["n_step_reward"] != row["reward"]:
        reward += f" ({short(row['n_step_reward'])} over n steps)"
    facts(
        {
            "Action": spaces.action_names[row["action"]],
            "Reward": reward,
            "Priority": short(row["priority"]),
            "TD error": _number(row["td_error"]),
            "Times drawn": short(row["samples"]),
        }
    )


def _before_and_after(spaces: Spaces, before: np.ndarray, after: np.ndarray) -> None:
    # Of a stack of frames, only the newest was sent, and only the newest is drawn.
    first, second = (spaces.picture(np.broadcast_to(one, spaces.shape)) for one in (before, after))
    if first is None or second is None:
        was, now = named_features(spaces, before), named_features(spaces, after)
        facts({name: was[name] if was[name] == now[name] else f"{was[name]} → {now[name]}" for name in was})
        return
    for column, label, pixels in zip(st.columns(2), ("Before", "After"), (first, second), strict=True):
        with column, st.container(gap=None):
            show_pixels(pixels, height=120, blocky=spaces.is_image)
            st.caption(label, text_alignment="center")
