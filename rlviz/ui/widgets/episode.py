"""Showing an observation, and playing a greedy episode or stepping through it."""

import base64
import io
from typing import Any

import numpy as np
import streamlit as st
from PIL import Image

from rlviz.envs import Spaces
from rlviz.figures.base import NothingToShowError, short
from rlviz.figures.palette import action_colour
from rlviz.ui.view import Episode, RunView
from rlviz.ui.widgets.chart import STATIC
from rlviz.ui.widgets.text import facts

MOST_FEATURES = 64
DRAWN_FEATURES = 10
_player = st.components.v2.component("rlviz_player", js=(STATIC / "player.js").read_text("utf-8"), isolate_styles=False)


def show_observation(spaces: Spaces, observation: np.ndarray, *, height: int = 200) -> None:
    """An encoded observation: its picture if it has one, and otherwise its named features."""
    if (pixels := spaces.picture(observation)) is None:
        facts(named_features(spaces, observation))
    else:
        show_pixels(pixels, height=height, blocky=spaces.is_image)


def show_pixels(pixels: np.ndarray, *, height: int, blocky: bool = False) -> None:
    png = io.BytesIO()
    Image.fromarray(pixels).save(png, "PNG", compress_level=1)
    _picture(png.getvalue(), "png", height, blocky=blocky)


def named_features(spaces: Spaces, observation: np.ndarray) -> dict[str, str]:
    named = dict(zip(spaces.feature_names, map(short, observation[:MOST_FEATURES].tolist()), strict=False))
    hidden = len(spaces.feature_names) - len(named)
    return named | ({"and more": f"{hidden:,} features"} if hidden else {})


def show_frame(spaces: Spaces, episode: Episode, t: int, *, height: int = 240) -> None:
    """What the agent faced at step `t`: the environment's picture, or else the observation."""
    if frame := episode.frame(t):
        _picture(frame, "jpeg", height)
    else:
        show_observation(spaces, episode.tree["observations"][t], height=height)


def no_episode(run: RunView) -> str:
    """Why there is no episode to show."""
    settings = run.state.settings
    if settings.get("record") == "episodes":
        return 'This run records no episodes, since record is "episodes".'
    if not settings.get("eval_every"):
        return "Evaluation is off. Set eval_every to see greedy episodes."
    return f"An episode is recorded at the next greedy evaluation, every {settings['eval_every']:,} steps."


def scrub_episode(run: RunView, key: str) -> tuple[Episode, int]:
    """A slider over a greedy episode's steps. The episode stays until the user asks for the newer one."""
    held, latest = f"{key}/{run.key}", run.episode()
    episode = st.session_state.get(f"{key}/episode") if st.session_state.get(f"{key}/of") == held else None
    if (episode := episode or latest) is None:
        raise NothingToShowError(no_episode(run))
    st.session_state.update({f"{key}/episode": episode, f"{key}/of": held})
    with st.container(horizontal=True, vertical_alignment="center", key=key):
        label = f"Step of the greedy episode played at step {episode.step:,} (return {short(episode.tree['return'])})"
        last = episode.steps - 1
        t = st.slider(label, 0, max(1, last), key=f"{held}/{episode.token}", disabled=not last)
        st.button(
            "Newer episode",
            icon=":material/refresh:",
            key=f"{key}/newer",
            disabled=latest is None or latest.token == episode.token,
            on_click=lambda: st.session_state.pop(f"{key}/episode", None),
        )
    return episode, min(t, last)


def _picture(encoded: bytes, kind: str, height: int, *, blocky: bool = False) -> None:
    source = f"data:image/{kind};base64,{base64.b64encode(encoded).decode()}"
    style = "rl-picture rl-pixels" if blocky else "rl-picture"
    st.html(f'<img class="{style}" style="height: {height}px" alt="What the agent sees" src="{source}">')


def player(run: RunView, *, height: int) -> None:
    """The latest episode as an animation. The browser plays it, and asks for a video when it wants a new one."""
    episode = run.episode()
    wanted = st.session_state.get("player", {}).get("wants")
    data = {
        "run": run.key,
        "height": height,
        "empty": no_episode(run),
        "latest": episode and {"token": episode.token, "score": short(episode.tree["return"])},
        "video": _video(run.spaces, episode) if episode and wanted else None,
    }
    _player(key="player", data=data, on_wants_change=lambda: None)


def _video(spaces: Spaces, episode: Episode) -> dict[str, Any]:
    tree, actions = episode.tree, episode.tree["actions"].tolist()
    score = short(tree["return"])
    cut = f" Its first {episode.steps} steps are shown." if tree["length"] > episode.steps else ""
    drawn = not len(tree["frame_ends"])
    return {
        "token": episode.token,
        "score": score,
        "caption": f"Played at step {episode.step:,}: return {score} in {tree['length']:,} steps.{cut}",
        "frames": base64.b64encode(tree["frames"]).decode(),
        "ends": tree["frame_ends"].tolist(),
        "actions": actions,
        "legend": {action: [spaces.action_names[action], action_colour(action)] for action in set(actions)},
        "names": spaces.feature_names[:DRAWN_FEATURES] if drawn else [],
        "features": np.round(tree["observations"][:, :DRAWN_FEATURES].astype(float), 4).tolist() if drawn else [],
    }
