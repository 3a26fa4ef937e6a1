"""The Lab page's toolbar and progress: pausing, stepping, stopping and resuming a run."""

import math
import time
from collections.abc import Callable
from functools import partial
from html import escape
from typing import Any

import streamlit as st

from rlviz.core.config.settings import MOST_STEPS
from rlviz.figures.base import how_many, short, short_or_dash
from rlviz.training import launch
from rlviz.ui.gestures.buttons import control_button, form
from rlviz.ui.lab.dialogs import open_dialog
from rlviz.ui.public import for_viewer
from rlviz.ui.server import read_only
from rlviz.ui.view import RunView
from rlviz.ui.widgets.controls import bound
from rlviz.ui.widgets.text import notice, stats

SPEED_LIMITS = (0, 3, 10, 30, 100, 300, 1_000, 3_000)
DEAF_SECONDS = 15
"""How long a worker that was told to stop may stay silent before the page offers "Force stop"."""
OUTPUT_BYTES = 6_000
GREEDY = "Greedy return"
STARTING = "Starting a worker…"


def toolbar(run: RunView) -> None:
    def opens(name: str, icon: str, **style: Any) -> None:
        _button(run, name.capitalize(), icon, partial(open_dialog, name, run), **style)

    with form("toolbar", horizontal=True, vertical_alignment="center", gap="xsmall"):
        st.html(f'<h2 class="rl-title">{escape(run.name)}</h2>', width="stretch")
        if read_only():
            return
        if run.state.live:
            _live_buttons(run)
        elif run.state.offers("checkpoints"):
            _resume_buttons(run)
        if run.state.offers("checkpoints"):
            opens("fork", "call_split")
            opens("reference", "flag", help="Add a policy of your own to beat, or remove one.")
        if not run.state.live:
            opens("rename", "edit")
            opens("delete", "delete")


def progress(run: RunView) -> None:
    """Draw the run's progress bar and main figures. The speed is the current one if it is live, or else the mean."""
    state = run.state
    moving = state.status == "running" and state.speed > 0 and not run.silence
    target = state.target if state.steerable else 0
    timing = {"Time left": _duration(max(0, target - state.step) / state.speed)} if moving and target else {}
    speed = state.speed * moving if state.live else state.seconds and (state.step - state.first_step) / state.seconds
    stats(
        {
            f"Step, of {target:,}" if target else "Steps": f"{state.step:,}",
            **(timing or {"Time trained": _duration(state.seconds) if state.seconds else "–"}),
            "Steps a second": f"{speed:,.0f}" if speed else "–",
            **_results(run),
        },
        share=min(1, (state.step - state.first_step) / max(1, target - state.first_step)) if target else None,
        remarks={GREEDY: _greedy_remark(run)},
    )


def _results(run: RunView) -> dict[str, str]:
    """The episode count, returns and success rate, formatted and by label. The recent return matches `rlviz ls`."""
    returns = {"Recent return": run.folder.log.recent_return(), GREEDY: run.curve("eval_return").last}
    returns |= {"Test return": run.state.test.score.mean} if run.state.test else {}
    shown = {label: short_or_dash(value) for label, value in returns.items()}
    if (score := run.state.score) and not math.isnan(score.quoted_error):
        shown[GREEDY] += f" ± {short(float(f'{score.quoted_error:.2g}'))}"
    if (success := run.curve("eval_success_rate").last) is not None:
        shown["Greedy success"] = f"{success:.0%}"
    return {"Episodes": f"{run.episodes:,}" if run.episodes else "–", **shown}


def _greedy_remark(run: RunView) -> str:
    """The note beside the greedy return: what its ± means, how many episodes it covers, and how many were cut short."""
    if score := run.state.score:
        count = len(score.returns)
        parts = [
            "standard error" * (not math.isnan(score.quoted_error)),
            f"one episode, the same in all {count:,} tries" if score.identical else how_many(count, "episode"),
            f"{score.cut:,} cut short" * bool(score.cut),
        ]
        return ", ".join(filter(None, parts))
    cut, evaluations = run.curve("eval_cut_share"), run.curve("eval_return")
    if len(cut) and len(evaluations) and cut.steps[-1] == evaluations.steps[-1]:
        return f"{cut.last:.0%} of episodes cut short"
    return ""


