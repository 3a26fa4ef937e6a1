"""Forking a run, starting it over with a change, renaming it and deleting it."""

from dataclasses import replace
from typing import Any

import streamlit as st

from rlviz.analysis.diagnosis import Trial
from rlviz.errors import RlvizError
from rlviz.figures.base import short
from rlviz.figures.curves import describe
from rlviz.spec.settings import MOST_STEPS
from rlviz.store import forks
from rlviz.store.runs import delete_run, rename_run
from rlviz.training import launch
from rlviz.ui.controls import field, typed
from rlviz.ui.server import require_control
from rlviz.ui.sidebar import DIALOG, close_forms, show_run
from rlviz.ui.text import code, errors_shown, notice
from rlviz.ui.view import RunView


def open_dialog(name: str, step: int | None = None, trial: Trial | None = None) -> None:
    """A dialog belongs to the whole page. Opened inside a live fragment, it would close at the next refresh."""
    st.session_state[DIALOG] = name, step, trial
    st.session_state.pop("fork/checkpoints", None)
    st.rerun()


def show_dialog(run: RunView) -> None:
    name, step, trial = st.session_state.get(DIALOG, (None, None, None))
    if name == "fork":
        _fork(run, step, trial)
    elif name == "variant":
        _variant(run, trial)
    elif name == "rename":
        _rename(run)
    elif name == "delete":
        _delete(run)


def settings_at(run: RunView, step: int) -> dict[str, Any]:
    """The settings on reaching a step, before any changes made there."""
    made = {change.name: change.new for change in run.changes if change.step < step}
    return {name: made.get(name, value) for name, value in run.state.recipe.settings.items()}


def _leave_for(name: str | None) -> None:
    show_run(name)
    st.rerun()


@st.dialog("Rewind and fork", width="medium", on_dismiss=close_forms)
def _fork(run: RunView, picked: int | None, trial: Trial | None) -> None:
    st.caption(
        "Two runs go on from one checkpoint: a fork with your changes, and a control that repeats this run. "
        "Both start with the same weights, memory and random numbers."
    )
    # Held while the dialog is open, or each new checkpoint would reset the choice.
    steps = st.session_state.setdefault("fork/checkpoints", run.checkpoints()[::-1])
    if not steps:
        st.write("This run has no checkpoint.")
        return
    left, right = st.columns(2)
    at = left.selectbox(
        "From the checkpoint", steps, steps.index(picked) if picked in steps else 0, format_func="at step {:,}".format
    )
    ahead = run.state.target if run.state.target > at else at + max(1_000, at)
    total = right.number_input("Train both to step", at + 1, MOST_STEPS, ahead, 1_000)
    declared, before = run.state.kind.settings.declarations(), settings_at(run, at)
    changeable = [name for name, one in declared.items() if one.about.live]
    offered = [trial.setting] if trial else [name for name in changeable if declared[name].about.slider]
    chosen = st.multiselect("Settings to change", changeable, offered)
    filled = before | ({trial.setting: trial.value} if trial else {})
    with st.container(key="grid-fork"):
        entered = {name: field(declared[name], filled[name], key=f"fork/{name}/{filled[name]}") for name in chosen}
    if trial:
        notice(f"The control starts with {trial.setting} at {short(before[trial.setting])}. {trial.expect}")
    if later := [f"step {change.step:,}, {describe(change)}" for change in run.changes if change.step >= at]:
        notice("\n".join(["The control makes this run's later changes again, and the fork does not:", *later[-5:]]))
    name = st.text_input("The fork's name", placeholder="automatic").strip()
    if st.button("Run the fork and its control", type="primary", width="stretch"):
        with errors_shown(), st.spinner("Copying the checkpoint and starting two workers…"):
            values = {setting: typed(declared[setting], value) for setting, value in entered.items()}
            _leave_for(_start_pair(run, name or None, at, values, total))


def _start_pair(run: RunView, name: str | None, at: int, values: dict[str, Any], total: int) -> str:
    require_control()
    if at not in run.checkpoints():
        raise RlvizError(f"The checkpoint at step {at:,} has just been thinned out. Pick another.")
    fork = forks.fork(run.folder, name, at, values)
    control = forks.fork(run.folder, None, fork.state().step, control=True)
    for folder in (fork, control):
        launch.resume_run(folder, total)
    return fork.name


@st.dialog("Start over with one change", on_dismiss=close_forms)
def _variant(run: RunView, trial: Trial) -> None:
    state, declared = run.state, run.state.kind.settings.declarations()[trial.setting]
    st.caption(
        f"`{trial.setting}` cannot change once a run has started. The new run has this one's environment, seed and "
        "first settings, so this run is its control."
    )
    entered = field(declared, trial.value, key=f"variant/{trial.setting}/{trial.value}")
    notice(f"This run has {trial.setting} at {short(state.settings[trial.setting])}. {trial.expect}")
    if run.changes:
        notice("The new run does not make this run's later changes.", "warning")
    name = st.text_input("The new run's name", placeholder="automatic").strip()
    if st.button("Start the new run", type="primary", width="stretch"):
        with errors_shown(), st.spinner("Starting a worker…"):
            require_control()
            settings = state.kind.settings.parse(state.recipe.settings | {trial.setting: typed(declared, entered)})
            recipe = replace(state.recipe, settings=settings.model_dump())
            device = "cpu" if state.device == "cpu" else "auto"
            _leave_for(launch.start_run(recipe, run.folder.path.parent, name or None, state.target, device).name)


@st.dialog("Rename this run", on_dismiss=close_forms)
def _rename(run: RunView) -> None:
    with st.form("rename", border=False):
        name = st.text_input("New name", run.name).strip()
        if st.form_submit_button("Rename the run", type="primary"):
            with errors_shown():
                require_control()
                _leave_for(name if name == run.name else rename_run(run.folder, name).name)


@st.dialog("Delete this run?", on_dismiss=close_forms)
def _delete(run: RunView) -> None:
    st.write(f"This removes {code(run.name)} with its log and checkpoints, for good. Its forks stay.")
    with st.container(horizontal=True):
        confirmed = st.button("Delete for good", type="primary", icon=":material/delete:")
        if st.button("Keep it"):
            _leave_for(run.name)
    if confirmed:
        with errors_shown():
            require_control()
            delete_run(run.folder)
            _leave_for(None)
