"""The controls that pick an episode, play a second one beside it for comparison, and download it."""

from functools import partial

import pandas as pd
import streamlit as st

from rlviz.core.tree import Tree
from rlviz.envs.vector.batch import episode_seed
from rlviz.figures.base import NothingToShowError
from rlviz.figures.episode import step_columns
from rlviz.figures.reports.gif import episode_gif
from rlviz.runs.doctor.leads import UNPAIRED
from rlviz.runs.doctor.stored import diagnosis_of
from rlviz.runs.store.folder import RunFolder
from rlviz.runs.store.runs import list_runs
from rlviz.runs.store.score import RANDOM
from rlviz.training import launch
from rlviz.training.evaluation.episodes import evaluation_seeds
from rlviz.ui.episode.viewing import Viewing, viewing_of
from rlviz.ui.gestures.buttons import button, control_button, csv_button, download_button
from rlviz.ui.server import read_only
from rlviz.ui.view import RunView
from rlviz.ui.widgets.text import errors_shown

PAST, LOST = "Checkpoint", "Lost most"
ABOUT = (
    "The latest greedy episode that was drawn, the best or the worst of the last evaluation, a checkpoint's, or the "
    "one where the agent lost most to a reference."
)
PLAYING = "Loading the agent, and playing the episode…"


def choose(run: RunView) -> Viewing:
    viewing, can_play = viewing_of(run), run.state.offers("checkpoints") and not read_only()
    bar = st.container(horizontal=True, vertical_alignment="center", gap="xsmall", key="episode-bar")
    found = ["Finding"] * run.folder.episode_paths["finding"].exists()
    pick = bar.segmented_control(
        "Episode",
        ["Latest", "Best", "Worst", *found, *[PAST] * can_play, *[LOST] * (can_play and len(run.state.references) > 1)],
        default="Latest",
        required=True,
        help=ABOUT,
        key="pick",
        bind="query-params",
        label_visibility="collapsed",
    )
    if pick != viewing.pick:
        viewing.pick = pick
        viewing.show(None)
    with st.container(), errors_shown(), bar:
        if viewing.came_from:
            button("Back", partial(viewing.show, *viewing.came_from), icon=":material/arrow_back:")
            return viewing
        if pick == PAST:
            _checkpoint(run, viewing)
        elif pick == LOST:
            _lost_most(run, viewing)
        else:
            _stored(run, viewing)
        if viewing.episode and can_play:
            _beside(run, viewing)
    return viewing


def downloads(run: RunView, viewing: Viewing) -> None:
    def shown() -> Tree:
        if viewing.episode is None:
            raise NothingToShowError("There is no episode to download yet.")
        return viewing.tree

    def steps() -> pd.DataFrame:
        return pd.DataFrame(step_columns(run.spaces, shown(), run.state.reward_terms))

    download_button("GIF", lambda: episode_gif(run.spaces, shown()), f"{run.name}.gif", "This episode, as an animation")
    csv_button(steps, f"{run.name}-episode.csv", "A row for each step of this episode")


def _stored(run: RunView, viewing: Viewing) -> None:
    stored = run.episode(viewing.pick.lower())
    if viewing.episode is None:
        viewing.show(stored)
    if stored is None and run.episode():
        raise NothingToShowError("The best and the worst episode are kept from the run's next evaluation on.")
    newer = stored is not None and stored.token != viewing.token
    button("Newer episode", partial(viewing.show, stored), icon=":material/refresh:", disabled=not newer)


def _checkpoint(run: RunView, viewing: Viewing) -> None:
    best = run.best()
    at = st.selectbox(
        "Checkpoint",
        run.checkpoints()[::-1],
        format_func=lambda step: f"at step {step:,}" + ", the best" * bool(best and step == best.step),
        key=f"checkpoint/{run.key}",
        label_visibility="collapsed",
        width=220,
    )

    def play() -> None:
        viewing.show_new(launch.play(run.folder, _first_seed(run), at) | {"at": at})

    control_button("Play", play, run, doing=PLAYING, reads_fields=True, icon=":material/play_arrow:", type="primary")


