"""What prioritized DQN replays, and whether its priorities are doing anything."""

import streamlit as st

from rlviz.ui import replay, replay_transitions
from rlviz.ui.chart import STATIC
from rlviz.ui.shell import page_run

VIEWS = {
    "Priorities": replay.priorities,
    "Effect": replay.effect,
    "Gallery": replay_transitions.gallery,
    "Table": replay_transitions.transitions,
    "Learning": replay.learning,
}

run = page_run("dqn")
st.html(STATIC / "memory.css")
view = st.segmented_control(
    "View",
    list(VIEWS),
    default="Priorities",
    required=True,
    key="view",
    bind="query-params",
    label_visibility="collapsed",
)
VIEWS[view](run)
