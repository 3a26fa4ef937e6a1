"""The Episode page's view of what the agent has learned: a small decision tree, and a few sentences."""

from html import escape

import streamlit as st

from rlviz.figures.base import NothingToShowError
from rlviz.runs.store.summary import LEAVES, NO_TREE, Learned, Summary, read_learned, why_none
from rlviz.training import launch
from rlviz.ui.episode.viewing import Viewing
from rlviz.ui.gestures.buttons import control_button
from rlviz.ui.public import for_viewer
from rlviz.ui.server import read_only
from rlviz.ui.view import RunView
from rlviz.ui.widgets.text import errors_shown, notice, small_print

SIZES = (2, 4, 8, 16, 32)
FITTING = "Loading the agent, and fitting a tree to it…"


def learned(run: RunView, viewing: Viewing) -> None:
    stored, can_fit = read_learned(run.folder), run.state.offers("checkpoints") and not read_only()
    with st.container(horizontal=True, vertical_alignment="bottom"):
        sizes = SIZES if can_fit else sorted(one.most_leaves for one in stored.trees) if stored else []
        leaves = LEAVES
        if len(sizes) > 1 and not run.spaces.is_image:
            key = f"leaves/{run.key}"
            leaves = st.segmented_control("Leaves, at most", sizes, default=LEAVES, required=True, key=key)
        if can_fit:

            def fit() -> None:
                viewing.fitted[leaves] = launch.summarize(run.folder, leaves)

            about = "Play the last checkpoint, and fit a tree to what it does. The run does not change."
            with errors_shown():
                control_button("Summarize", fit, run, doing=FITTING, reads_fields=True, help=about)
    fitting = [one for one in (viewing.fitted.get(leaves), stored) if one and _has_size(one, leaves)]
    if not fitting:
        raise NothingToShowError("Press Summarize to fit a tree to the agent." if can_fit else why_none(run.state))
    _show(run, max(fitting, key=lambda one: one.step), leaves)


def _has_size(found: Learned, leaves: int) -> bool:
    return not found.trees or any(one.most_leaves == leaves for one in found.trees)


def _show(run: RunView, found: Learned, leaves: int) -> None:
    tree, words = st.columns(2)
    with words:
        st.html("".join(f"<p>{escape(sentence)}</p>" for sentence in for_viewer(found.sentences)))
        st.html(small_print(f"This is the agent of step {found.step:,}, without exploration."))
    with tree:
        if not found.trees:
            notice(NO_TREE)
            return
        summary = Summary(found, run.spaces, leaves)
        notice(summary.verdict, "info" if summary.faithful else "warning")
        st.code(for_viewer(summary.rules), language=None, wrap_lines=True)
