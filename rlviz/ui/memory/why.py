"""Why this action? One step of a greedy episode: its Q for each action, and the neighbours behind each Q."""

from dataclasses import dataclass, replace

import numpy as np
import streamlit as st

from rlviz.analysis.entries import rows_of
from rlviz.analysis.explanation import PRIOR_ID, neighbour_table
from rlviz.analysis.planes import Extent, Plane, steady_extent
from rlviz.figures.base import short
from rlviz.figures.memory import q_figure
from rlviz.figures.memory_map import MemoryMap, pin
from rlviz.figures.palette import action_colour
from rlviz.tree import Tree
from rlviz.ui.chart import Click, chart
from rlviz.ui.episode import scrub_episode, show_frame, show_observation
from rlviz.ui.live import latest_snapshot
from rlviz.ui.memory import maps
from rlviz.ui.memory.answers import answer
from rlviz.ui.memory.editor import edit_observation
from rlviz.ui.memory.entry import column, entry_card, heading, look_up
from rlviz.ui.memory.focus import Focus, focus_of
from rlviz.ui.table import table
from rlviz.ui.text import errors_shown, notice
from rlviz.ui.trees import Episode, Snapshot
from rlviz.ui.view import RunView


@dataclass(frozen=True)
class Decision:
    observation: np.ndarray
    allowed: np.ndarray
    reasons: Tree
    step: int
    """The step of the run whose memory answered."""
    unedited: np.ndarray | None = None
    """After an edit: the Q that the same memory gives the observation as it was."""

    @property
    def action(self) -> int:
        return int(np.where(self.allowed, self.reasons["q"], -np.inf).argmax())


def why(run: RunView) -> None:
    if not (snapshot := latest_snapshot(run)):
        return
    if not snapshot.tree["rows"]:
        notice("The memory is empty, so every Q is 0 and there are no neighbours to show.")
        return
    if not (scrubbed := scrub_episode(run, "why")):
        return
    focus, (film, t) = focus_of(run), scrubbed
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        plane = maps.choose_plane(run, snapshot)
        close_up = plane.kind != "grid" and st.toggle("Zoom to the neighbours", key="close-up", persist_state="page")
        editing = st.toggle("Edit the observation", key="editing", on_change=focus.edits.clear)
    decision = _filmed(film, t)
    with st.container(gap="xsmall"), errors_shown():
        if editing:
            decision = _edited(run, focus, decision, f"{film.token}/{t}", snapshot.token)
    listed = decision.action if focus.action is None else focus.action
    state, middle, right = st.columns([1, 1.35, 1.35])
    with state:
        with st.container():
            if decision.unedited is None:
                show_frame(run.spaces, film, t, height=170)
            else:
                show_observation(run.spaces, decision.observation, height=170)
        _q_chart(run, focus, decision, listed)
    with middle:
        _neighbour_table(run, focus, decision, listed)
    with right:
        _map(run, focus, snapshot, plane, decision, listed, close_up=close_up)
        if focus.entry is not None:
            entry_card(run, focus, look_up(run, snapshot, focus.entry))


def verdict(decision: Decision, names: tuple[str, ...]) -> str:
    q, best = decision.reasons["q"], decision.action
    rivals = [action for action in np.argsort(-q, kind="stable") if action != best and decision.allowed[action]]
    if not rivals:
        return "It was the only action allowed."
    gap = float(q[best] - q[rivals[0]])
    return (
        f"It leads {names[rivals[0]]} by {short(gap)}." if gap else f"It ties with {names[rivals[0]]}, and comes first."
    )


def _filmed(film: Episode, t: int) -> Decision:
    reasons = {name: steps[t] for name, steps in film.tree["reasons"].items()}
    return Decision(film.tree["observations"][t], film.tree["masks"][t], reasons, film.step)


def _edited(run: RunView, focus: Focus, filmed: Decision, subject: str, version: str) -> Decision:
    """Both observations go to the memory as it is now, so that the edit alone sets the two answers apart."""
    observation = edit_observation(run.spaces, focus, filmed.observation, subject)

    def ask() -> Decision:
        before, after = (run.ask("explain", observation=one) for one in (filmed.observation, observation))
        unmasked = replace(filmed, observation=observation, allowed=np.ones_like(filmed.allowed))
        return replace(unmasked, reasons=after["reasons"], step=after["step"], unedited=before["reasons"]["q"])

    decision = answer(run, "edit", (subject, observation.tobytes()), version, ask)
    masks = " Masks are left aside." if run.spaces.masked else ""
    answered = decision and f"The memory at step {decision.step:,} answers. Ticks mark its Q before your edit.{masks}"
    st.caption(answered or "Asking the agent… Until it answers, this is the step as it was played.")
    return decision or filmed


