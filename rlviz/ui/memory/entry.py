"""One entry: where it came from, how it has been used, and what lies next to it."""

from dataclasses import dataclass
from html import escape

import numpy as np
import streamlit as st

from rlviz.analysis.entries import COLUMNS
from rlviz.errors import RlvizError
from rlviz.figures.base import short
from rlviz.figures.palette import action_colour
from rlviz.tree import Tree
from rlviz.ui.episode import show_observation
from rlviz.ui.memory.answers import answer
from rlviz.ui.memory.focus import Focus
from rlviz.ui.memory.interventions import forget_button
from rlviz.ui.table import Column, table
from rlviz.ui.text import facts, notice
from rlviz.ui.trees import Snapshot
from rlviz.ui.view import RunView

MEANINGS = {
    "id": "Entries count up from 0, and an id is never used again.",
    "action": "The action whose memory holds the entry.",
    "value": "The return that the entry promises.",
    "age": "Steps since it was created.",
    "idle": "Steps since it was last a neighbour. The idlest is evicted first.",
    "hits": "How often it has been a neighbour while the agent acted.",
    "episode": "The episode that it came from.",
    "step": "The step of the run that it came from.",
    "distance": "The squared distance between the two keys.",
    "weight": "Its share of the Q, in proportion to 1 / (distance + δ).",
    "w × v": "Weight × value: what it adds to the Q.",
}


@dataclass(frozen=True)
class Entry:
    id: int
    known: Tree
    """Its row of the snapshot at once, and its neighbours once the agent has answered."""
    problem: str = ""

    @property
    def neighbour_ids(self) -> np.ndarray:
        return self.known["neighbours"]["id"] if "neighbours" in self.known else np.zeros(0, np.int64)


def look_up(run: RunView, snapshot: Snapshot, id: int) -> Entry:
    columns, known = snapshot.tree["table"], {}
    for row in np.flatnonzero(columns["id"] == id):
        known = {name: columns[name][row].item() for name in COLUMNS}
        features = np.array([columns[name][row] for name in columns if name.startswith("feature ")])
        if features.shape == run.spaces.shape:
            known["observation"] = features if np.isfinite(features).all() else None
    try:
        told = answer(run, "entry", id, snapshot.token, lambda: run.ask("entry", id=id))
    except RlvizError as error:
        return Entry(id, known, str(error))
    return Entry(id, (told or {}) | known)


def entry_card(run: RunView, focus: Focus, entry: Entry) -> None:
    known = entry.known
    with st.container(border=True, key="entry", gap="xsmall"):
        with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
            heading(f"Entry {entry.id}", run, known.get("action"))
            st.button("Close", icon=":material/close:", type="tertiary", on_click=focus.pick, args=[None])
        if entry.problem:
            notice(entry.problem, "warning")
        if not known:
            return
        _observation(run, known)
        written = {"Last written": f"{known['unwritten']:,} steps ago" if "unwritten" in known else "…"}
        used = {"Created": f"{known['age']:,} steps ago", **written, "Last used": f"{known['idle']:,} steps ago"}
        origin = f"episode {known['episode']:,}, step {known['step']:,}"
        with st.container(key="entry-facts"):
            facts({"Value": short(known["value"]), "Hits": f"{known['hits']:,}", **used, "From": origin})
        _neighbours(focus, entry)
        forget_button(run, focus, "this entry", lambda: [entry.id], key="forget entry")


def heading(text: str, run: RunView, action: int | None) -> None:
    """A line of bold text, with an action's name and colour after it."""
    if action is not None:
        name = escape(run.spaces.action_names[action])
        text = f'{escape(text)} · <span class="rl-dot" style="--dot: {action_colour(action)}">{name}</span>'
    st.html(f'<div class="rl-heading">{text}</div>', width="stretch")


def column(name: str, values: np.ndarray) -> Column:
    cells = map(str if name == "id" else short, values.tolist())
    return Column(name, list(cells), MEANINGS[name])


def _observation(run: RunView, known: Tree) -> None:
    if known.get("observation") is not None:
        show_observation(run.spaces, known["observation"], height=140)
    elif "observation" in known:
        st.caption("This entry kept no observation, since it came after `observation_budget` was spent.")
    else:
        st.caption("Fetching its observation…")


def _neighbours(focus: Focus, entry: Entry) -> None:
    near = entry.known.get("neighbours")
    if near is None:
        st.caption("Finding its neighbours…")
        return
    columns = [column(name, near[name]) for name in ("id", "distance", "value")]
    columns[0] = columns[0]._replace(name="neighbour")
    table(near["id"].tolist(), columns, key="entry-neighbours", view=str(entry.id), height=165, on_pick=focus.pick)
