"""The user's environments: which task they are, and the one for evaluation behind the face that a recording needs."""

import inspect
import math
import random
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

from rlviz.config.run import as_json
from rlviz.envs import Spaces
from rlviz.envs.actions import Choices, choices_of
from rlviz.envs.describe import describe, dimension_names
from rlviz.envs.environment import ENDLESS_CUT
from rlviz.envs.generators import globals_kept
from rlviz.envs.info import Reported, tally
from rlviz.envs.loading import load
from rlviz.envs.rendering import as_rgb
from rlviz.envs.source import is_installed, source_digest
from rlviz.errors import RlvizError
from rlviz.sb3.signals import own_numbers


def identify(training: Any, evaluation: "EvalEnv | None") -> tuple[str, dict[str, Any], dict[str, Any]]:
    """The name and the arguments that one of our runs on it would have, and the facts that go with those."""
    env = _first(training) or (_first(evaluation.given) if evaluation else None)
    if env is None:
        with suppress(Exception):  # Text is all that is sure to come back from another process.
            return re.findall(r"<([^<>]+?)(?: instance)?>", training.env_method("__str__", indices=0)[0])[-1], {}, {}
        return type(training.unwrapped).__name__, {}, {}
    kind, spec = type(env.unwrapped), env.unwrapped.spec
    if spec and spec.id in gym.registry:
        usual = gym.registry[spec.id].kwargs
        own = {
            key: one for key, one in spec.kwargs.items() if key != "render_mode" and repr(one) != repr(usual.get(key))
        }
        with suppress(RlvizError):
            return spec.id, as_json(own), {}
        return spec.id, {}, {}
    with suppress(TypeError, OSError):
        if (file := inspect.getfile(kind)).endswith(".py") and not is_installed(file):
            name = f"{file}:{kind.__name__}"
            return name, _arguments(env.unwrapped), {"env_digests": list(filter(None, [source_digest(name)]))}
    return kind.__name__, _arguments(env.unwrapped), {}


def _arguments(env: gym.Env) -> dict[str, Any]:
    """The constructor's arguments that it keeps under their own names, where those are not the defaults."""
    found: dict[str, Any] = {}
    for name, parameter in inspect.signature(type(env)).parameters.items():
        kept = [vars(env)[one] for one in (name, f"_{name}") if one in vars(env)]
        if kept and name not in ("render_mode", "seed") and isinstance(kept[0], str | int | float | tuple):
            with suppress(RlvizError):
                found |= {name: as_json(kept[0])} if kept[0] != parameter.default else {}
    return found


