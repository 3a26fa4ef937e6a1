"""Why this action? One step of a greedy episode: its Q for each action, and the neighbours behind each Q."""

from dataclasses import dataclass

import numpy as np
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from rlviz.analysis.entries import PRIOR_ID, neighbour_table, rows_of
from rlviz.analysis.planes import Plane, steady_extent
from rlviz.figures.base import NothingToShowError, Trace, how_many, short
from rlviz.figures.memory import q_figure
from rlviz.figures.memory_map import MemoryMap, pin
from rlviz.figures.palette import action_colour
from rlviz.tree import Tree
from rlviz.ui.memory import maps
from rlviz.ui.memory.editor import edit_observation
from rlviz.ui.memory.entry import MEANINGS, entry_card, look_up
from rlviz.ui.memory.focus import Focus, answer, focus_of
from rlviz.ui.memory.recalled import recalled_frames
from rlviz.ui.view import Episode, RunView, Snapshot
from rlviz.ui.widgets.chart import Click, chart
from rlviz.ui.widgets.episode import scrub_episode, show_frame, show_observation
from rlviz.ui.widgets.live import latest_snapshot
from rlviz.ui.widgets.table import Column, table
from rlviz.ui.widgets.text import errors_shown

LISTED = ("id", "distance", "weight", "value", "w × v")
ASKING = "Asking the agent… Until it answers, this is the step as it was played."


@dataclass(frozen=True)
class Decision:
    observation: np.ndarray
    allowed: np.ndarray
    reasons: Tree
    step: int
    """The step of the run whose memory answered."""
    played: bool = False
    """Whether these are the episode's own reasons, and no later answer."""
    unedited: np.ndarray | None = None
    """After an edit: the Q that the same memory gives the observation as it was."""

    @property
    def action(self) -> int:
        return int(np.where(self.allowed, self.reasons["q"], -np.inf).argmax())


def why(run: RunView) -> None:
    snapshot = latest_snapshot(run)
    if not snapshot.tree["rows"]:
        raise NothingToShowError("The memory is empty, so every Q is 0 and there are no neighbours to show.")
    focus, (video, t) = focus_of(run), scrub_episode(run, "why")
    with st.container(horizontal=True, vertical_alignment="center"):
        plane = maps.choose_plane(run, snapshot)
        close_up = plane.kind != "grid" and st.toggle("Zoom to the neighbours", key="close-up", persist_state="page")
        editing = st.toggle("Edit the observation", key="editing", on_change=focus.drop_edit)
    above = st.container(gap="xsmall")
    state, middle, right = st.columns([1, 1.45, 1.35])
    picture, decision = state.container(gap="xsmall"), _recorded(video, t)
    with picture if run.spaces.is_image else above, errors_shown():
        if editing:
            decision = _edited(run, focus, decision, f"{video.token}/{t}", snapshot.token, above)
        elif forgotten := _forgotten(run, decision):
            decision = _revised(run, decision, forgotten, snapshot.token, above)
    listed = decision.action if focus.action is None else focus.action
    if run.spaces.is_image:
        with above, errors_shown():
            recalled_frames(run, decision.observation, decision.reasons, listed, snapshot.token)
    else:
        with picture:
            _picture(run, video, t, decision)
    with state:
        _q_chart(run, focus, decision)
    with middle:
        _neighbour_table(run, focus, decision, listed)
    with right:
        with st.container():
            if focus.picked is not None and focus.picked in decision.reasons["ids"]:
                entry_card(run, focus, look_up(run, snapshot, focus.picked), brief=True)
        _map(run, snapshot, plane, decision, listed, close_up=close_up)


def verdict(decision: Decision, names: tuple[str, ...]) -> str:
    q, best = decision.reasons["q"], decision.action
    rivals = [action for action in np.argsort(-q, kind="stable") if action != best and decision.allowed[action]]
    if not rivals:
        return "It was the only action allowed."
    gap, rival = float(q[best] - q[rivals[0]]), names[rivals[0]]
    return f"Its Q is {short(gap)} above that of “{rival}”." if gap else f"It ties with “{rival}”, and comes first."


def _recorded(video: Episode, t: int) -> Decision:
    reasons = {name: steps[t] for name, steps in video.tree["reasons"].items()}
    return Decision(video.tree["observations"][t], video.tree["masks"][t], reasons, video.step, played=True)


def _forgotten(run: RunView, recorded: Decision) -> int:
    """How many of the neighbours behind a decision have been forgotten since."""
    forgets = [change.new for change in run.changes if change.name == "forget" and change.step >= recorded.step]
    return int(np.isin(recorded.reasons["ids"], np.concatenate(forgets)).sum()) if forgets else 0


def _revised(run: RunView, recorded: Decision, forgotten: int, version: str, news: DeltaGenerator) -> Decision:
    """The same observation, put to the memory as it is now."""

    def ask() -> Decision:
        told = run.ask("explain", observation=recorded.observation)
        return Decision(recorded.observation, recorded.allowed, told["reasons"], told["step"])

    decision = answer(
        run, "revision", (recorded.observation.tobytes(), recorded.allowed.tobytes(), forgotten), version, ask
    )
    answered = decision and f"The memory at step {decision.step:,} answers without them."
    lost = how_many(forgotten, "neighbour")
    news.caption(f"Since this step was played, the agent has forgotten {lost} of it. {answered or ASKING}")
    return decision or recorded


def _picture(run: RunView, video: Episode, t: int, decision: Decision) -> None:
    edited = decision.unedited is not None
    if edited and run.spaces.grid:
        show_observation(run.spaces, decision.observation, height=170)
    elif not edited:
        show_frame(run.spaces, video, t, height=170)


