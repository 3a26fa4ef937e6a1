"""Forgetting entries, freezing the encoder and re-encoding the keys. The worker logs each as a change."""

from collections.abc import Callable, Sized
from contextlib import suppress
from typing import Any

import numpy as np
import streamlit as st

from rlviz.figures.base import how_many
from rlviz.store import forks
from rlviz.store.runs import RunGoneError
from rlviz.training import launch
from rlviz.ui.memory.focus import Focus, focus_of
from rlviz.ui.server import read_only, require_control
from rlviz.ui.sidebar import switch_to_run
from rlviz.ui.view import RunView
from rlviz.ui.widgets.controls import live_setting
from rlviz.ui.widgets.live import live
from rlviz.ui.widgets.text import errors_shown, notice

ENCODER = "encoder"
INTERVENTIONS = ("forget", "reencode", "frozen")


@live
def encoder_controls(run: RunView) -> None:
    def toggle(frozen: list[str], **widget: Any) -> None:
        about = "A frozen encoder stops learning. Values go on changing, and so do the observation statistics."
        st.toggle("Freeze the encoder", ENCODER in frozen, help=about, **widget)

    others = [name for name in run.wanted["frozen"] if name != ENCODER]
    about = "Give every entry that kept its observation the key that the encoder gives it today."
    with st.container(horizontal=True, vertical_alignment="center", horizontal_alignment="right"):
        live_setting(run, "frozen", toggle, key="freeze", read=lambda on: [*others, ENCODER] if on else others)
        pressed = st.button(
            "Re-encode the keys",
            key=f"reencode/{run.key}",
            icon=":material/autorenew:",
            help=about,
            disabled=read_only(),
            on_click=_send,
            args=[run, {"reencode": None}],
        )
    if pressed and run.state.live:
        st.toast("The worker is re-encoding the keys. Health gets a marker at this step.")
    # While the run rests so does the rest of the page, which must be woken to say what now waits for a worker.
    waiting, before = (run.key, _waiting(run)), st.session_state.get("waiting interventions")
    st.session_state["waiting interventions"] = waiting
    if before not in (None, waiting) and not run.state.live:
        st.rerun()


def forget_button(
    run: RunView, ids: np.ndarray, *, key: str, what: str = "", then: Callable[[], None] = lambda: None
) -> None:
    """`key` names the selection, so that a click which arrives after the selection has changed forgets nothing."""

    def forget() -> None:
        _send(run, {"forget": ids.tolist()})
        then()

    label, key = f"Forget {what or _entries(ids)}", f"forget/{run.key}/{key}"
    st.button(label, key=key, icon=":material/delete_sweep:", disabled=read_only(), on_click=forget)


def news(run: RunView) -> None:
    """What is waiting for a worker, or else the way back from the run's last forget."""
    focus = focus_of(run)
    forgets = [index for index, change in enumerate(run.changes) if change.name == "forget"]
    with errors_shown():
        if not run.state.live and _waiting(run):
            _queued(run)
        elif "forget" in run.waiting:
            notice(f"Taking a checkpoint, then forgetting {_entries(_doomed(run))}…")
        elif forgets and forgets[-1] >= focus.dismissed:
            _undo(run, focus, forgets[-1])


def _send(run: RunView, commands: dict[str, Any]) -> None:
    with suppress(RunGoneError):  # The refresh that follows a callback starts the page over.
        run.send(commands)


def _doomed(run: RunView) -> set[int]:
    return {id for command in run.unmade.waiting if command.name == "forget" for id in command.value}


def _waiting(run: RunView) -> list[str]:
    """A freeze that has been switched off again changes nothing."""
    unchanged = run.waiting.get("frozen") == run.state.settings["frozen"]
    return [name for name in INTERVENTIONS if name in run.waiting and not (name == "frozen" and unchanged)]


def _queued(run: RunView) -> None:
    commands, ids = [one.id for one in run.unmade.waiting if one.name in INTERVENTIONS], _doomed(run)
    plans = {"forget": f"forget {_entries(ids)}", "reencode": "re-encode the keys", "frozen": "change what is frozen"}
    planned = " and ".join(plans[name] for name in _waiting(run))
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        notice(f"The run is not training. Its next worker will {planned}.")
        go = "Do it now" if run.state.step >= run.state.target else "Resume"
        # Keyed by what the bar lists, so that neither button answers for what another tab has queued since.
        resumed = st.button(go, key=f"{go}/{run.key}/{commands}", type="primary", disabled=read_only())
        cancelled = st.button("Cancel", key=f"cancel/{run.key}/{commands}", disabled=read_only())
    if resumed or cancelled:
        require_control()
        if resumed:
            with st.spinner("Starting a worker…"):
                launch.resume_run(run.folder)
        else:
            for command in commands:
                run.folder.log.settle(command)
        st.rerun()


def _undo(run: RunView, focus: Focus, index: int) -> None:
    """The checkpoint from before the change with that index is the one that counts so many changes."""
    change = run.changes[index]
    kept = (change.step, index) in {file[:2] for file in run.folder.checkpoints.files()}
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        way_back = ", after a checkpoint." if kept else ". The checkpoint from before has been thinned out."
        notice(f"Forgot {_entries(change.new)} at step {change.step:,}{way_back}")
        undone = st.button(
            "Undo in a fork",
            key=f"undo/{run.key}/{index}",
            icon=":material/undo:",
            help="Open a copy of the run from just before this forget. This run stays as it is.",
            disabled=not kept or read_only(),
        )
        st.button("Dismiss", type="tertiary", on_click=setattr, args=[focus, "dismissed", index + 1])
    if undone:
        require_control()
        with st.spinner("Copying the checkpoint…"):
            switch_to_run(forks.fork(run.folder, None, change.step, changes=index, warn=st.toast).name)


def _entries(ids: Sized) -> str:
    return how_many(len(ids), "entry", "entries")