def _q_chart(run: RunView, focus: Focus, decision: Decision, listed: int) -> None:
    def list_action(click: Click) -> None:
        action = min(max(round(click.y), 0), run.spaces.actions - 1)
        focus.action = None if action == decision.action else action

    names = run.spaces.action_names
    chart(
        q_figure(names, decision.reasons["q"], decision.allowed, listed, decision.unedited),
        key="q",
        title=f"Chosen: {names[decision.action]}",
        help=f"{verdict(decision, names)} Click a bar for its neighbours.",
        height=max(130, 50 + 24 * len(names)),
        on_click=list_action,
    )


def _neighbour_table(run: RunView, focus: Focus, decision: Decision, action: int) -> None:
    everyone = neighbour_table(decision.reasons)
    near = {name: values[everyone["action"] == action] for name, values in everyone.items()}
    near["w × v"], prior = near["weight"] * near["value"], near["id"] == PRIOR_ID
    columns = {name: column(name, near[name]) for name in ("id", "distance", "weight", "value", "w × v")}
    columns["weight"] = columns["weight"]._replace(bars=near["weight"].tolist())
    if prior.any():
        columns["id"].cells[-1], columns["distance"].cells[-1] = "−1, prior", "–"
    heading("The neighbours behind Q", run, action)
    table(
        near["id"].tolist(),
        list(columns.values()),
        key="neighbours",
        view=f"{action}/{hash(decision.observation.tobytes())}",
        height=385,
        on_pick=focus.pick,
        picked=focus.entry,
        footer=f"Q = Σ weight × value = {short(float(near['w × v'].sum()))}",
    )
    if prior.all():
        st.caption("This action has no entries yet, so its Q is 0.")
    elif len(prior) == 1 and run.state.settings["exact_recall"]:
        st.caption("This very state is stored, so its entry answers alone (`exact_recall`).")
    elif prior.any():
        st.caption("The prior is one more neighbour, of value 0. It gains weight far from all experience.")


def _map(
    run: RunView, focus: Focus, snapshot: Snapshot, plane: Plane, decision: Decision, listed: int, *, close_up: bool
) -> None:
    shown, ids, weights = maps.map_of(snapshot, run.spaces, plane, None), *map(decision.reasons.get, ("ids", "weights"))
    rows = rows_of(snapshot.tree["table"], ids)
    here, gone = rows >= 0, int(((rows < 0) & (ids >= 0)).sum())
    about = "Rings are the neighbours, larger for more weight. The diamond is the state"
    # A key from an earlier encoder has no place among today's keys.
    if plane.kind == "keys" and decision.step < snapshot.step and here.any():
        origin = [np.average(side[rows[here]], weights=weights[here]) for side in shown.places]
        about += f", drawn amid its neighbours since the keys have moved after step {decision.step:,}"
    else:
        origin = plane.place(decision.observation, decision.reasons["key"], snapshot.tree["projection"]).tolist()
    overlays = []
    for action in sorted(range(len(rows)), key=lambda one: one == listed):
        spokes, rings = shown.lit(
            origin, rows[action, here[action]], weights[action, here[action]], action_colour(action)
        )
        overlays += [spokes, rings] if action == listed else [rings | {"opacity": 0.45}]

    def click(where: Click) -> None:
        on_screen = maps.map_of(run.snapshot(where.token) or snapshot, run.spaces, plane, None)
        focus.pick(maps.clicked_entry(on_screen, where, focus.entry, ids[ids >= 0].tolist()))

    chart(
        shown.figure([*overlays, pin(origin, "this state")], _around(shown, rows[here], origin) if close_up else None),
        key="why-map",
        title="On the map",
        help=about + (f". Not in the memory at step {snapshot.step:,}: {gone:,} of them." if gone else "."),
        height=340,
        view=f"{plane}/{close_up}",
        token=snapshot.token,
        on_click=click,
    )


def _around(shown: MemoryMap, rows: np.ndarray, origin: list[float]) -> Extent:
    return steady_extent(*(np.append(side[rows], centre) for side, centre in zip(shown.places, origin, strict=True)))
