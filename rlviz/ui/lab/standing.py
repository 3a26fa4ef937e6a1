"""The Lab page's cards for the success rate, the reward's terms, and the agent compared with its references."""

from collections.abc import Sequence

import streamlit as st

from rlviz.figures.beside import CAPTION, beside_references
from rlviz.figures.curves import Mark
from rlviz.figures.standing import success_card, terms
from rlviz.runs.store.score import RANDOM
from rlviz.ui.view import RunView
from rlviz.ui.widgets.chart import show_card
from rlviz.ui.widgets.text import plain_table

HEIGHT = 200


def standing_cards(run: RunView, forked: Sequence[Mark]) -> None:
    """Draw the success chart, the chart of the reward's terms and the table of references, each only if it has data."""
    marks = [*forked, *run.marks]
    with st.container(key="standing"):
        for card in (success_card(run, marks), terms(run, marks)):
            if card.figure["data"]:
                show_card(card, height=HEIGHT)
        _beside_references(run)


def _beside_references(run: RunView) -> None:
    for title, references, rows in beside_references(run):
        if len(rows) > 1 or [*references] != [RANDOM]:
            table = plain_table(["", "agent", *references], ([label, *cells] for label, cells in rows.items()))
            st.html(f'<figure class="rl-card"><h4>{title}</h4>{table}<figcaption>{CAPTION}</figcaption></figure>')
