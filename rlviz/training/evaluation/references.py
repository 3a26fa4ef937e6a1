"""References: the policies that an agent is compared with. They are random play and the user's own functions."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from typing import Any

from rlviz.core.errors import RlvizError, with_users_line
from rlviz.envs import Environment, notebook_envs, resolve
from rlviz.envs.generators import globals_kept
from rlviz.envs.loading import load_function
from rlviz.envs.random_play import is_enough, random_seeds
from rlviz.runs.store.score import RANDOM
from rlviz.training.evaluation.episodes import Choose, EvaluationEnv, Move, Player, Rollout, Stage

MOST_REFERENCES = 7
Function = Callable[[Any], Any]


def name_of(source: str) -> str:
    return source.rpartition(":")[2].strip()


def sources_of(given: Mapping[str, str | Function] | Iterable[str] | None, taken: Iterable[str] = ()) -> dict[str, str]:
    """Validate a user's references, and return each one's name and source as a run stores them.

    They come as a mapping from names to functions, or as FILE.py:FUNCTION strings. None of their code is run.
    """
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


def policies_of(
    references: Mapping[str, str | Function] | Iterable[str] | None, start_from: str | Function | None
) -> dict[str, Any]:
    """A config's `references` and `start_from`, from what a user gave.

    The rule to start from becomes a reference under its function's name, unless it is one already.
    """
    sources = sources_of(references)
    if start_from is None:
        return {"references": sources, "start_from": None}
    if not callable(start_from) and not (isinstance(start_from, str) and ":" in start_from and name_of(start_from)):
        raise RlvizError(f"The rule to start from must be a function, or FILE.py:FUNCTION, not {start_from!r}.")
    title = getattr(start_from, "__name__", "") if callable(start_from) else name_of(start_from)
    name = title[:60] if title.isidentifier() and title != RANDOM else "rule"
    source = sources_of({name: start_from})[name]
    if same := [known for known, one in sources.items() if one == source]:
        return {"references": sources, "start_from": same[0]}
    return {"references": sources | sources_of({name: start_from}, sources), "start_from": name}


def player_of(source: str | Function) -> Player:
    """A player for "random", a function, or FILE.py:FUNCTION.

    A function gets the environment's own observations, and its continuous actions are not rounded to bins.
    """
    if source == RANDOM:
        return random_player
    if not callable(source) and not (isinstance(source, str) and ":" in source):
        raise RlvizError(f'A policy must be "random", a function or FILE.py:FUNCTION, not {source!r}.')
    function = source if callable(source) else load_function(source)
    return lambda env, seed: lambda observation, mask: Move(action_of(function, env.raw_observation, env.checked))


def random_player(env: EvaluationEnv, seed: int) -> Choose:
    draw = env.random_actions(seed)
    return lambda observation, mask: Move(draw(mask))


def random_rollouts(stage: Stage, between_steps: Callable[[], None], *, slow: bool) -> Iterator[Rollout]:
    """Play random episodes until there are enough for the task's random-play score."""
    steps = 0
    for count, rollout in enumerate(stage.series(random_player, random_seeds(), between_steps=between_steps), 1):
        yield rollout
        if is_enough(count, steps := steps + len(rollout.rewards), slow=slow):
            return


def action_of(function: Function, observation: Any, checked: Callable[[Any], Any]) -> Any:
    """What a user's function does on an observation. `checked` refuses an action that the environment cannot take."""
    title = f"The policy {getattr(function, '__name__', 'function')}"
    try:
        action = function(deepcopy(observation))
    except Exception as error:
        raise RlvizError(with_users_line(f"{title} raised {type(error).__name__}: {error}", error)) from error
    try:
        return checked(action)
    except ValueError as error:
        raise RlvizError(f"{title} {error}") from None


def try_reference(source: str, env: Environment) -> None:
    """Load a reference and ask it for one action, so that a mistake shows at once. The environment takes no step."""
    with globals_kept():
        action_of(load_function(source), env.raw_observation, env.checked)