def faults(run: RunView) -> None:
    state = run.state
    if state.status == "failed" or state.error:
        notice(state.error or "The run failed.", "error")
        with st.expander("The worker's output"):
            st.code(_output(run), language=None, wrap_lines=True)
    if state.status == "interrupted":
        way_on = " Resuming goes on from the last whole checkpoint." * state.offers("checkpoints")
        notice(
            f"The process that trained it has gone.{way_on}" if not way_on else f"The worker died.{way_on}", "warning"
        )
    if silence := run.silence:
        cause = f"It was {state.activity}." if state.activity else "Its environment may be hanging."
        remedy = " Stop ends even one that hangs." * state.offers("checkpoints")
        notice(f"The worker has been silent for {_duration(silence)}. {cause}{remedy}", "warning")


def _duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:,} h {minutes} min" if hours else f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


def _button(run: RunView, label: str, icon: str, action: Callable[[], Any], **options: Any) -> None:
    control_button(label, action, run, key=f"toolbar/{label}", icon=f":material/{icon}:", **options)


def _live_buttons(run: RunView) -> None:
    _speed_limit(run)
    if run.state.status == "paused":
        _button(run, "Continue", "play_arrow", partial(run.send, {"continue": None}), type="primary", width=112)
    else:
        _button(run, "Pause", "pause", partial(run.send, {"pause": None}), width=112)
    _button(run, "Step", "skip_next", lambda: run.send({"advance": steps}), repeats=True, reads_fields=True)
    steps = st.number_input("Steps to take", 1, MOST_STEPS, 100, label_visibility="collapsed", width=70)
    if run.state.offers("checkpoints") and "stop" in run.controls and time.time() - run.state.updated > DEAF_SECONDS:
        about = "Loses the steps since the last checkpoint."
        _button(run, "Force stop", "dangerous", partial(launch.kill_worker, run.folder), help=about)
    else:
        _button(run, "Stop", "stop", partial(run.send, {"stop": None}))


def _speed_limit(run: RunView) -> None:
    def write(limit: float) -> float:
        run.send({"speed_limit": limit})
        return limit

    def draw(limit: float, **widget: Any) -> None:
        limits = sorted({*SPEED_LIMITS, limit})
        st.selectbox(
            "Speed limit",
            limits,
            limits.index(limit),
            format_func=lambda one: f"{one:,g} steps/s" if one else "Full speed",
            label_visibility="collapsed",
            width=140,
            **widget,
        )

    bound(f"speed/{run.key}", run.controls.get("speed_limit", run.state.speed_limit) or 0, write, draw)


def _resume_buttons(run: RunView) -> None:
    state, resume = run.state, partial(launch.resume_run, run.folder)
    if state.step < state.target or state.status in ("failed", "interrupted"):
        _button(run, "Resume", "play_arrow", partial(resume, state.target), doing=STARTING, type="primary")
    end = max(state.step, state.target)
    with st.popover("Train more", icon=":material/more_time:"), form("more", enter=True):
        label = f"Steps beyond {end:,}"
        more = st.number_input(label, 1, MOST_STEPS, max(1, state.target), 1_000, key=f"beyond/{run.key}/{end}")
        train = partial(resume, end + more)
        control_button("Train", train, run, version=str(end), doing=STARTING, reads_fields=True, type="primary")


def _output(run: RunView) -> str:
    path = run.folder.output_path
    if path.is_symlink() or not path.is_file():  # In someone else's run, a link could point at any of our files.
        return "There is none."
    with path.open("rb") as file:
        # More is read than shown, since a secret or a path that is cut in two would not be recognised.
        file.seek(max(0, path.stat().st_size - 2 * OUTPUT_BYTES))
        return for_viewer(file.read().decode(errors="replace"))[-OUTPUT_BYTES:]
