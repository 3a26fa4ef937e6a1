"""The Episode page's timeline: charts of the whole episode, a step slider, and the details of the chosen step."""

from functools import partial
from typing import Any

import streamlit as st

from rlviz.core.tree import Tree
from rlviz.figures import recorded_episode as reading
from rlviz.figures.base import short
from rlviz.figures.episode import about_episode, step_facts
from rlviz.figures.episode import timeline as timeline_chart
from rlviz.training import launch
from rlviz.ui.episode.viewing import Viewing
from rlviz.ui.gestures.buttons import button, control_button
from rlviz.ui.server import read_only
from rlviz.ui.view import RunView, Snapshot
from rlviz.ui.widgets.chart import show_card
from rlviz.ui.widgets.controls import bound
from rlviz.ui.widgets.episode import show_frame
from rlviz.ui.widgets.text import errors_shown, notice, plain_table, small_print

FIRST_FEATURES, MOST_FEATURES = 3, 12
SURPRISE = "The step with the largest TD error: where what happened differed most from what the agent expected."


def timeline(run: RunView, viewing: Viewing) -> None:
    played = viewing.actions.played
    parted = reading.first_difference(played(viewing.tree), played(viewing.compared[1])) if viewing.compared else None
    if finding := viewing.tree.get("finding"):
        notice(finding["message"], "warning")
    _transport(run, viewing, parted)
    now, whole = st.columns([1, 2])
    with now, st.container(key="this-step", gap="xsmall"):
        _step(run, viewing)
    with whole:
        card = timeline_chart(
            run,
            viewing.tree,
            _chosen_features(run),
            viewing.actions,
            t=viewing.t,
            beside=viewing.compared,
            parted=parted,
        )
        shaded = "The shaded steps show the finding. " * bool(finding)
        about = f"Click to go to a step. {shaded}{_about_beside(viewing, parted)}"
        show_card(
            card,
            about,
            view=f"{viewing.token}/{viewing.actions.dimension}",
            on_click=lambda click: viewing.go_to(round(click.x)),
        )


def _transport(run: RunView, viewing: Viewing, parted: int | None) -> None:
    tree, last = viewing.tree, len(viewing.tree["actions"]) - 1

    def moved(t: int) -> int:
        viewing.go_to(t)
        return viewing.t

    def draw(t: int, **widget: Any) -> None:
        about = about_episode(tree, "training" if viewing.came_from else "greedy")
        widget["disabled"] = not last  # It changes nothing in the run, so a read-only viewer may move it too.
        st.slider(about, 0, max(1, last), t, **widget)

    with st.container(horizontal=True, vertical_alignment="center", key="transport"):
        with st.container(key="slider-step"):
            bound(f"step/{run.key}/{viewing.token}", viewing.t, moved, draw)
        if (surprising := reading.most_surprising(run.spaces, tree, run.state.settings.get("gamma", 1.0))) is not None:
            button("Most surprising", partial(viewing.go_to, surprising), icon=":material/bolt:", help=SURPRISE)
        if parted is not None:
            button("First difference", partial(viewing.go_to, parted), icon=":material/call_split:")


def _step(run: RunView, viewing: Viewing) -> None:
    players, t = [("agent", viewing.tree), *filter(None, [viewing.compared])], viewing.t
    for column, (name, tree) in zip(st.columns(len(players), gap="xsmall"), players, strict=True):
        with column:
            if show_frame(run.spaces, tree, t, height=190 if len(players) == 1 else 140) and len(players) > 1:
                st.html(small_print(name + ", ended" * (t >= tree["length"])))
    with st.container(), errors_shown():
        _offer_frames(run, viewing)
    gamma, terms = run.state.settings.get("gamma", 1.0), run.state.reward_terms
    columns = [step_facts(run.spaces, tree, t, terms, gamma) for _, tree in players]
    rows = ([label, *(column.get(label, "–") for column in columns)] for label in columns[0])
    st.html(plain_table([f"step {t:,}", *(name for name, _ in players)], rows))


def _offer_frames(run: RunView, viewing: Viewing) -> None:
    """Offer a button that renders the episode's frames, if the current step has none.

    Training renders only the first steps of its latest episode.
    """

    def draw() -> None:
        viewing.episode = Snapshot(viewing.token, launch.draw(run.folder, viewing.tree))

    tree, latest = viewing.tree, run.episode()
    drawable = latest and len(latest.tree["frame_ends"]) and "seed" in tree and run.state.offers("checkpoints")
    if drawable and not read_only() and viewing.t >= len(tree["frame_ends"]):
        about = "Repeat its actions in a new copy of the environment, and draw them."
        control_button("Draw the frames", draw, run, doing="Drawing…", icon=":material/movie:", help=about)


def _chosen_features(run: RunView) -> list[int]:
    if not (names := run.spaces.feature_names):
        return []
    chosen = st.multiselect(
        "Features to chart",
        names,
        names[:FIRST_FEATURES],
        max_selections=MOST_FEATURES,
        placeholder="Features to chart",
        key=f"charted/{run.key}",
        label_visibility="collapsed",
    )
    return [names.index(name) for name in chosen]


def _about_beside(viewing: Viewing, parted: int | None) -> str:
    if not viewing.compared:
        return ""
    name, other = viewing.compared
    course = "They take the same actions." if parted is None else f"They first act differently at step {parted:,}."
    if not reading.start_alike(viewing.tree, other):
        course = "The same seed did not give them the same start, so they cannot be compared step by step."
    return f"Dotted lines are those of {name}, which returns {_result(other)}. {course}"


def _result(episode: Tree) -> str:
    return f"{short(episode['return'])} in {episode['length']:,} steps"