def _edited(
    run: RunView, focus: Focus, recorded: Decision, subject: str, version: str, news: DeltaGenerator
) -> Decision:
    """Both observations go to the memory as it is now, so that the edit alone sets the two answers apart."""
    observation = edit_observation(run.spaces, focus, recorded.observation, subject)

    def ask() -> Decision:
        before, after = (run.ask("explain", observation=one) for one in (recorded.observation, observation))
        return Decision(observation, recorded.allowed, after["reasons"], after["step"], unedited=before["reasons"]["q"])

    decision = answer(run, "edit", (subject, observation.tobytes()), version, ask)
    masks = " The actions that this step barred stay barred." if run.spaces.masked else ""
    answered = decision and f"The memory at step {decision.step:,} answers. Ticks mark its Q before your edit.{masks}"
    news.caption(answered or ASKING)
    return decision or recorded


def _q_chart(run: RunView, focus: Focus, decision: Decision) -> None:
    def list_action(click: Click) -> None:
        action = min(max(round(click.y), 0), run.spaces.actions - 1)
        focus.action = None if action == decision.action else action

    names = run.spaces.action_names
    chart(
        q_figure(names, decision.reasons["q"], decision.allowed, decision.unedited),
        key="q",
        title=f"Chosen: {names[decision.action]}",
        help=f"{verdict(decision, names)} Click a bar to list its neighbours first.",
        height=max(130, 50 + 24 * len(names)),
        on_click=list_action,
    )


def _neighbour_table(run: RunView, focus: Focus, decision: Decision, first: int) -> None:
    """Each action's neighbours, under a row with their sum."""
    near, q = neighbour_table(decision.reasons), decision.reasons["q"]
    near["w × v"] = near["weight"] * near["value"]
    ids: list[int] = []
    totals, rows = [], []
    for action in sorted(range(len(q)), key=lambda one: (one != first, not decision.allowed[one], -q[one])):
        own = {name: values[near["action"] == action] for name, values in near.items()}
        totals.append(len(ids))
        ids += [PRIOR_ID, *own["id"].tolist()]
        total = [run.spaces.action_names[action], "", "", "Q = Σ", short(float(own["w × v"].sum()))]
        rows.append((*total, action_colour(action), 0.0))
        for id, distance, weight, value, part in zip(*(own[name].tolist() for name in LISTED), strict=True):
            who = ("prior, −1", "–") if id == PRIOR_ID else (str(id), f"{distance:.3g}")
            rows.append((*who, f"{weight:.3g}", short(value), short(part), "", weight / own["weight"].max()))
    *cells, dots, bars = map(list, zip(*rows, strict=True))
    marks = {"id": {"dots": dots}, "weight": {"bars": bars}}
    table(
        ids,
        [Column(name, texts, MEANINGS[name], **marks.get(name, {})) for name, texts in zip(LISTED, cells, strict=True)],
        key="neighbours",
        view=f"{first}/{decision.played}/{hash(decision.observation.tobytes())}",
        height=425,
        on_pick=focus.pick,
        picked=focus.picked,
        totals=totals,
    )
    notes = ["Weight × value sums to each Q."]
    if run.state.settings["exact_recall"] and 1 in near["weight"][near["id"] >= 0]:
        notes.append("An entry for this very state answers alone.")
    if baseline := float(decision.reasons.get("baseline", 0.0)):
        notes.append("Each value is the entry's own, moved by the critic's difference between the two states.")
    if PRIOR_ID in near["id"]:
        notes.append(f"The prior, one more neighbour of value {short(baseline)}, gains weight far from experience.")
    st.caption(" ".join(notes))


def _map(run: RunView, snapshot: Snapshot, plane: Plane, decision: Decision, listed: int, *, close_up: bool) -> None:
    shown = maps.map_of(snapshot, run.spaces, plane, None)
    ids, weights = decision.reasons["ids"], decision.reasons["weights"]
    rows = rows_of(snapshot.tree["table"], ids)
    here = rows >= 0
    overlays: list[Trace] = []
    zoom = None
    origin, about = _origin(shown, decision, rows[here], weights[here])
    if gone := int((ids[~here] >= 0).sum()):
        about += f" The memory at step {snapshot.step:,} lacks {gone:,} of the neighbours."
    if origin:
        for action in sorted(range(len(rows)), key=lambda one: one == listed):
            found = here[action]
            spokes, rings = shown.lit(origin, rows[action, found], weights[action, found], action_colour(action))
            overlays += [spokes, rings] if action == listed else [rings | {"opacity": 0.45}]
        overlays.append(pin(origin, "this state"))
        zoom = steady_extent(*(np.append(side[rows[here]], at) for side, at in zip(shown.places, origin, strict=True)))
    chart(
        shown.figure(overlays, zoom if close_up else None),
        key="why-map",
        title="On the map",
        help=f"Rings are the neighbours, larger for more weight. {about}",
        height=340,
        view=f"{plane}/{close_up}",
    )


def _origin(shown: MemoryMap, decision: Decision, rows: np.ndarray, weights: np.ndarray) -> tuple[list[float], str]:
    """Where the state lies, and a sentence on that. A key from an earlier encoder has no place among today's."""
    if shown.plane.kind != "keys" or decision.step >= shown.snapshot["step"]:
        place = shown.plane.place(decision.observation, decision.reasons["key"], shown.snapshot["projection"])
        return place.tolist(), "The diamond is the state."
    if not len(rows):
        return [], ""
    centre = [float(np.average(side[rows], weights=weights)) for side in shown.places]
    return centre, f"The diamond is their centre, since the keys have moved after step {decision.step:,}."
