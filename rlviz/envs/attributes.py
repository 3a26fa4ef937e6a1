"""Saves and restores what an environment and its wrappers keep in their attributes, such as running statistics.

The attributes are searched for plain data (see `plain`). Whatever has changed since the first reset is the
environment's *state*: checkpoints store it, and evaluation starts from it. Whatever has not changed is its *constants*,
such as a map, which show whether two copies of an environment are the same task.
"""

import json
import re
import sys
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from types import ModuleType
from typing import Any, NamedTuple

import gymnasium as gym

from rlviz.core.tree import Tree
from rlviz.envs import plain
from rlviz.envs.source import is_installed

DEEPEST = 4
WIDEST = 64
"""Limits on the search: how deep it follows nested objects, and the longest list or dict of objects that it opens."""
STATELESS = ("gymnasium", "ale_py", "rlviz", "stable_baselines3")
"""Packages whose environments and wrappers are assumed to keep nothing across a reset.

The exceptions are wrappers that normalize, and any that sets `carries_state`.
"""
STATISTICS = ("gymnasium", "stable_baselines3", "sklearn", "types")
"""Packages whose objects are searched for statistics. Other libraries' objects, such as connections, are skipped."""
DAY = 86_400
COUNT = re.compile(r"(?i)count|^_?n(_|$)|num|samples|seen")
"""The names of an integer that counts the samples behind a running statistic. Any other may be a row of a table."""


class Reading(NamedTuple):
    value: Any
    tree: Any
    checksum: int


