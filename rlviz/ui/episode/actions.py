"""The Episode page's views of a whole episode: its actions, a table of its steps, and a policy's hidden state."""

from functools import partial

import numpy as np
import streamlit as st

from rlviz.figures import episode as figures
from rlviz.figures import policy
from rlviz.figures.base import NothingToShowError
from rlviz.ui.episode.viewing import Viewing
from rlviz.ui.view import RunView
from rlviz.ui.widgets.chart import chart, show_card
from rlviz.ui.widgets.inquiry import ASKING, answer, now_and_then
from rlviz.ui.widgets.table import PAGE_ROWS, Column, column, table
from rlviz.ui.widgets.text import errors_shown

MOST_COLUMNS = 40


def actions(run: RunView, viewing: Viewing) -> None:
    shares, plane = st.columns(2)
    with shares:
        show_card(
            figures.shares(run, viewing.tree, viewing.compared, viewing.actions),
            height=380,
            view=str(viewing.actions.dimension),
        )
    with plane, errors_shown():
        _action_map(run, viewing)


def _action_map(run: RunView, viewing: Viewing) -> None:
    if len(names := run.spaces.feature_names) < 2:
        raise NothingToShowError("A map of the greedy action needs two features or more.")
    if not run.state.steerable:
        raise NothingToShowError("A map of the greedy action needs the agent, which can be asked only while it trains.")
    with st.container(horizontal=True):
        axes = [
            st.selectbox(axis, names, first, key=f"{axis}/{run.key}") for first, axis in enumerate(("Across", "Up"))
        ]
    if axes[0] == axes[1]:
        raise NothingToShowError("Pick two different features.")
    features, tree, t = [names.index(name) for name in axes], viewing.tree, viewing.t
    given = {"observation": tree["observations"][t], "met": tree["observations"], "features": features}
    ask = partial(run.ask, "action_map", **given, **viewing.context)
    told = answer(run, "map", (viewing.token, t, *features), now_and_then(run), ask)
    about = f"For the agent at step {told['step']:,}. " if told else ""
    chart(
        figures.action_map_figure(viewing.actions, told, features, tree["observations"], t),
        key="action-map",
        title="The greedy action",
        help=f"{about}Any other feature stays as at this step. The line is the episode, and the diamond this step.",
        height=300,
        view=str(features),
        empty=ASKING,
    )


def steps(run: RunView, viewing: Viewing) -> None:
    first = max(0, viewing.t - 2 * PAGE_ROWS)
    shown = slice(first, first + 4 * PAGE_ROWS)
    columns = [*figures.step_columns(run.spaces, viewing.tree, run.state.reward_terms).items()][:MOST_COLUMNS]
    cells = [
        Column(name, list(values[shown]))
        if values.dtype == object
        else column("", values[shown], "")._replace(name=name)
        for name, values in columns
    ]
    ids = np.arange(len(viewing.tree["actions"]))[shown].tolist()
    table(ids, cells, key="steps", view=f"{viewing.token}/{first}", height=420, on_pick=viewing.go_to, picked=viewing.t)
    st.caption("Click a row to go to that step. The table shows the steps near the current one, and the CSV has all.")


def inside(run: RunView, viewing: Viewing) -> None:
    tree, rules, along = viewing.tree, [viewing.t], partial(show_card, view=viewing.token)
    values, returns = tree["reasons"].get("value"), policy.video_returns(tree, run.state.settings["gamma"])
    advantages, unit = (returns, "return") if values is None else (returns - values, "return − value")
    left, right = st.columns(2)
    with left:
        about = "" if values is None else "Beside it is the return that the value head expected."
        along(policy.episode_values(run, tree, rules), about, key="episode-values", height=150)
        bars = policy.advantages_figure(viewing.actions, tree["actions"], advantages, policy.IN_EPISODE, unit, rules)
        about = "A bar for each step. Above zero, it counts in favour of the action that was taken."
        chart(bars, key="episode-advantages", title="Advantage", help=about, height=130, view=viewing.token)
    with right:
        about = (
            "The recurrent layer's output. A row that keeps its colour from left to right is holding on to something."
        )
        if run.state.settings["recurrent"] == "none":
            about = (
                "The first units of the last hidden layer. With no recurrent layer, each step's column stands alone."
            )
        along(policy.episode_hidden(run, tree, rules), about, key="episode-hidden", height=385)
