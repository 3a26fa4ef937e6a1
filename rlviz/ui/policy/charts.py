"""The Policy page's views of learning: the last batch, and a greedy episode step by step."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import streamlit as st

from rlviz.figures import policy as figures
from rlviz.figures.base import short
from rlviz.figures.plots import action_bars
from rlviz.tree import Tree
from rlviz.ui.view import Episode, RunView
from rlviz.ui.widgets.chart import chart, signal_row
from rlviz.ui.widgets.episode import scrub_episode, show_frame
from rlviz.ui.widgets.live import latest_snapshot, live
from rlviz.ui.widgets.text import errors_shown, facts


@live
def learning(run: RunView) -> None:
    with errors_shown():
        _last_batch(run, latest_snapshot(run).tree)
    names = ["entropy", "kl", "policy_loss"]
    if run.state.settings["baseline"] == "value" or len(run.curve("value")):
        names += ["explained_variance", "value", "value_loss"]
    for first in range(0, len(names), 3):
        signal_row(run, *names[first : first + 3])


def _last_batch(run: RunView, snapshot: Tree) -> None:
    batch = snapshot["batch"]
    probabilities, advantages = figures.batch_figures(run.spaces.action_names, batch, run.state.settings["baseline"])
    waiting = "Waiting for the first update."
    left, right = st.columns(2)
    with left:
        about = "The policy at each step that the last update learned from. Grey lines part the episodes."
        chart(probabilities, key="batch-probabilities", title="Action probabilities", help=about, empty=waiting)
    with right:
        about = "Each step, in the colour of the action taken. Above zero, the update pushed towards it."
        empty = "Imitation follows a teacher, so it has no advantages." if batch else waiting
        chart(advantages, key="batch-advantages", title="Advantages", help=about, empty=empty)


@live
def episode(run: RunView) -> None:
    video, t = scrub_episode(run, "policy")
    values, returns = video.tree["reasons"].get("value"), figures.video_returns(video.tree, run.state.settings["gamma"])
    advantages = returns if values is None else returns - values
    now, whole = st.columns([1, 2])
    with now:
        columns = {"Reward": video.tree["rewards"], "Discounted return": returns, "Value": values}
        _one_step(run, video, t, columns | {"Advantage": advantages})
        about = "What followed each step" + ("." if values is None else ", beside what the value head expected.")
        expected = figures.values_figure(returns, values, [t])
        chart(expected, key="episode-values", title="Return and value", help=about, height=170, view=video.token)
    with whole:
        _every_step(run, video, t, advantages, "return" if values is None else "return − value")


def _one_step(run: RunView, video: Episode, t: int, columns: Mapping[str, np.ndarray | None]) -> None:
    names = run.spaces.action_names
    show_frame(run.spaces, video, t, height=190)
    numbers = {label: short(float(column[t])) for label, column in columns.items() if column is not None}
    facts({"Action": names[video.tree["actions"][t]]} | numbers)
    bars = action_bars(names, video.tree["reasons"]["probabilities"][t], "probability")
    bars["layout"]["yaxis"]["range"] = [0, 1]
    about = "A greedy episode takes the tallest bar."
    chart(bars, key="step-probabilities", title=f"The policy at step {t}", help=about, height=160)


def _every_step(run: RunView, video: Episode, t: int, advantages: np.ndarray, unit: str) -> None:
    names, reasons = run.spaces.action_names, video.tree["reasons"]
    along = partial(chart, view=video.token)
    bands = figures.probabilities_figure(names, reasons["probabilities"], figures.IN_EPISODE, [t])
    about = "The taller an action's band, the surer the policy is of it. The grey line is the slider's step."
    along(bands, key="episode-probabilities", title="Action probabilities", help=about, height=150)
    bars = figures.advantages_figure(names, video.tree["actions"], advantages, figures.IN_EPISODE, unit, [t])
    about = "Each step, in the colour of the action taken. Above zero, it counts in that action's favour."
    along(bars, key="episode-advantages", title="Advantage", help=about, height=130)
    hidden = figures.hidden_figure(reasons["hidden"], [t])
    along(hidden, key="episode-hidden", title="Hidden state", help=_about_hidden(run), height=280)


def _about_hidden(run: RunView) -> str:
    if run.state.settings["recurrent"] == "none":
        return "The first units of the last hidden layer. With no recurrent layer, each step's column stands alone."
    return "The recurrent layer's output. A row that keeps its colour from left to right is holding on to something."
