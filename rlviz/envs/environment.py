"""One Gymnasium environment behind encoded observations, numbered actions and masks."""

import math
import reprlib
import sys
import warnings
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np

from rlviz.envs.actions import choices_of
from rlviz.envs.describe import describe
from rlviz.envs.loading import OLD_API, load
from rlviz.envs.spaces import Spaces
from rlviz.errors import RlvizError

ENDLESS_CUT = 10_000


class Environment:
    """Whatever goes wrong in the environment's code comes out as an RlvizError that names the cause."""

    spaces: Spaces

    def __init__(
        self,
        name: str,
        kwargs: dict[str, Any],
        *,
        action_bins: int = 5,
        max_episode_steps: int | None = None,
        render: bool = False,
    ) -> None:
        if max_episode_steps is not None and max_episode_steps < 1:
            raise RlvizError(f"max_episode_steps must be at least 1, not {max_episode_steps}.")
        with warnings.catch_warnings(action="ignore"):
            self._env = load(name, kwargs, render=render)
            try:
                self._adapt(action_bins, max_episode_steps)
            except Exception as error:
                self.close()
                if isinstance(error, RlvizError):
                    raise
                raise RlvizError(f"Could not adapt {name}: {type(error).__name__}: {error}") from error
        modes = self._env.metadata.get("render_modes") or ["rgb_array"]
        self._renders = render and "rgb_array" in modes and self._env.render_mode in (None, "rgb_array")

    def reset(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        observation, info = self._raw_reset(seed)
        self._steps = 0
        return self.spaces.encode(observation), self._mask(info, False)

    def step(self, index: int) -> tuple[np.ndarray, np.ndarray, float, bool, bool]:
        """Observation, mask, reward, terminated, truncated. An episode that terminates is not truncated."""
        action = self._plain_actions.get(index)
        if action is None:
            action = self.spaces.decode_action(index)
        observation, reward, terminated, truncated, info = self._raw_step(action)
        self._steps += 1
        truncated = (truncated or self._steps >= self._cut) and not terminated
        mask = self._mask(info, terminated or truncated) if info or self._mask_method else self._all_allowed.copy()
        return self.spaces.encode(observation), mask, reward, terminated, truncated

    def render(self) -> np.ndarray | None:
        """RGB pixels, or None if the environment cannot draw itself."""
        if self._renders:
            with suppress(Exception), warnings.catch_warnings(action="ignore"):
                return _rgb(self._env.render())
        return None

    def close(self) -> None:
        with suppress(Exception):  # A broken renderer must not fail a run that has done its work.
            self._env.close()

    def _adapt(self, action_bins: int, max_episode_steps: int | None) -> None:
        """Takes one step to see what the spaces do not say: the API, the masks and the scale of pixels."""
        env = self._env
        self._steps = 0
        method = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
        self._mask_method = method if callable(method) else None
        time_limit = _settle_time_limit(env, max_episode_steps)
        self._cut = time_limit or ENDLESS_CUT
        choices = choices_of(env.action_space, action_bins)

        first, info = self._raw_reset(0)
        first, mask = deepcopy(first), self._raw_mask(info)
        action = 0 if mask is None else int(choices.allowed(mask).argmax())
        second, *_, later_info = self._raw_step(choices.decode(action))

        spaces = describe(env, choices, [first, second])
        spaces.encode(first)
        spaces.encode(second)
        spaces.encode_mask(mask)
        notes = spaces.notes
        if time_limit is None and not type(env.unwrapped).__module__.startswith("rlviz."):
            notes += (
                f"No time limit is declared, so episodes last at most {ENDLESS_CUT:,} steps (max_episode_steps).",
            )
        masked = mask is not None or later_info.get("action_mask") is not None
        self.spaces = replace(spaces, masked=masked, time_limit=time_limit, notes=notes)
        self._all_allowed = spaces.encode_mask(None)
        # An array is made anew for each step, since the environment may keep or change it.
        self._plain_actions = dict(enumerate(choices.values[0])) if choices.shape is None else {}

    def _raw_reset(self, seed: int) -> tuple[Any, Mapping[str, Any]]:
        try:
            result: Any = self._env.reset(seed=int(seed))
        except Exception as error:
            if isinstance(error, TypeError) and any(f"argument '{k}'" in str(error) for k in ("seed", "options")):
                raise RlvizError(f"The environment's {error}. {OLD_API}") from error
            raise _failure("reset", error) from error
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise RlvizError(f"reset() returned {reprlib.repr(result)}, not (observation, info). {OLD_API}")
        return result

    def _raw_step(self, action: Any) -> tuple[Any, float, bool, bool, Mapping[str, Any]]:
        try:
            result: Any = self._env.step(action)
        except Exception as error:
            if "(expected 5, got 4)" in str(error):  # A wrapper met the old API before we could.
                raise RlvizError(f"step() returned 4 values, not 5. {OLD_API}") from error
            raise _failure("step", error) from error
        try:
            observation, reward, terminated, truncated, info = result
            terminated, truncated = bool(terminated), bool(truncated)
        except (TypeError, ValueError, RuntimeError) as error:
            raise RlvizError(f"step() returned {reprlib.repr(result)}. {OLD_API}") from error
        if type(reward) is not float or not math.isfinite(reward):
            reward = _scalar(reward)
        if type(info) is not dict and not isinstance(info, Mapping):  # The second test alone is slow.
            info = {}
        return observation, reward, terminated, truncated, info

    def _raw_mask(self, info: Mapping[str, Any]) -> Any:
        mask = info.get("action_mask")
        if mask is not None or self._mask_method is None:
            return mask
        try:
            return self._mask_method()
        except Exception as error:
            raise _failure("action_masks", error) from error

    def _mask(self, info: Mapping[str, Any], final: bool) -> np.ndarray:
        mask = self._raw_mask(info)
        # Nobody acts on a final state, but a target still takes a maximum over its actions.
        if mask is None or (final and not self.spaces.choices.allowed(mask).any()):
            return self._all_allowed.copy()
        return self.spaces.encode_mask(mask)


def _settle_time_limit(env: gym.Env, override: int | None) -> int | None:
    """The limit in force. An override lifts every TimeLimit, also one inside a user's factory."""
    limits = []
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            limits.append(int(env._max_episode_steps))
            if override is not None:
                env._max_episode_steps = sys.maxsize
        env = env.env
    return override or min(limits, default=None)


def _scalar(reward: Any) -> float:
    """A reward as a float, from a number or from an array or tensor of one element."""
    if not isinstance(reward, float | int):
        reward = np.asarray(reward.tolist() if hasattr(reward, "tolist") else reward, object)
        if reward.size != 1:
            raise RlvizError(
                f"The reward is a vector of shape {reward.shape}, but must be one number. "
                "Combine its parts with gymnasium.wrappers.TransformReward."
            )
        reward = reward.item()
        if not isinstance(reward, Real):
            raise RlvizError(f"The reward must be a number, but it is {reprlib.repr(reward)}.")
    if not math.isfinite(reward):
        raise RlvizError(f"The reward is NaN or infinite: {reward}.")
    return float(reward)


def _rgb(frame: Any) -> np.ndarray | None:
    pixels = np.asarray(frame)
    if pixels.ndim == 2:
        pixels = np.stack([pixels] * 3, axis=-1)
    if pixels.ndim != 3 or pixels.shape[2] not in (3, 4) or not pixels.size:
        return None
    if pixels.dtype.kind in "fb" and pixels.max() <= 1:
        pixels = pixels * 255
    return pixels[..., :3].clip(0, 255).astype(np.uint8, order="C")


def _failure(method: str, error: Exception) -> RlvizError:
    return RlvizError(f"The environment's {method}() raised {type(error).__name__}: {error}")