class Attributes:
    """Tracks the state and the constants in the attributes of one environment and its wrappers.

    Each value is identified by its "place": a JSON list of the class name of the environment or wrapper, followed by
    the attribute names and keys that lead to the value.
    """

    def __init__(self, env: gym.Env) -> None:
        """Take an environment that has not been reset yet.

        The caller then calls the `note_` methods as it probes it.
        """
        layers, seen = {}, Counter[str]()
        for layer in layers_of(env):
            seen[title := type(layer).__name__] += 1
            layers[f"{title}{seen[title] if seen[title] > 1 else ''}"] = layer
        self._layers = {title: layer for title, layer in layers.items() if _may_have_state(layer)}
        self._described = {title: layer for title, layer in layers.items() if layer is env.unwrapped} | self._layers
        self._built = _read(self._described)
        self._as_built = {place: one.checksum for place, one in self._built.items()}
        self._first: dict[str, Reading] = {}
        self._carried: list[str] = []
        self._cursors: list[str] = []
        self._stepped: Tree = {}
        self.constants: dict[str, int] = {}
        """The checksum of each constant, by its place."""

    def note_reset(self) -> None:
        """Call after the first reset, to record the values that later ones are compared with."""
        self._first = _read(self._layers)
        # Prefer the constructor's values. What a reset computes may be rounded differently on another machine.
        found = {place: one for place, one in (self._built | self._first).items() if _describes_task(place, one)}
        built = {place: one for place, one in self._built.items() if one.value is not None}
        self.constants = {place: built.get(place, one).checksum for place, one in found.items()}
        self._built = {}
        self.note_step()

    def note_step(self) -> None:
        """Call after a step, to drop from `constants` whatever has changed."""
        now = _read(self._described)
        self.constants = {at: crc for at, crc in self.constants.items() if at in now and now[at].checksum == crc}

    def note_reset_again(self, stepped: Tree) -> bool:
        """Call after a step and a second reset with the first seed. Returns whether any state survived that reset.

        `stepped` is the state between that step and the reset.
        """
        self.note_step()
        self._carried = list(self.state())
        self._stepped = {place: entry["value"] for place, entry in stepped.items() if place in self._carried}
        return bool(self._carried)

    def note_cursors(self) -> None:
        """Call after restoring the first state and resetting again, to find the cursors.

        A cursor is an integer that each reset advances, such as the index of the next case in a data set.
        """
        self._cursors = [place for place, entry in self.state().items() if type(entry["value"]) is int]

    def leave_alone(self) -> None:
        """Stop tracking this environment's state, so that none of it is saved or restored."""
        self._layers, self._first, self._carried = {}, {}, []

    @property
    def watched(self) -> bool:
        return bool(self._layers)

    @property
    def learns(self) -> bool:
        """Whether the environment carries more than counters and random generators from one episode to the next."""
        kinds = (int, type(None), *plain.GENERATORS)
        return any(not isinstance(self._first[place].value, kinds) for place in self._carried if place in self._first)

    @property
    def moves_on(self) -> bool:
        """Whether an episode of an evaluation depends on those before it, through a cursor."""
        return bool(self._cursors)

    def state(self) -> Tree:
        """Every tracked value that differs from what it was after the first reset, by its place."""
        now = _read(self._layers)
        return {place: self._entry(place, one) for place, one in now.items() if not self._is_as_first(place, one)}

    def carried(self) -> Tree:
        """The part of the state that is known to survive a reset. This is much faster to read than `state`."""
        found = {}
        for place in self._carried:
            with suppress(LookupError, TypeError, plain.NotPlainError):
                holder, key = self._holder(place)
                found[place] = self._entry(place, Reading(holder[key], plain.encode(holder[key]), 0))
        return found

    def restore(self, state: Tree, but: Collection[str] = ()) -> None:
        """Restore a state, which may be another copy's, except for the places in `but`. Reset the environment next."""
        for place, now in _read(self._layers).items():
            first = self._first.get(place)
            wanted = state.get(place) or (first and self._entry(place, now) | {"value": first.tree})
            if wanted and place not in but and plain.checksum(wanted["value"]) != now.checksum:
                with suppress(TypeError, ValueError):  # It lies in a tuple, or is a read-only array.
                    holder, key = self._holder(place)
                    holder[key] = plain.assigned(now.value, wanted["value"], in_place=wanted["in_place"])

    def restore_to_evaluate(self, state: Tree, seed: int, *, first: bool) -> None:
        """Prepare for an evaluation episode: restore training's state, reseed its generators and freeze its statistics.

        Cursors are restored only for the `first` episode, so that later episodes go on to the next cases.
        """
        self.restore(state, () if first else self._cursors)
        for number, place in enumerate(state):
            with suppress(LookupError, TypeError):
                holder, key = self._holder(place)
                if isinstance(holder[key], plain.GENERATORS):
                    plain.reseed(holder[key], seed + (number << 40) + number)
        for layer in self._layers.values():
            if hasattr(layer, "update_running_mean"):
                layer.update_running_mean = False

    def take_statistics(self, state: Tree) -> Tree:
        """The state to evaluate this environment from, given the `state` of another task that the agent trained on.

        It holds the running statistics, since the agent expects observations that are scaled by them, and this
        environment's own random generators. It must hold none of the other task's data, nor a position in that data.
        So a statistic is made of real numbers that a step changes and a reset keeps, or is the count beside them, and
        both environments were built with it alike. Any other integer that runs on becomes a cursor.
        """
        own = {place: self._entry(place, one) for place, one in self._first.items()}
        taken = {place: entry for place, entry in own.items() if isinstance(self._first[place].value, plain.GENERATORS)}
        owners = {_owner(place) for place, value in self._stepped.items() if plain.real_form(value) is not None}
        for place, first in own.items():
            (title, *_, name), ours = json.loads(place), self._stepped.get(place, first["value"])
            is_count, form = type(ours) is int and bool(COUNT.search(str(name))), plain.real_form(ours)
            # A normalizing wrapper is taken whole, since one step may have left a part of it as it was.
            runs = place in self._stepped or hasattr(self._layers[title], "update_running_mean")
            if runs and _owner(place) in owners and (is_count or form):
                theirs = state.get(place, first)
                if theirs.get("built", first["built"]) == first["built"] and plain.real_form(theirs["value"]) == form:
                    taken[place] = theirs
            elif type(ours) is int and place in self._stepped and place not in self._cursors:
                self._cursors.append(place)
        return taken

    def _is_as_first(self, place: str, now: Reading) -> bool:
        return place in self._first and self._first[place].checksum == now.checksum

    def _entry(self, place: str, now: Reading) -> Tree:
        """One value as a state stores it.

        `in_place` says that the environment mutates the object, not replaces it. `built` is the checksum of what the
        constructor put there.
        """
        first = self._first.get(place)
        return {
            "value": now.tree,
            "in_place": isinstance(now.tree, dict) and first is not None and first.value is now.value,
            "built": self._as_built.get(place, 0),
        }

    def _holder(self, place: str) -> tuple[Any, Any]:
        title, *keys, last = json.loads(place)
        holder = vars(self._layers[title])
        for key in keys:
            holder = holder[key] if isinstance(holder[key], dict | list | tuple) else vars(holder[key])
        return holder, last


