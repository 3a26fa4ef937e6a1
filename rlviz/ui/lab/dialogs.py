"""Forking a run, starting it over, giving it a reference, renaming it and deleting it.

A dialog holds the run that it was opened for, and looks for that run at each step, whatever the page shows by then.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import streamlit as st

from rlviz.config.settings import MOST_STEPS
from rlviz.doctor import Trial
from rlviz.errors import RlvizError
from rlviz.figures.base import short
from rlviz.figures.curves import describe, describe_unmade
from rlviz.store import forks
from rlviz.store.checkpoints import CheckpointFile
from rlviz.store.runs import Held, delete_run, rename_run
from rlviz.training import launch
from rlviz.ui.server import require_control
from rlviz.ui.sidebar import DIALOG, close_forms, forms, switch_to_run
from rlviz.ui.view import RunView, view_of
from rlviz.ui.widgets.controls import clear_form, kept, kept_field, typed
from rlviz.ui.widgets.text import code, errors_shown, notice, notice_list

MOST_LISTED = 5


class Opened(NamedTuple):
    name: str
    held: Held
    checkpoints: dict[int, CheckpointFile]
    """As they were then, or each new one would reset the choice. The newest is first."""
    step: int | None
    trial: Trial | None
    best: int | None

    def label(self, step: int) -> str:
        return f"at step {step:,}" + ", the best" * (step == self.best)

    def key(self, widget: str) -> str:
        return f"{self.name}/{self.held.inode}/{self.held.created}/{widget}"


def open_dialog(name: str, run: RunView, step: int | None = None, trial: Trial | None = None) -> None:
    """A dialog belongs to the whole page. Opened inside a live fragment, it would close at the next refresh."""
    # Of several at one step, a fork takes the first.
    checkpoints = {file.step: file for file in reversed(run.folder.checkpoints.files())}
    held, best = Held.of(run.folder.path, run.state), run.best()
    forms()[DIALOG] = Opened(name, held, checkpoints, step, trial, best.step if best else None)
    clear_form()
    st.rerun()


def show_dialog() -> None:
    if opened := forms().get(DIALOG):
        title, draw = {
            "fork": ("Rewind and fork", _fork),
            "variant": ("Start over with one change", _variant),
            "again": ("Run it again on the mended environment", _again),
            "reference": ("Add a policy to beat", _reference),
            "rename": ("Rename this run", _rename),
            "delete": ("Delete this run?", _delete),
        }[opened.name]
        st.dialog(title, width="medium" if draw is _fork else "small", on_dismiss=close_forms)(_dialog)(draw, opened)


def _dialog(draw: Callable[[RunView, Opened], None], opened: Opened) -> None:
    with errors_shown():
        if not (path := opened.held.find()):
            raise RlvizError(f"The run {opened.held.path.name!r} has been deleted meanwhile.")
        draw(view_of(path).refresh(), opened)


def _fork(run: RunView, opened: Opened) -> None:
    st.caption(
        f"Two runs go on from a checkpoint of {code(run.name)}: a fork with your changes, and a control that repeats "
        "that run. Both start with the same weights, memory and random numbers."
    )
    steps, trial = list(opened.checkpoints), opened.trial
    if not steps:
        st.write("This run has no checkpoint.")
        return
    left, right = st.columns(2)
    first = steps.index(opened.step) if opened.step in steps else 0
    at = left.selectbox("From the checkpoint", steps, first, format_func=opened.label, key=opened.key("at"))
    ahead = run.state.target if run.state.target > at else at + max(1_000, at)
    total = kept("total", ahead, partial(right.number_input, "Train both to step", 1, MOST_STEPS, step=1_000))
    before, shared, later = _parting(run, opened.checkpoints[at])
    declared = run.state.description.settings
    unused = () if trial else run.state.unused
    changeable = [name for name, one in declared.items() if one.param.live and name not in unused]
    offered = [trial.setting] if trial else [name for name in changeable if declared[name].param.slider]
    chosen = st.multiselect("Settings to change", changeable, offered, key=opened.key("settings"))
    filled = before | ({trial.setting: trial.value} if trial else {})
    with st.container(key="grid-fork"):
        entered = {name: kept_field(declared[name], filled[name], key=f"fork/{name}") for name in chosen}
    with st.container():  # A slot of its own, so that a message does not remount what follows.
        if trial:
            notice(f"The control starts with {trial.setting} at {short(before[trial.setting])}. {trial.expect}")
        notice_list("Both start with the changes that are waiting in this run:", shared, MOST_LISTED)
        notice_list("The control makes this run's later changes, and the fork does not:", later, MOST_LISTED)
    name = st.text_input("The fork's name", placeholder="automatic", key=opened.key("name")).strip()
    if st.button("Run the fork and its control", type="primary", width="stretch", key=opened.key("start")):
        values = {setting: typed(declared[setting], value) for setting, value in entered.items()}
        values = forks.checked_changes(run.state, before, values)
        if before | values == before and not later:
            raise RlvizError("Nothing is changed, so the fork would only repeat its control. Change a setting.")
        with st.spinner("Copying the checkpoint and starting two workers…"):
            switch_to_run(_start_pair(run, name or None, at, values, total))


def _parting(run: RunView, file: CheckpointFile) -> tuple[dict[str, Any], list[str], list[str]]:
    """The settings that a control starts with, the waiting changes that a fork shares, and those that it does not."""
    settings = run.state.config.settings
    values = {change.name: change.new for change in run.changes[: file.changes]}
    made = [f"step {change.step:,}, {describe(change)}" for change in run.changes[file.changes :]]
    waiting = [describe_unmade(command) for command in run.unmade.waiting]
    due = [f"step {command.at:,}, {describe_unmade(command)}" for command in run.unmade.due]
    if forks.is_present(file, run.folder.checkpoints.files(), run.changes):
        values |= run.waiting
        shared, later = waiting, due
    else:
        shared, later = [], [*made, *(f"step {run.state.step:,}, {one}" for one in waiting), *due]
    return {name: values.get(name, value) for name, value in settings.items()}, shared, later


def _start_pair(run: RunView, name: str | None, at: int, values: dict[str, Any], total: int) -> str:
    require_control()
    if total <= at:
        raise RlvizError(f"The checkpoint is at step {at:,}, so train both to a later step than {total:,}.")
    if at not in run.checkpoints():
        raise RlvizError(f"The checkpoint at step {at:,} has just been thinned out. Pick another.")
    fork = forks.fork(run.folder, name, at, values, warn=lambda text: None)  # The dialog has listed what it leaves.
    control = forks.fork(run.folder, None, fork.state().step, control=True)
    for folder in (fork, control):
        launch.resume_run(folder, total)
    return fork.name


def _variant(run: RunView, opened: Opened) -> None:
    assert opened.trial
    state, trial = run.state, opened.trial
    declared = state.description.settings[trial.setting]
    st.caption(
        f"`{trial.setting}` cannot change once a run has started. The new run has the environment, seed and "
        f"first settings of {code(run.name)}, so that run is its control."
    )
    entered = kept_field(declared, trial.value, key="variant")
    with st.container():
        notice(f"This run has {trial.setting} at {short(state.settings[trial.setting])}. {trial.expect}")
        if run.changes or any(run.unmade):
            notice("The new run does not make this run's later changes.", "warning")
    name = st.text_input("The new run's name", placeholder="automatic", key=opened.key("name")).strip()
    if st.button("Start the new run", type="primary", width="stretch", key=opened.key("start")):
        require_control()
        changed = {trial.setting: declared.check(typed(declared, entered))}
        config = replace(state.config, settings=state.config.settings | changed)
        device = "cpu" if state.device == "cpu" else "auto"
        with st.spinner("Starting a worker…"):
            switch_to_run(launch.start_run(config, run.folder.path.parent, name or None, state.target, device).name)


def _again(run: RunView, opened: Opened) -> None:
    st.caption(
        f"First mend the environment's code, and save it. The fork starts at step 0 with the seed and the changes of "
        f"{code(run.name)}, so that run is its control."
    )
    if st.button("Run the fork", type="primary", width="stretch", key=opened.key("start")):
        require_control()
        with st.spinner("Starting a worker…"):
            launch.resume_run(fork := forks.reproduction(run.folder, None), run.state.target)
        switch_to_run(fork.name)


def _reference(run: RunView, opened: Opened) -> None:
    when = "at the next evaluation" if run.state.live else "now"
    st.caption(
        f"A function from the environment's observation to its action. It plays the evaluation's episodes {when}."
    )
    with st.form(opened.key("form"), border=False):
        source = st.text_input("The function", placeholder="path/to/file.py:function", key=opened.key("source"))
        if st.form_submit_button("Add the reference", type="primary"):
            require_control()
            with st.spinner("Loading it…"):
                launch.add_reference(run.folder, source.strip())
            switch_to_run(run.name)


def _rename(run: RunView, opened: Opened) -> None:
    with st.form(opened.key("form"), border=False):
        name = st.text_input("New name", opened.held.path.name, key=opened.key("name")).strip()
        if st.form_submit_button("Rename the run", type="primary"):
            require_control()
            switch_to_run(run.name if name in (run.name, opened.held.path.name) else rename_run(run.folder, name).name)


def _delete(run: RunView, opened: Opened) -> None:
    st.write(f"This removes {code(run.name)} with its log and checkpoints, for good. Its forks stay.")
    with st.container(horizontal=True):
        confirmed = st.button("Delete for good", type="primary", icon=":material/delete:", key=opened.key("delete"))
        if st.button("Keep it"):
            switch_to_run(run.name)
    if confirmed:
        require_control()
        delete_run(run.folder)
        switch_to_run(None)
