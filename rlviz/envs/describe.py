"""Builds `Spaces` from a live environment, using its spaces, its metadata and its first observations."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import gymnasium as gym

from rlviz.core.errors import RlvizError
from rlviz.envs import atari, known
from rlviz.envs.actions import Choices, Reals
from rlviz.envs.observations import layout_of
from rlviz.envs.spaces import Spaces


def describe(env: gym.Env, actions: Choices | Reals, observations: list[Any]) -> Spaces:
    notes: list[str] = []
    layout = layout_of(env.observation_space, observations, notes)
    spaces = Spaces(**layout, action_space=_named(env, actions, notes))
    if isinstance(env.action_space, gym.spaces.Box) and isinstance(actions, Choices):
        counts = str(actions.sizes[0]) if len(set(actions.sizes)) == 1 else " × ".join(map(str, actions.sizes))
        notes.append(f"The continuous action is cut into {counts} values a dimension; action_bins sets how many.")
    if isinstance(actions, Reals) and None in actions.low + actions.high:
        notes.append(
            "Where the action has no bounds, exploration starts on a scale of 1. Give it bounds to set another."
        )
    if atari.is_preprocessed(env):
        spaces = replace(spaces, frames=atari.FRAMES, pixel_scale=1 / 255)
        notes.append(atari.NOTE)
    if not spaces.is_image:
        names = _names(env, "feature_names", known.FEATURE_NAMES, [spaces.shape[0]], notes)
        spaces = replace(spaces, feature_names=_distinct(names or spaces.feature_names))
    return replace(spaces, best_return=_best_return(env), grid=_grid(env, spaces), notes=tuple(notes))


class OtherSpacesError(RlvizError):
    """An environment does not observe or accept what a run's agent was trained on. `part` says which."""

    def __init__(self, part: str) -> None:
        super().__init__(part)  # Its arguments let it be sent from another process.
        self.part = part

    def __str__(self) -> str:
        return f"The environment's {self.part} is not the one that this run was trained with. Train a new run."


def with_encoding(spaces: Spaces, stored: Spaces) -> Spaces:
    """Give `spaces` a stored run's observation encoding, which its agent expects. Raises if the spaces have changed.

    The encoding is partly guessed from the first observations, so a fresh guess could differ from the stored one.
    """
    shapes, stored_shapes = ([(field.path, field.shape) for field in one.fields] for one in (spaces, stored))
    same_levels = (
        spaces.is_image or stored.is_image or list(filter(None, spaces.levels)) == list(filter(None, stored.levels))
    )
    if shapes != stored_shapes or not same_levels or spaces.actions != stored.actions:
        raise OtherSpacesError("number of actions" if spaces.actions != stored.actions else "observation space")
    members = ("fields", "shape", "dtype", "feature_names", "levels", "pixel_scale", "frames", "grid", "floats")
    return replace(spaces, **{member: getattr(stored, member) for member in members})


def _named(env: gym.Env, actions: Choices | Reals, notes: list[str]) -> Choices | Reals:
    """The action space with the environment's names, which are those of its dimensions or of its choices."""
    counts = [len(actions.names)] * actions.has_dimensions + [actions.size]
    table = known.DIMENSION_NAMES if actions.has_dimensions else known.ACTION_NAMES
    names = _names(env, "action_names", table, counts, notes)
    if actions.has_dimensions and len(names) == len(actions.names):
        actions, names = replace(actions, names=_distinct(names)), ()
    elif not (names or actions.has_dimensions) and hasattr(env.unwrapped, "get_action_meanings"):
        names = [str(meaning).lower() for meaning in env.unwrapped.get_action_meanings()]
    if isinstance(actions, Reals):
        return actions
    labels = _distinct(names if len(names) == actions.size else actions.labels)
    return actions if labels == actions.labels else replace(actions, given_labels=labels)


def _names(
    env: gym.Env, key: str, table: dict[str, tuple[str, ...]], counts: list[int], notes: list[str]
) -> Sequence[str]:
    """Feature or action names from `metadata[key]`, or from `table` for Gymnasium's own environments.

    They are used only if their number is one of `counts`, since a wrapper may have changed the space.
    """
    if (given := env.metadata.get(key)) is None:
        kind = type(env.unwrapped)
        names = table.get(kind.__name__, ()) if kind.__module__.startswith("gymnasium.") else ()
        return names if len(names) in counts else ()
    if not isinstance(given, str) and len(given) in counts:
        return [str(name) for name in given]
    notes.append(f"metadata[{key!r}] is not used, since it is not a list of {counts[0]} names.")
    return ()


def _distinct(names: Sequence[str]) -> tuple[str, ...]:
    """Make names unique by appending the index to each repeated one, since they label columns and chart traces."""
    counts = Counter(names)
    return tuple(name if counts[name] == 1 else f"{name} ({index})" for index, name in enumerate(names))


def _best_return(env: gym.Env) -> float | None:
    if (best := env.metadata.get("best_return")) is None:
        return None
    if not isinstance(best, Real) or not math.isfinite(best):
        raise RlvizError(f"metadata['best_return'] must be a finite number, not {best!r}.")
    return float(best)


def _grid(env: gym.Env, spaces: Spaces) -> tuple[str, ...] | None:
    rows = env.metadata.get("grid")
    if rows is None or len(spaces.feature_names) < 2:
        return None
    if not (
        isinstance(rows, list | tuple)
        and all(isinstance(row, str) and row and set(row) <= set("#SG.") for row in rows)
        and len({len(row) for row in rows}) == 1
    ):
        raise RlvizError("metadata['grid'] must be a list of equally long strings of '#', 'S', 'G' and '.'.")
    return tuple(rows)
