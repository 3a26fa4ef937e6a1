"""Adapts the user's `eval_env` to the interface that rlviz's evaluator plays episodes on."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize, unwrap_vec_normalize

from rlviz.core.errors import RlvizError
from rlviz.envs import Spaces
from rlviz.envs.action_spaces import actions_of
from rlviz.envs.actions import Choices
from rlviz.envs.describe import describe
from rlviz.envs.environment import ENDLESS_CUT, as_reward, failure_in, time_limit_of
from rlviz.envs.games import GAME_CUT
from rlviz.envs.generators import globals_kept, seed_globals
from rlviz.envs.info import Reported, tally
from rlviz.envs.loading import load
from rlviz.envs.random_play import random_actions
from rlviz.sb3.signals import own_numbers
from rlviz.sb3.stepping import FirstOfVecEnv, SingleEnv
from rlviz.sb3.task import in_each

MOST_SCORES = 2**16
"""The model has its own outputs, so this limits only what a recorded step holds."""


class EvalEnv:
    """Wraps a Gymnasium environment or a VecEnv as an `EvaluationEnv`.

    In a VecEnv, only the first environment is scored.
    """

    spaces: Spaces
    numbers: dict[str, float]
    reported: Reported
    raw_observation: Any
    raw_mask: np.ndarray | None
    """The action mask from the environment's `action_masks()` or its `info`, or None if it gives none."""
    cut_short: bool
    lost_life: bool

    def __init__(self, given: Any, title: str = "eval_env") -> None:
        """`title` is the argument that gave it, which errors name."""
        if isinstance(given, str):
            with globals_kept():
                given = load(given, {}, render=False)
        if not isinstance(given, gym.Env | VecEnv):
            raise RlvizError(f"{title} must be an id, a gymnasium.Env or a VecEnv, not a {type(given).__name__}.")
        self.given, self._title = given, title
        # An outer VecNormalize is removed, so that the raw observations can be scaled with training's statistics.
        self._env: Any = given.venv if isinstance(given, VecNormalize) else given
        self._buried = unwrap_vec_normalize(self._env) if isinstance(self._env, VecEnv) else None
        self.action_space: Any = given.action_space
        self.actions = actions_of(self.action_space, "reals", most=MOST_SCORES)
        self._steps = FirstOfVecEnv(self._env, self.actions) if isinstance(self._env, VecEnv) else SingleEnv(self._env)
        self.borrowed, self.render = self._steps.borrowed, self._steps.picture

    def check_against(self, model: Any) -> None:
        """Raise an `RlvizError` if this is the model's training environment, or if its spaces are not the model's."""
        training, own = getattr(model.env.unwrapped, "envs", []), self._steps.gym_env
        shared = own is not None and any(one.unwrapped is own.unwrapped for one in training)
        if shared or (isinstance(self._env, VecEnv) and self._env.unwrapped is model.env.unwrapped):
            raise RlvizError(f"{self._title} is the environment that trains, which it would disturb. Make another.")
        shapes = [sorted(space.shape or ()) for space in (self.given.observation_space, model.observation_space)]
        if self.action_space != model.action_space or shapes[0] != shapes[1]:
            raise RlvizError(
                f"{self._title} has {self.given.observation_space} and {self.action_space}, but the model takes "
                f"{model.observation_space} and gives {model.action_space}. Wrap both environments alike."
            )

    def describe(self) -> Spaces:
        """Work out the environment's `Spaces`, keep them as `self.spaces` and return them."""
        inner, face = self._steps.gym_env, gym.Env[Any, Any]()
        face = gym.Wrapper(inner) if inner else face
        face.observation_space, face.action_space = self._env.observation_space, self.action_space
        spaces = describe(face, self.actions, [self._steps.reset(0)[0]])
        # Around a game with lives, a TimeLimit may count frames, or the steps of one life.
        limits = [] if self._steps.has_lives else in_each(self._env, time_limit_of)
        self.spaces = replace(spaces, time_limit=next(iter(limits), None), notes=())
        return self.spaces

    def lent(self) -> gym.Env:
        """A Gymnasium environment that steps this one as the model sees it, and that cannot close it."""
        if isinstance(self._steps, FirstOfVecEnv) and not (type(self._env) is DummyVecEnv and self._steps.gym_env):
            return _FirstAsEnv(self._env, self._steps)
        assert self._steps.gym_env
        return _KeptOpen(self._steps.gym_env)

    def normalizer(self, model: Any) -> VecNormalize | None:
        """The VecNormalize that observations must pass through before the model sees them, or None.

        If this environment has a VecNormalize beneath other wrappers, that one is given training's statistics instead.
        """
        training = model.get_vec_normalize_env()
        if training and self._buried:
            self._buried.training = self._buried.norm_reward = False
            if training.norm_obs:
                self._buried.obs_rms = deepcopy(training.obs_rms)
            return None
        return training

    def reset(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Start an episode, and return its encoded observation and action mask.

        This also seeds the global random generators, so the caller must save and restore their state.
        """
        seed_globals(seed)
        self.numbers, self.reported, self._total, self._count = {}, {}, 0.0, 0
        self.cut_short = self.lost_life = False
        with _explained("reset"):
            return self._seen(*self._steps.reset(seed))

    def take(self, action: Any) -> tuple[np.ndarray, np.ndarray, float, bool, bool]:
        with _explained("step"):
            step = self._steps.step(action)
            self.numbers, self.lost_life, self._count = own_numbers(step.info), step.lost_life, self._count + 1
            tally(self.reported, self.numbers)
            reward, over = as_reward(step.reward), step.terminated or step.truncated
            self._total = self._total + reward if step.score is None else as_reward(step.score)
            cut = self.spaces.time_limit or (GAME_CUT if self._steps.has_lives else ENDLESS_CUT)
            self.cut_short = not over and self._count >= cut
            if self.cut_short and (score := self._steps.score_so_far()) is not None:
                self._total = as_reward(score)
            seen = self._seen(step.observation, None if over else step.info)
        return *seen, reward, step.terminated, step.truncated or self.cut_short

    def episode_return(self) -> float:
        return self._total

    def random_actions(self, seed: int) -> Callable[[np.ndarray], Any]:
        return random_actions(self.action_space, seed, self.actions)

    def checked(self, action: Any) -> Any:
        return self.actions.checked(action, self.action_space)

    @property
    def render_failure(self) -> str:
        return self._steps.camera.failure if self._steps.camera else ""

    def _seen(self, observation: Any, info: Mapping[str, Any] | None) -> tuple[np.ndarray, np.ndarray]:
        """Keep the raw observation and mask, and return both in the form that is recorded.

        After an episode's last step `info` is None, and the environment is not asked for a mask.
        """
        actions, mask = self.actions, None
        if info is not None and isinstance(actions, Choices):
            mask = self._steps.mask()
            if mask is None and not actions.has_dimensions:
                mask = info.get("action_mask")
        self.raw_observation, self.raw_mask = observation, None if mask is None else np.array(mask, bool).ravel()
        return self.spaces.encode(observation), np.ones(actions.size, bool) if self.raw_mask is None else self.raw_mask


class _KeptOpen(gym.Wrapper):
    def close(self) -> None:
        pass


class _FirstAsEnv(gym.Env):
    """The first environment of a VecEnv, with whatever the VecEnv's wrappers add, such as a stack of frames."""

    def __init__(self, env: VecEnv, steps: FirstOfVecEnv) -> None:
        self.observation_space, self.action_space, self._steps = env.observation_space, env.action_space, steps
        self.metadata, self.action_masks = dict(env.metadata), steps.mask

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        observation, info = self._steps.reset(int(self.np_random.integers(2**31)) if seed is None else seed)
        return observation, dict(info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        step = self._steps.step(action)
        return step.observation, float(step.reward), bool(step.terminated), step.truncated, dict(step.info)


@contextmanager
def _explained(method: str) -> Iterator[None]:
    """Turn an exception from the environment's `method` into an `RlvizError` that names the method."""
    try:
        yield
    except RlvizError:
        raise
    except Exception as error:
        raise failure_in(method, error) from error
