"""Atari games, with the preprocessing of the DQN papers."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from rlviz.errors import RlvizError

FRAMES = 4
FRAME_SKIP = 4
SIDE = 84
MOST_NOOPS = 30
NOTE = (
    f"Atari preprocessing is on: grey {SIDE} × {SIDE} frames stacked {FRAMES} deep, repeated actions, "
    f"and up to {MOST_NOOPS} no-ops at the start. Rewards are the game's own score."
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
    if not isinstance(skip, int) or skip < 1:
        raise RlvizError(f"frameskip must be a whole number from 1 up, not {skip!r}.")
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


class _Preprocessed(gym.Wrapper):
    """Gymnasium's AtariPreprocessing and FrameStackObservation, byte for byte.

    It drives the emulator itself, since the game's own step() paints every skipped frame in colour.
    """

    def __init__(self, env: gym.Env, skip: int) -> None:
        from ale_py import Action

        super().__init__(env)
        game: Any = env.unwrapped
        if game.continuous or game.sound_obs:
            raise RlvizError("Atari's preprocessing takes no continuous or sound_obs. Name a function that wraps it.")
        self.observation_space = gym.spaces.Box(0, 255, (FRAMES, SIDE, SIDE), np.uint8)
        self._ale, self._skip = game.ale, skip
        self._actions = [Action.__members__[meaning] for meaning in game.get_action_meanings()]
        self._last, self._before_last = np.zeros((2, *game.ale.getScreenDims()), np.uint8)
        self._shrink = _Shrinker(*self._last.shape)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        if self._actions[0].name != "NOOP":
            raise RlvizError("This game has no no-op to start with. Pass full_action_space=true.")
        self.env.reset(seed=seed, options=options)
        for _ in range(self.np_random.integers(1, MOST_NOOPS + 1)):
            self._ale.act(self._actions[0])
            if self._ale.game_over():
                self.env.reset(seed=seed, options=options)
        self._ale.getScreenGrayscale(self._last)
        self._before_last.fill(0)
        self._stack = self._frame().repeat(FRAMES, axis=0)
        return self._stack, {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        ale, pressed, reward = self._ale, self._actions[action], 0.0
        for left in reversed(range(self._skip)):
            reward += ale.act(pressed)
            if ale.game_over():
                break
            if left < 2:
                ale.getScreenGrayscale(self._before_last if left else self._last)
        self._stack = np.concatenate((self._stack[1:], self._frame()))
        return self._stack, reward, ale.game_over(with_truncation=False), ale.game_truncated(), {}

    def _frame(self) -> np.ndarray:
        """The brighter of the last two screens, since games draw some sprites only on every other one."""
        return self._shrink(np.maximum(self._last, self._before_last, out=self._last))[None]


class _Shrinker:
    """Averages screens down to SIDE × SIDE, redoing only the bands of rows that changed since the last screen."""

    def __init__(self, height: int, width: int) -> None:
        import cv2

        self._resize = partial(cv2.resize, interpolation=cv2.INTER_AREA)
        # Five of the usual 210 rows make exactly two, whatever lies around them. Other screens are a single band.
        bands = SIDE // 2 if 2 * height == 5 * SIDE else 1
        self._seen = np.zeros((bands, height // bands, width), np.uint8)
        self._small = np.zeros((bands, SIDE // bands, SIDE), np.uint8)

    def __call__(self, screen: np.ndarray) -> np.ndarray:
        """The result is overwritten by the next call."""
        bands, rows = screen.reshape(self._seen.shape), self._small.shape[1]
        (changed,) = (bands != self._seen).any(axis=(1, 2)).nonzero()
        if len(changed):
            self._seen[:] = bands
            strip = bands[changed].reshape(-1, screen.shape[1])
            self._small[changed] = self._resize(strip, (SIDE, len(changed) * rows)).reshape(-1, rows, SIDE)
        return self._small.reshape(SIDE, SIDE)
