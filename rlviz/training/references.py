"""Policies to beat: random play, and functions of the user's own."""

from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from rlviz.envs import Environment, notebook_envs, resolve
from rlviz.envs.generators import globals_kept
from rlviz.envs.loading import load_function
from rlviz.errors import RlvizError
from rlviz.store.score import RANDOM
from rlviz.training.episodes import Outcome, Rollout, play_out
from rlviz.training.recording import Recording

MOST_REFERENCES = 7
Function = Callable[[Any], Any]


def name_of(source: str) -> str:
    return source.rpartition(":")[2].strip()


def sources_of(given: Mapping[str, str | Function] | Iterable[str] | None, taken: Iterable[str] = ()) -> dict[str, str]:
    """Names and sources to store, from a mapping or from FILE.py:FUNCTION texts. It runs none of their code."""
    if callable(given) or isinstance(given, str):
        raise RlvizError('references must be a dict of names and functions, such as {"rule": rule}.')
    pairs = given.items() if isinstance(given, Mapping) else [(name_of(str(one)), one) for one in given or ()]
    sources: dict[str, str] = {}
    for name, policy in pairs:
        if not callable(policy) and not (isinstance(policy, str) and name_of(policy) and ":" in policy):
            raise RlvizError(f"A reference must be a function, or FILE.py:FUNCTION, not {policy!r}.")
        if not isinstance(name, str) or not 0 < len(name.strip()) <= 60 or name in (RANDOM, *sources, *taken):
            raise RlvizError(f"A reference needs a name of its own, of up to 60 characters. {name!r} will not do.")
        sources[name] = notebook_envs.name_of(policy) if callable(policy) else resolve(policy)
    if len({*sources, *taken} - {RANDOM}) > MOST_REFERENCES:
        raise RlvizError(f"A run takes at most {MOST_REFERENCES} references.")
    return sources


def function_of(source: str | Function) -> Function | None:
    """None stands for random play."""
    if callable(source):
        return source
    if not isinstance(source, str) or (source != RANDOM and ":" not in source):
        raise RlvizError(f'A policy must be "random", a function or FILE.py:FUNCTION, not {source!r}.')
    return None if source == RANDOM else load_function(source)


def action_of(function: Function, env: Environment) -> Any:
    """What it does where the environment now is, checked."""
    title = getattr(function, "__name__", "function")
    try:
        action = function(deepcopy(env.raw_observation))
    except Exception as error:
        raise RlvizError(f"The policy {title} raised {type(error).__name__}: {error}") from error
    if (checked := env.spaces.choices.checked(action)) is None:
        raise RlvizError(f"The policy {title} returned {action!r}, which is not in {env.gym_env.action_space}.")
    return checked


def try_reference(source: str, env: Environment) -> None:
    """Load it and ask it for one action, so that a mistake shows at once. The environment takes no step."""
    with globals_kept():
        action_of(load_function(source), env)


def play_reference(
    env: Environment,
    function: Function | None,
    seed: int,
    recording: Recording | None = None,
    *,
    between_steps: Callable[[], None] = lambda: None,
) -> Rollout:
    """Random play takes any of the agent's allowed actions. A function is not held to the bins of a continuous one."""
    rng = np.random.default_rng([seed, 1])

    def step(observation: np.ndarray, mask: np.ndarray) -> Outcome:
        if function is None:
            allowed = mask.nonzero()[0]
            action = env.spaces.decode_action(allowed[int(rng.random() * len(allowed))])
        else:
            action = action_of(function, env)
        if recording:
            recording.add(env, observation, mask, env.spaces.choices.nearest(action), {})
        return env.take(action)

    return play_out(env, Rollout(seed, recording), step, between_steps)
