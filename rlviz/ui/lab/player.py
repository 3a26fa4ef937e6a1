"""The latest greedy episode as an animation. The browser plays it, and asks for a video when it wants a new one."""

import base64
from typing import Any

import numpy as np
import streamlit as st

from rlviz.envs import Spaces
from rlviz.figures.base import short
from rlviz.figures.palette import action_colour
from rlviz.ui.trees import Episode
from rlviz.ui.view import RunView
from rlviz.ui.widgets.chart import STATIC
from rlviz.ui.widgets.episode import no_episode

DRAWN_FEATURES = 10
_player = st.components.v2.component("rlviz_player", js=(STATIC / "player.js").read_text("utf-8"), isolate_styles=False)


def player(run: RunView, *, height: int) -> None:
    episode = run.episode()
    wanted = st.session_state.get("player", {}).get("wants")
    data = {
        "run": run.key,
        "height": height,
        "empty": no_episode(run),
        "latest": episode and {"token": episode.token, "score": short(episode.tree["return"])},
        "video": video(run.spaces, episode) if episode and wanted else None,
    }
    _player(key="player", data=data, on_wants_change=lambda: None)


def video(spaces: Spaces, episode: Episode) -> dict[str, Any]:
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
