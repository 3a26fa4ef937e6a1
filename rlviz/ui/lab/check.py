"""The environment check as the new-run form shows it, and a run's lines of `step()` that never ran."""

from html import escape

import streamlit as st

from rlviz.core.config.run_config import RunConfig
from rlviz.envs.check import TITLES, summary
from rlviz.envs.step_lines import run_tables
from rlviz.runs.store.state import RunState
from rlviz.training import launch
from rlviz.ui.server import read_only
from rlviz.ui.widgets.forms import forms
from rlviz.ui.widgets.text import notice, plain_table

CHECKED = "checked environment"


def run_check(config: RunConfig, environment: tuple[str, list[str]]) -> None:
    """Check the environment of `config`, and keep the result for `show_check`.

    `environment` is what the form showed at the time: the environment's name, and the lines of its arguments.
    """
    forms().pop(CHECKED, None)
    forms()[CHECKED] = environment, launch.check(config)


def show_check(environment: tuple[str, list[str]]) -> None:
    """Show the result of this form's last check, with a warning if the form's environment has changed since."""
    if CHECKED not in forms():
        return
    checked, (findings, seen) = forms()[CHECKED]
    if environment != checked:
        notice(f"Out of date: the form has changed since this check of {checked[0]}. Press Check again.", "warning")
    for code, message in findings.items():
        notice(f"{TITLES[code]}. {message}", "warning")
    if not findings:
        notice(summary.nothing_found(seen))
    st.html("".join(f'<p class="rl-checked">{escape(line)}</p>' for line in summary.sentences(seen)))
    for headings, rows in summary.tables(seen):
        st.html(plain_table(headings, rows))


def show_unrun_lines(state: RunState) -> None:
    """They quote the user's code, so a public viewer does not show them."""
    if (tables := run_tables(state.step_lines)) and not read_only():
        with st.expander("Lines of your step() that never ran", icon=":material/code:"):
            for (_, heading), rows in tables:
                st.caption(f"These {heading}.")
                st.code("\n".join(f"{place}    {code}" for place, code in rows), language=None)