def _lost_most(run: RunView, viewing: Viewing) -> None:
    """Draw the controls that play the episode which the agent lost by most, with the reference beside it."""
    state, leads = run.state, [one for one in diagnosis_of(run.folder).verdict.leads if one.name != RANDOM]
    lost = {f"to {one.name}" + ", on the test" * one.on_test: one for one in leads if one.worst_episode is not None}
    if not lost:
        none = "The agent lost no episode of its last evaluation." if all(one.paired for one in leads) else UNPAIRED
        raise NothingToShowError(none if leads else "It has no evaluation to compare yet.")
    lead = lost[st.selectbox("Lost", list(lost), key=f"lost/{run.key}", label_visibility="collapsed", width=220)]
    scored = state.step if state.score else int(run.curve("eval_return").steps[-1])
    at = scored if scored in run.checkpoints() else None
    if at is None:
        st.caption(f"The agent of step {scored:,} lost it, but has no checkpoint. The last one plays instead.")

    def play() -> None:
        series = state.test.series if state.test and lead.on_test else "final" if state.score else "evaluation"
        *earlier, seed = evaluation_seeds(state.config.seed, series, (lead.worst_episode or 0) + 1)
        origin = {"test": lead.on_test, "earlier": earlier}
        viewing.show_new(launch.play(run.folder, seed, at, origin=origin) | {"at": None if state.score else at})
        label, source = f"reference {lead.name}", state.references[lead.name].source
        viewing.beside = label, launch.play(run.folder, seed, at, source, origin)
        st.session_state[f"offered beside/{run.key}"] = label

    control_button("Play", play, run, doing=PLAYING, reads_fields=True, icon=":material/play_arrow:", type="primary")


def _beside(run: RunView, viewing: Viewing) -> None:
    """Draw the controls that play a reference policy or another run from the same seed, beside this episode.

    Playing runs the environment's code, so it happens only when the user presses the button.
    """
    players = _players(run, on_test=bool((viewing.tree.get("origin") or {}).get("test")))
    if offered := st.session_state.pop(f"offered beside/{run.key}", None):
        st.session_state[f"beside/{run.key}"] = offered
    name = st.selectbox(
        "Beside",
        list(players),
        None,
        placeholder="A reference or a fork",
        key=f"beside/{run.key}",
        label_visibility="collapsed",
        width=210,
    )
    if viewing.beside and viewing.beside[0] != name:
        viewing.beside = None

    def play() -> None:
        if name:
            folder, policy = players[name]
            seed, origin = viewing.tree.get("seed", _first_seed(run)), viewing.tree.get("origin")
            viewing.beside = name, launch.play(folder, seed, policy=policy, origin=origin)

    waits, icon = name in players and not viewing.beside, ":material/compare_arrows:"
    control_button("Play it beside", play, run, doing=PLAYING, reads_fields=True, icon=icon, disabled=not waits)


def _players(run: RunView, *, on_test: bool) -> dict[str, tuple[RunFolder, str | None]]:
    """The policies that can play beside this run, as a run folder and a reference's source (or None) by label.

    The run's reference policies come first. Other runs on the same environment follow, starting with those that have
    the same config, such as its forks.
    """
    own, root = run.state, run.folder.path.parent
    players: dict[str, tuple[RunFolder, str | None]] = {
        "random play" if name == RANDOM else f"reference {name}": (run.folder, one.source)
        for name, one in own.references.items()
    }
    task = own.config.env, own.config.env_kwargs, own.spaces["action_space"]["shape"]
    test = own.config.test_env, own.config.test_env_kwargs
    others = {
        name: state.config != own.config
        for name, state in list_runs(root).runs.items()
        if name != run.name and state.offers("checkpoints")
        if not on_test or (state.config.test_env, state.config.test_env_kwargs) == test
        if (state.config.env, state.config.env_kwargs, state.spaces["action_space"]["shape"]) == task
    }
    return players | {name: (RunFolder(root / name), None) for name in sorted(others, key=others.__getitem__)}


def _first_seed(run: RunView) -> int:
    return episode_seed(run.state.config.seed, "evaluation", 0)