def layers_of(env: gym.Env) -> Iterator[gym.Env]:
    """Yield each wrapper from the outermost inwards, and then the environment itself."""
    yield env
    if isinstance(env, gym.Wrapper):
        yield from layers_of(env.env)


def differing(constants: dict[str, int], others: dict[str, int]) -> str:
    """The names of up to four constants whose checksums differ between two copies, joined by commas, or ""."""
    places = [json.loads(place) for place, crc in constants.items() if others.get(place, crc) != crc]
    # Gymnasium's record of a constructor's arguments tells how a copy was made, not which task it is.
    names = (str(place[1]) for place in places if place[1] != "_ezpickle_kwargs")
    return ", ".join(list(dict.fromkeys(names))[:4])


def shared_data(env: gym.Env, but: tuple[type, ...] = ()) -> dict[str, int]:
    """Checksums of the variables of the user's classes and modules, which all copies in one process share.

    Values of the types in `but` are left out.
    """
    return {place: one.checksum for place, one in _read(_shared(env)).items() if not isinstance(one.value, but)}


def shared_objects(env: gym.Env) -> dict[str, Any]:
    """The objects that those variables name, whatever their size or kind. Numbers, such as counters, are left out."""
    members = ((f"{title} {key}", one) for title, holder in _shared(env).items() for key, one in _members(holder))
    return {name: one for name, one in members if not isinstance(one, int | float)}


def _shared(env: gym.Env) -> dict[str, Any]:
    kinds = [kind for layer in layers_of(env) for kind in type(layer).__mro__ if _is_the_users(kind)]
    holders: dict[str, Any] = {kind.__qualname__: kind for kind in kinds}
    # A module may be a whole notebook, so include only the globals that the classes' code mentions.
    for kind in kinds:
        for function in filter(lambda one: hasattr(one, "__globals__"), vars(kind).values()):
            known = function.__globals__
            holders |= {f"global {name}": [known[name]] for name in function.__code__.co_names if name in known}
    return holders


def _owner(place: str) -> tuple[Any, ...]:
    """The path of the object that holds the value at this place."""
    return tuple(json.loads(place)[:-1])


def _read(roots: dict[str, Any]) -> dict[str, Reading]:
    seen = set(map(id, roots.values()))
    return {
        place: reading
        for title, root in roots.items()
        for place, reading in _inside((title,), root, _package(type(root)), seen)
    }


def _inside(path: tuple[Any, ...], holder: Any, package: str, seen: set[int]) -> Iterator[tuple[str, Reading]]:
    for key, value in _members(holder):
        try:
            tree = plain.encode(value)
            yield json.dumps([*path, key]), Reading(value, tree, plain.checksum(tree))
        except plain.NotPlainError:
            if len(path) < DEEPEST and id(value) not in seen and _is_worth_opening(value, package):
                seen.add(id(value))
                yield from _inside((*path, key), value, package, seen)


def _members(holder: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(holder, list | tuple):
        return list(enumerate(holder))
    members = holder if isinstance(holder, dict) else vars(holder)
    return [(key, value) for key, value in members.items() if type(key) in (str, int) and str(key)[:2] != "__"]


def _is_worth_opening(value: Any, package: str) -> bool:
    if isinstance(value, dict | list | tuple):
        return len(value) <= WIDEST
    kind = type(value)
    if not hasattr(value, "__dict__") or isinstance(
        value, type | ModuleType | gym.Space | gym.envs.registration.EnvSpec
    ):
        return False
    if isinstance(value, gym.Env):
        return _may_have_state(value)
    return _is_the_users(kind) or _package(kind) in {package, *STATISTICS} - {"builtins"}


def _may_have_state(layer: gym.Env) -> bool:
    says_so = hasattr(layer, "update_running_mean") or vars(layer).get("carries_state", False)
    return says_so or _package(type(layer)) not in STATELESS


def _describes_task(place: str, reading: Reading) -> bool:
    """Whether a value can count as a constant of the task.

    Strings do not, since they are usually names or paths. Nor do None, seeds, generators or recent timestamps.
    """
    value = reading.value
    is_time = isinstance(value, float) and abs(value - time.time()) < DAY
    is_seed = "_np_random_seed" in place  # Gymnasium's own.
    return not (value is None or is_time or is_seed or isinstance(value, (str, *plain.GENERATORS)))


def _is_the_users(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return kind.__module__ == "__main__" or (file is not None and not is_installed(file))


def _package(kind: type) -> str:
    return kind.__module__.partition(".")[0]