class EvalEnv:
    """It is drawn only if it was made with render_mode="rgb_array". Of a VecEnv, the first environment counts."""

    spaces: Spaces
    numbers: dict[str, float]
    reported: Reported
    _restarted = False
    """A VecEnv begins the next episode at once, so it cannot draw the end of this one."""

    def __init__(self, given: Any) -> None:
        if isinstance(given, str):
            with globals_kept():
                given = load(given, {}, render=False)
        if not isinstance(given, gym.Env | VecEnv):
            raise RlvizError(f"eval_env must be an id, a gymnasium.Env or a VecEnv, not a {type(given).__name__}.")
        self.given = given
        # With its own statistics set aside, its observations are the environment's, and get those of training.
        self._env: Any = given.venv if isinstance(given, VecNormalize) else given
        self._buried = unwrap_vec_normalize(self._env) if isinstance(self._env, VecEnv) else None
        self.action_space = deepcopy(given.action_space)
        """A copy, since drawing from a space that is shared with training would change training."""
        self.discrete = isinstance(self.action_space, gym.spaces.Discrete)

    def check_against(self, model: Any) -> None:
        training, own = getattr(model.env.unwrapped, "envs", []), _first(self.given)
        shared = own is not None and any(one.unwrapped is own.unwrapped for one in training)
        if shared or (isinstance(self._env, VecEnv) and self._env.unwrapped is model.env.unwrapped):
            raise RlvizError("eval_env is the environment that trains, so evaluating would disturb it. Make another.")
        shapes = [sorted(space.shape or ()) for space in (self.given.observation_space, model.observation_space)]
        if self.action_space != model.action_space or shapes[0] != shapes[1]:
            raise RlvizError(
                f"eval_env has {self.given.observation_space} and {self.action_space}, but the model takes "
                f"{model.observation_space} and gives {model.action_space}. Wrap both environments alike."
            )

    def describe(self) -> Spaces:
        """An action that is no single choice stays as it is, and `action_names` then name its dimensions."""
        inner, face = _first(self.given), gym.Env[Any, Any]()
        face = gym.Wrapper(inner) if inner else face
        face.observation_space = self._env.observation_space
        face.action_space = self.action_space if self.discrete else gym.spaces.Discrete(1)
        spaces = describe(face, choices_of(face.action_space, 2), [self.reset(0)[0]])
        limit = inner and inner.spec and inner.spec.max_episode_steps
        spaces = replace(spaces, time_limit=limit or None, notes=())
        if not self.discrete:
            names = dimension_names(face, math.prod(self.action_space.shape or ()))
            spaces = replace(spaces, action_names=names, choices=Choices(()), vector_actions=True)
        self.spaces = spaces
        return spaces

    def normalizer(self, model: Any) -> VecNormalize | None:
        """What observations must still go through. A normalizer deeper inside takes training's statistics instead."""
        training = model.get_vec_normalize_env()
        if training and self._buried:
            self._buried.training = self._buried.norm_reward = False
            if training.norm_obs:
                self._buried.obs_rms = deepcopy(training.obs_rms)
            return None
        return training

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Its generators are put back, since another callback may evaluate on it too."""
        env, kept = self._env, []
        with suppress(Exception):  # A VecEnv of the user's own need not answer.
            kept = deepcopy(env.get_attr("np_random") if isinstance(env, VecEnv) else [env.np_random])
        seeds = getattr(env.unwrapped, "_seeds", [])
        try:
            yield
        finally:
            for index, generator in enumerate(kept):
                if isinstance(env, VecEnv):
                    env.set_attr("np_random", generator, index)
                    env.unwrapped._seeds = seeds
                else:
                    env.np_random = generator

    def random_action(self, mask: np.ndarray | None) -> Any:
        space = self.action_space
        if mask is not None and isinstance(space, gym.spaces.MultiDiscrete):
            return space.sample(tuple(np.split(mask.astype(np.int8), space.nvec.cumsum()[:-1])))
        return int(space.sample(None if mask is None else mask.astype(np.int8))) if self.discrete else space.sample()

    def reset(self, seed: int) -> tuple[Any, np.ndarray | None]:
        """The caller keeps the global generators."""
        random.seed(seed + 1)
        np.random.seed((seed + 2) % 2**32)
        self.numbers, self.reported, self.total, self.cut_short, self._steps = {}, {}, 0.0, False, 0
        if not isinstance(self._env, VecEnv):
            return deepcopy(self._env.reset(seed=seed)[0]), self._mask()
        self._env.seed(seed % 2**31)
        self._restarted = False
        return _of_first(self._env.reset()), self._mask()

    def step(self, action: Any) -> tuple[Any, np.ndarray | None, float, bool, bool]:
        """Observation, mask, reward, terminated, and whether the episode is over."""
        if isinstance(self._env, VecEnv):
            masks = self._env.env_method("action_masks")[1:] if self._has_masks else []
            others = [self.random_action(np.array(mask)) for mask in masks] or [action] * (self._env.num_envs - 1)
            observations, rewards, dones, (info, *_) = self._env.step(np.stack([action, *others]))
            observation, reward, over = _of_first(observations), rewards[0], bool(dones[0])
            terminated, self._restarted = over and not info.get("TimeLimit.truncated"), over
            observation = info.get("terminal_observation", observation) if over else observation
        else:
            observation, reward, terminated, truncated, info = self._env.step(action)
            observation, over = deepcopy(observation), bool(terminated or truncated)
        self.numbers, self._steps, reward = own_numbers(info), self._steps + 1, np.asarray(reward, float).item()
        tally(self.reported, self.numbers)
        self.total += reward
        if over and isinstance(told := info.get("episode"), dict) and "r" in told:
            self.total = np.asarray(told["r"], float).item()
        self.cut_short = not over and self._steps >= (self.spaces.time_limit or ENDLESS_CUT)
        return observation, None if over else self._mask(), reward, bool(terminated), over or self.cut_short

    def render(self) -> np.ndarray | None:
        if self._env.render_mode == "rgb_array" and not self._restarted:
            with suppress(Exception):
                return as_rgb(self._env.get_images()[0] if isinstance(self._env, VecEnv) else self._env.render())
        return None

    def _mask(self) -> np.ndarray | None:
        if isinstance(self._env, VecEnv):
            return np.array(self._env.env_method("action_masks", indices=0)[0]) if self._has_masks else None
        return np.array(self._env.get_wrapper_attr("action_masks")()) if self._has_masks else None

    @cached_property
    def _has_masks(self) -> bool:
        ask = self._env.has_attr if isinstance(self._env, VecEnv) else self._env.has_wrapper_attr
        return bool(ask("action_masks"))


def _first(env: Any) -> gym.Env | None:
    """The Gymnasium environment, if it lies in this process."""
    return next(iter(getattr(env.unwrapped, "envs", [])), None) if isinstance(env, VecEnv) else env


def _of_first(observations: Any) -> Any:
    if isinstance(observations, dict):
        return {key: value[0].copy() for key, value in observations.items()}
    return observations[0].copy()
