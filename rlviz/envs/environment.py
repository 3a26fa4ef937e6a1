"""Adapts one Gymnasium environment to what agents use: encoded observations and actions, and action masks."""

import math
import reprlib
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np

from rlviz.core.config.agent_spec import ActionForm
from rlviz.core.errors import RlvizError, with_users_line
from rlviz.envs.action_spaces import Bins, action_space_of, actions_of, form_of
from rlviz.envs.attributes import Attributes, layers_of, shared_data
from rlviz.envs.describe import describe, with_encoding
from rlviz.envs.games import GAME_CUT, WholeGames, reported_return, reward_tally, whole_games
from rlviz.envs.generators import GlobalState, drawn_since, seed_globals
from rlviz.envs.info import Reported, numbers_in, tally
from rlviz.envs.loading import OLD_API, draw_offscreen, load
from rlviz.envs.random_play import random_actions
from rlviz.envs.rendering import Camera
from rlviz.envs.spaces import Spaces

ENDLESS_CUT = 10_000
NO_LIMIT = f"No time limit is declared, so episodes last at most {ENDLESS_CUT:,} steps (max_episode_steps)."


class Environment:
    """A user's environment, loaded by name, with validated and encoded observations and encoded actions.

    Any exception from the environment's code is raised as an RlvizError that names the cause. Making or resetting one
    seeds the global random generators, so use `generators.globals_kept` to preserve the caller's.
    """

    spaces: Spaces
    attributes: Attributes
    games: gym.Env
    """The user's environment, inside `WholeGames` if a lost life ends its episodes."""
    cut_short: bool
    """Whether rlviz truncated the last episode because the environment has no time limit."""
    lost_life: bool
    """Whether the last step cost a life in a game that continues, which Atari wrappers report as an episode's end."""
    raw_observation: Any
    """The latest observation as the environment gave it, before encoding."""
    numbers: dict[str, float]
    """The numeric values in the last step's `info`."""
    reported: Reported
    """The sum and the last value of each of those numbers, over the episode so far."""
    _isolated: bool
    """Whether this copy keeps its own state of the global random generators, which is swapped in for each step."""

    def __init__(
        self,
        name: str,
        kwargs: dict[str, Any],
        *,
        action_form: ActionForm = "joint",
        action_bins: Bins = "auto",
        max_episode_steps: int | None = None,
        render: bool = False,
        seed: int = 0,
        encoding: Spaces | None = None,
        made: gym.Env | None = None,
    ) -> None:
        """`seed` seeds any randomness in the environment's constructor.

        `encoding` is a stored run's `Spaces`. Its kind of action space is kept, whatever `action_form` says. `made` is
        an environment to adapt as it is, in place of loading one.
        """
        if max_episode_steps is not None and max_episode_steps < 1:
            raise RlvizError(f"max_episode_steps must be at least 1, not {max_episode_steps}.")
        self._name = name
        self._load = partial(load, name, kwargs, render=render, seed=seed) if made is None else lambda: made
        action_form = action_form if encoding is None else form_of(encoding.action_space)
        self._options = action_form, action_bins, max_episode_steps, encoding
        self._open()
        if not self._rewinds():
            self.reopen()
            self.attributes.leave_alone()

    def reset(self, seed: int, global_seed: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        try:
            observation, info = self._raw_reset(seed, global_seed)
            self.raw_observation, self.numbers, self.reported = observation, {}, {}
            self._seed, self._steps, self._total, self._info, self.cut_short = seed, 0, 0.0, info, False
            self.lost_life = False
            return self.spaces.encode(observation), self._mask(info, False)
        except RlvizError as error:
            _add_place(error, seed, 0)
            raise

    def step(self, action: Any) -> tuple[np.ndarray, np.ndarray, float, bool, bool]:
        """Take an encoded action. Returns the observation, mask, reward, terminated and truncated.

        If the episode terminates, truncated is False.
        """
        return self.take(self.spaces.action_space.decode(action))

    def take(self, action: Any) -> tuple[np.ndarray, np.ndarray, float, bool, bool]:
        """Like `step`, but with an action from the environment's own action space."""
        self._steps += 1
        try:
            observation, reward, terminated, truncated, info = self._raw_step(action)
            self.raw_observation, self.numbers = observation, numbers_in(info) if info else {}
            self.lost_life = isinstance(self.games, WholeGames) and self.games.lost_life
            tally(self.reported, self.numbers)
            self._total, self._info = self._total + reward, info
            if self._steps >= self._cut and not (terminated or truncated):
                truncated, self.cut_short = True, self.spaces.time_limit is None
            truncated = truncated and not terminated
            mask = self._mask(info, terminated or truncated)
            return self.spaces.encode(observation), mask, reward, terminated, truncated
        except RlvizError as error:
            _add_place(error, self._seed, self._steps)
            raise

    def episode_return(self) -> float:
        """The return of the episode that has just ended.

        If a monitor wrapper has summed the rewards, that sum is used, since an outer wrapper may have rescaled them.
        """
        if (reported := reported_return(self._info)) is not None:
            with suppress(RlvizError):
                return as_reward(reported)
        return self._total if self._tally is None else as_reward(self._tally.episode_returns)

    def random_actions(self, seed: int) -> Callable[[np.ndarray], Any]:
        """A random policy for one episode: a function from the mask to an action in the environment's own space."""
        return random_actions(action_space_of(self.gym_env), seed, self.spaces.action_space)

    def checked(self, action: Any) -> Any:
        """Validate an action that a user's function returned, and convert it to the environment's type and shape."""
        return self.spaces.action_space.checked(action, self.gym_env.action_space)

    def render(self) -> np.ndarray | None:
        """RGB pixels, or None if the environment cannot draw itself."""
        draw_offscreen()
        return self._camera.picture()

    @property
    def render_failure(self) -> str:
        """Why the environment is no longer drawn, if its `render` has raised an error, and otherwise ""."""
        return self._camera.failure

    def shared_data(self) -> dict[str, int]:
        return shared_data(self.gym_env)

    @contextmanager
    def own_generators(self) -> Iterator[None]:
        """Within this block, isolate this copy's use of the global random generators from others'.

        It slows each step.
        """
        before, self._isolated = self._isolated, True
        try:
            yield
        finally:
            self._isolated = before

    def reopen(self) -> None:
        """Close the environment and replace it with a new instance."""
        self.close()
        self._open()

    def close(self) -> None:
        with suppress(Exception):  # A broken renderer must not fail a run that has done its work.
            self.gym_env.close()

    def _open(self) -> None:
        with warnings.catch_warnings(action="ignore"):
            self.gym_env = self._load()
            try:
                self._adapt(*self._options)
            except Exception as error:
                self.close()
                if isinstance(error, RlvizError):
                    raise
                cause = with_users_line(f"{type(error).__name__}: {error}", error)
                raise RlvizError(f"Could not adapt {self._name}: {cause}") from error

    def _adapt(self, form: ActionForm, bins: Bins, max_episode_steps: int | None, encoding: Spaces | None) -> None:
        """Probe the environment with one reset and one step, to learn what its spaces do not declare.

        That is whether it follows the Gymnasium API, whether it has masks, the scale of its pixels, and its state.
        """
        env = self.gym_env
        self._seed, self._steps, self._total, self._isolated, self.reported = 0, 0, 0.0, False, {}
        method = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
        self._mask_method = method if callable(method) else None
        time_limit = time_limit_of(env, max_episode_steps)
        self.games, self._tally, self._camera = whole_games(env), reward_tally(env), Camera(env)
        has_lives = self.games is not env
        if has_lives:  # A TimeLimit among its wrappers may count frames, or the steps of one life.
            time_limit = max_episode_steps
        self._cut = time_limit or (GAME_CUT if has_lives else ENDLESS_CUT)

        self.attributes = Attributes(env)
        first, info = self._raw_reset(0)
        first, mask = deepcopy(first), self._raw_mask(info)
        self.attributes.note_reset()
        actions = actions_of(action_space_of(env), form, bins, mask)
        allowed = np.ones(actions.size, bool) if mask is None else actions.allowed(mask)
        self._first_action = actions.decode(actions.best(np.zeros(actions.size), allowed))
        second, *_, later_info = self._raw_step(deepcopy(self._first_action))
        self.attributes.note_step()
        self._isolated = drawn_since(0)

        later_mask = later_info.get("action_mask")
        if mask is None and later_mask is not None:
            actions = actions_of(action_space_of(env), form, bins, later_mask)
        spaces = describe(env, actions, [first, second])
        spaces = spaces if encoding is None else with_encoding(spaces, encoding)
        spaces.encode(first)
        spaces.encode(second)
        spaces.encode_mask(mask)
        endless = time_limit is None and not (has_lives or type(env.unwrapped).__module__.startswith("rlviz."))
        masked = mask is not None or later_mask is not None
        self.spaces = replace(spaces, masked=masked, time_limit=time_limit, notes=spaces.notes + (NO_LIMIT,) * endless)
        self._all_allowed = spaces.encode_mask(None)

    def _rewinds(self) -> bool:
        """Find the state that survives a reset, and return whether the environment still works once that is restored.

        It may not: a count of the messages sent to a simulator, for example, cannot be rewound.
        """
        if not self.attributes.watched:
            return True
        stepped = self.attributes.state()
        try:
            self._raw_reset(0)
            if self.attributes.note_reset_again(stepped):
                self.attributes.restore({})
                self._raw_reset(0)
                self.attributes.note_cursors()
                self._raw_step(self._first_action)
                self.attributes.restore(stepped)
        except RlvizError:
            return False
        return True

    def _raw_reset(self, seed: int, global_seed: int | None = None) -> tuple[Any, Mapping[str, Any]]:
        seed_globals(int(seed if global_seed is None else global_seed))
        try:
            result: Any = self.games.reset(seed=int(seed))
        except Exception as error:
            if isinstance(error, TypeError) and any(f"argument '{k}'" in str(error) for k in ("seed", "options")):
                raise RlvizError(f"The environment's {error}. {OLD_API}") from error
            raise failure_in("reset", error) from error
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise RlvizError(f"reset() returned {reprlib.repr(result)}, not (observation, info). {OLD_API}")
        if self._isolated:
            self._globals = GlobalState.now()
        return result

    def _raw_step(self, action: Any) -> tuple[Any, float, bool, bool, Mapping[str, Any]]:
        if self._isolated:
            self._globals.restore()
        try:
            result: Any = self.games.step(action)
        except Exception as error:
            if "(expected 5, got 4)" in str(error):  # A wrapper failed first, unpacking the old API's result.
                raise RlvizError(f"step() returned 4 values, not 5. {OLD_API}") from error
            raise failure_in("step", error) from error
        if self._isolated:
            self._globals = GlobalState.now()
        try:
            observation, reward, terminated, truncated, info = result
            terminated, truncated = bool(terminated), bool(truncated)
        except (TypeError, ValueError, RuntimeError) as error:
            raise RlvizError(f"step() returned {reprlib.repr(result)}. {OLD_API}") from error
        return observation, as_reward(reward), terminated, truncated, info if isinstance(info, Mapping) else {}

    def _raw_mask(self, info: Mapping[str, Any]) -> Any:
        mask = info.get("action_mask")
        if mask is not None or self._mask_method is None:
            return mask
        try:
            return self._mask_method()
        except Exception as error:
            raise failure_in("action_masks", error) from error

    def _mask(self, info: Mapping[str, Any], final: bool) -> np.ndarray:
        mask, actions = self._raw_mask(info), self.spaces.action_space
        # A final state may allow no action, but a TD target still takes a maximum over its actions, so allow them all.
        if mask is None or (final and not actions.allows_any(actions.allowed(mask))):
            return self._all_allowed.copy()
        return self.spaces.encode_mask(mask)


def time_limit_of(env: gym.Env, override: int | None = None) -> int | None:
    """Return the episode's time limit: `override` if it is given, and otherwise the shortest TimeLimit wrapper's.

    An override also disables every TimeLimit wrapper, including one that a user's factory added.
    """
    limits = []
    for layer in layers_of(env):
        if isinstance(layer, gym.wrappers.TimeLimit):
            limits.append(int(layer._max_episode_steps))
            if override is not None:
                layer._max_episode_steps = sys.maxsize
    return override or min(limits, default=None)


def as_reward(reward: Any) -> float:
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


def _add_place(error: RlvizError, seed: int, step: int) -> None:
    """Add to an error's message what is needed to meet it again. Step 0 is the reset."""
    where = f"step {step:,}" if step else "the reset"
    error.args = (f"{str(error).removesuffix('.')}. That was at {where} of the episode with the seed {seed}.",)


def failure_in(method: str, error: Exception) -> RlvizError:
    return RlvizError(with_users_line(f"The environment's {method}() raised {type(error).__name__}: {error}", error))
