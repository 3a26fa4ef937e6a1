"""Converts an environment's plain data to and from a form that a checkpoint can store without pickling.

Plain data means numbers, text, arrays, the states of random generators, and lists, sets and dicts of those.
"""

import copy
import json
import random
import sys
import zlib
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

MOST_ITEMS = 10_000
MOST_NUMBERS = 250_000
"""A value with more items or numbers than these is assumed to be a data set or a log, and is not saved."""
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque)}


class NotPlainError(Exception):
    pass


def encode(value: Any) -> Any:
    """Copy a value into a form that a checkpoint can store. Raises NotPlainError if it is not plain data."""
    if isinstance(value, np.random.Generator):
        return {"generator": value.bit_generator.state}
    if isinstance(value, np.random.RandomState):
        return {"generator": value.get_state(legacy=False)}
    if type(value) is random.Random:
        version, words, gauss = value.getstate()
        return {"generator": [version, np.array(words, np.uint32), gauss]}
    try:
        return _encoded(dict(value) if isinstance(value, dict) else value, iter(range(MOST_ITEMS)))
    except (RecursionError, TypeError):  # It holds itself, or is a tensor of a type that NumPy lacks.
        raise NotPlainError from None


def assigned(current: Any, tree: Any, *, in_place: bool) -> Any:
    """Decode `tree`, and return the value that should replace `current`.

    With `in_place`, `current` itself is updated and returned where possible, so that views and aliases of it stay
    valid.
    """
    if isinstance(tree, dict) and "generator" in tree:
        return _with_state(current, tree["generator"])
    value = _decoded(tree)
    if isinstance(current, dict) and isinstance(value, dict):
        current = current if in_place else copy.copy(current)  # It may be a defaultdict or a Counter.
    elif not in_place or type(current) is not type(value):
        return value
    if isinstance(current, dict | set):
        current.clear()
        current.update(value)
    elif isinstance(current, list | deque):
        current.clear()
        current.extend(value)
    elif hasattr(current, "__setitem__") and (current.shape, current.dtype) == (value.shape, value.dtype):
        current[...] = value
    else:
        return value
    return current


def checksum(tree: Any) -> int:
    def of_array(array: np.ndarray) -> list[Any]:
        return [array.shape, array.dtype.name, zlib.crc32(array.tobytes())]

    return zlib.crc32(json.dumps(tree, default=of_array).encode())


def real_form(tree: Any) -> str | None:
    """The layout of an encoded value, without its numbers. None unless it holds a real number, not only integers."""
    kinds = set()

    def form(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: form(one) for key, one in part.items()} if "scalar" not in part else form(part["scalar"])
        if isinstance(part, list):
            return list(map(form, part))
        if isinstance(part, int | float | np.ndarray | np.generic):
            kinds.add(np.asarray(part).dtype.kind)
            return np.shape(part)
        return part

    layout = json.dumps(form(tree))
    return layout if "f" in kinds else None


def reseed(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    else:
        generator.seed(seed % 2**32)


def _encoded(value: Any, allowance: Iterator[int]) -> Any:
    kind = type(value)
    if next(allowance, None) is None:
        raise NotPlainError
    if kind in (bool, int, float, str, type(None)):
        return value
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.size <= MOST_NUMBERS:
        form = "array" if kind is np.ndarray else "scalar"
        if value.dtype.kind in "biuf" and value.itemsize <= 8:
            return {form: np.array(value)}
        if value.dtype.kind in "SU":
            return {form: np.frombuffer(value.tobytes(), np.uint8), "as": [value.dtype.str, list(value.shape)]}
    elif kind is getattr(sys.modules.get("torch"), "Tensor", None) and value.is_cpu and not value.requires_grad:
        return {"tensor": _encoded(value.numpy(), allowance)}
    elif kind is dict:
        return {"dict": [_encoded(item, allowance) for item in value.items()]}
    elif kind in _COLLECTIONS.values():
        items = [_encoded(item, allowance) for item in value]
        items = sorted(items, key=checksum) if kind in (set, frozenset) else items
        return {kind.__name__: items} | ({"maxlen": value.maxlen} if kind is deque else {})
    raise NotPlainError


def _decoded(tree: Any) -> Any:
    if not isinstance(tree, dict):
        return tree
    form, content = next(iter(tree.items()))
    if form in ("array", "scalar"):
        array = content.view(tree["as"][0]).reshape(tree["as"][1]) if "as" in tree else content
        return array.copy() if form == "array" else array[()]
    if form == "tensor":
        return sys.modules["torch"].from_numpy(_decoded(content))
    items = map(_decoded, content)
    return deque(items, tree["maxlen"]) if form == "deque" else _COLLECTIONS.get(form, dict)(items)


def _with_state(generator: Any, state: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    elif isinstance(generator, random.Random):
        generator.setstate((state[0], tuple(state[1].tolist()), state[2]))
    return generator
