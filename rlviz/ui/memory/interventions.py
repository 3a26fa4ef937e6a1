"""Forgetting entries, freezing the encoder and re-encoding the keys. The worker logs each as a change."""

from collections.abc import Callable, Sized
from typing import Any

import numpy as np
import streamlit as st

from rlviz.figures.base import how_many
from rlviz.store import forks
from rlviz.store.log import Change
from rlviz.training import launch
from rlviz.ui.controls import live_setting
from rlviz.ui.live import live
from rlviz.ui.memory.focus import Focus, focus_of
from rlviz.ui.server import read_only, require_control
from rlviz.ui.sidebar import show_run
from rlviz.ui.text import errors_shown, notice
from rlviz.ui.view import RunView

ENCODER = "encoder"
INTERVENTIONS = ("forget", "reencode", "frozen")


@live
def encoder_controls(run: RunView) -> None:
    def toggle(frozen: list[str], **widget: Any) -> None:
        about = "A frozen encoder stops learning. Values go on changing, and so do the observation statistics."
        st.toggle("Freeze the encoder", ENCODER in frozen, help=about, **widget)

    others = [name for name in run.waiting.get("frozen", run.state.settings["frozen"]) if name != ENCODER]
    about = "Give every entry that kept its observation the key that the encoder gives it today."
    with st.container(horizontal=True, vertical_alignment="center", horizontal_alignment="right"):
        live_setting(run, "frozen", toggle, key="freeze", read=lambda on: [*others, ENCODER] if on else others)
        pressed = st.button(
            "Re-encode the keys",
            icon=":material/autorenew:",
            help=about,
            disabled=read_only(),
            on_click=run.send,
            args=[{"reencode": None}],
        )
    if pressed and run.state.live:
        st.toast("The worker is re-encoding the keys. Health gets a marker at this step.")
    # While the run rests so does the rest of the page, which must be woken to say what now waits for a worker.
    waiting, before = (run.name, _waiting(run)), st.session_state.get("waiting interventions")
    st.session_state["waiting interventions"] = waiting
    if before not in (None, waiting) and not run.state.live:
        st.rerun()


def forget_button(
    run: RunView, ids: np.ndarray, *, key: str, what: str = "", then: Callable[[], None] = lambda: None
) -> None:
    def forget() -> None:
        run.send({"forget": ids.tolist()})
        focus_of(run).forgot = True
        then()

    label = f"Forget {what or _entries(ids)}"
    st.button(label, key=key, icon=":material/delete_sweep:", disabled=read_only(), on_click=forget)


def news(run: RunView) -> None:
    """What is waiting for a worker, or else the way back from what this tab last forgot."""
    focus = focus_of(run)
    forgotten = next((change for change in reversed(run.changes) if change.name == "forget"), None)
    with errors_shown():
        if not run.state.live and _waiting(run):
            _queued(run, focus)
        elif focus.forgot and "forget" in run.waiting:
            notice(f"Taking a checkpoint, then forgetting {_entries(run.waiting['forget'])}…")
        elif focus.forgot and forgotten:
            _undo(run, focus, forgotten)


def _waiting(run: RunView) -> list[str]:
    """A freeze that has been switched off again changes nothing."""
    unchanged = run.waiting.get("frozen") == run.state.settings["frozen"]
    return [name for name in INTERVENTIONS if name in run.waiting and not (name == "frozen" and unchanged)]


def _queued(run: RunView, focus: Focus) -> None:
    commands = [one for one in run.folder.log.commands() if one.name in INTERVENTIONS and one.at is None]
    ids = {id for one in commands if one.name == "forget" for id in one.value}
    plans = {"forget": f"forget {_entries(ids)}", "reencode": "re-encode the keys", "frozen": "change what is frozen"}
    planned = " and ".join(plans[name] for name in _waiting(run))
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        notice(f"The run is not training. Its next worker will {planned}.")
        finished = run.state.step >= run.state.target
        resumed = st.button("Do it now" if finished else "Resume", type="primary", disabled=read_only())
        cancelled = st.button("Cancel", disabled=read_only())
    if resumed or cancelled:
        require_control()
        if resumed:
            with st.spinner("Starting a worker…"):
                launch.resume_run(run.folder)
        else:
            focus.forgot = False
            for command in commands:
                run.folder.log.settle(command.id)
        st.rerun()


def _undo(run: RunView, focus: Focus, change: Change) -> None:
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        notice(f"Forgot {_entries(change.new)} at step {change.step:,}, after a checkpoint.")
        undone = st.button(
            "Undo in a fork",
            icon=":material/undo:",
            help="Open a copy of the run from before the changes at that step. This run stays as it is.",
            disabled=change.step not in run.checkpoints(),
        )
        st.button("Dismiss", type="tertiary", on_click=setattr, args=[focus, "forgot", False])
    if undone:
        require_control()
        with st.spinner("Copying the checkpoint…"):
            show_run(forks.fork(run.folder, None, change.step).name)
        focus.forgot = False
        st.rerun()


def _entries(ids: Sized) -> str:
    return how_many(len(ids), "entry", "entries")
