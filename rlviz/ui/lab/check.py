"""The environment check, as the new-run form shows it."""

from html import escape

import streamlit as st

from rlviz.checking import TITLES, summary
from rlviz.config.run import RunConfig
from rlviz.training import launch
from rlviz.ui.server import require_control
from rlviz.ui.widgets.text import notice, plain_table

CHECKED = "checked environment"


def run_check(config: RunConfig) -> None:
    require_control()  # It runs the environment's code.
    st.session_state.pop(CHECKED, None)
    with st.spinner("Playing the environment for a few seconds…"):
        st.session_state[CHECKED] = (config.env, config.env_kwargs), launch.check(config)


def show_check(env: str, env_kwargs: dict[str, object]) -> None:
    """For as long as the form names the environment that was checked."""
    subject, result = st.session_state.get(CHECKED, (None, None))
    if subject != (env, env_kwargs) or not result:
        return
    findings, seen = result
    for code, message in findings.items():
        notice(f"{TITLES[code]}. {message}", "warning")
    if not findings:
        notice(f"No mistake showed in {seen['steps']:,} steps.")
    st.html("".join(f'<p class="rl-checked">{escape(line)}</p>' for line in summary.sentences(seen)))
    for headings, rows in summary.tables(seen):
        st.html(plain_table(headings, rows))
