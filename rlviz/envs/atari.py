"""Atari games, with the preprocessing of the DQN papers."""

from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

FRAMES = 4
FRAME_SKIP = 4
NOTE = (
    f"Atari preprocessing is on: grey 84 × 84 frames stacked {FRAMES} deep, repeated actions, "
    "and up to 30 no-ops at the start. Rewards are the game's own score."
)


def register() -> None:
    """Add the games to Gymnasium's registry. Raises ModuleNotFoundError without the `atari` extra."""
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


def is_game(spec: EnvSpec) -> bool:
    return spec.entry_point == "ale_py.env:AtariEnv"


def make(spec: EnvSpec, kwargs: dict[str, Any]) -> gym.Env:
    """The emulator's own frame limit is handed to a TimeLimit, where it can be read and overridden."""
    register()
    kwargs = dict(kwargs)
    skip = kwargs.pop("frameskip", FRAME_SKIP)
    frames = kwargs.pop("max_num_frames_per_episode", spec.kwargs.get("max_num_frames_per_episode"))
    limit = kwargs.pop("max_episode_steps", frames // skip if frames else None)
    pixels = (spec.kwargs | kwargs).get("obs_type") != "ram"
    env = gym.make(
        spec, disable_env_checker=True, frameskip=1 if pixels else skip, max_num_frames_per_episode=None, **kwargs
    )
    if pixels:
        env = _Preprocessed(env, skip)
    return gym.wrappers.TimeLimit(env, limit) if limit else env


def is_preprocessed(env: gym.Env) -> bool:
    return isinstance(env.env if isinstance(env, gym.wrappers.TimeLimit) else env, _Preprocessed)


class _Preprocessed(FrameStackObservation):
    """A class of its own tells our preprocessing from a user's."""

    def __init__(self, env: gym.Env, skip: int) -> None:
        super().__init__(AtariPreprocessing(env, frame_skip=skip), FRAMES)
