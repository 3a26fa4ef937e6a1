"""A batch shared between the worker and its subprocesses. Each steps a plain `EnvBatch`, so the results are its own."""

import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import chain, pairwise
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from rlviz.envs.environment import Environment
from rlviz.envs.notebook_envs import is_held
from rlviz.envs.vector.batch import EnvBatch, Step, episodes_in
from rlviz.envs.vector.cores import free_cores
from rlviz.envs.vector.subprocesses import Child, dismiss
from rlviz.envs.vector.trial import Trial
from rlviz.errors import RlvizError
from rlviz.tree import Tree


class _NotElsewhereError(Exception):
    """Another process cannot make this environment."""


class SubprocessEnvs:
    """Has the members of an `EnvBatch`. After an error, all that is left to do with it is to close it."""

    observations: np.ndarray
    masks: np.ndarray

    def __init__(
        self, name: str, make: Callable[[], Environment], count: int, seed: int, processes: int, trial: Trial
    ) -> None:
        # The first share is the worker's, and never the largest, since the worker also has the messages to see to.
        self._shares = [range(*ends) for ends in pairwise(count * n // processes for n in range(processes + 1))]
        self._children: list[Child] = []
        parcel = _parcel(name, make)
        with ExitStack() as stack:
            stack.callback(dismiss, self._children)
            for share in self._shares[1:]:
                self._children.append(Child())
                self._children[-1].ask("start", parcel, share, seed, trial)
            self._own = stack.enter_context(closing(EnvBatch(make, len(self._shares[0]), seed)))
            try:
                repeated = self._collect(True)
            except RlvizError as error:
                raise _NotElsewhereError(error) from error
            # An environment with unseeded chance repeats nowhere, and is none the worse for being in a child.
            if not all(repeated) and trial.repeats(make):
                raise _NotElsewhereError("It behaves differently there, so this program must have changed it.")
            self._closing = stack.pop_all()
        self.spaces, self.first, self.processes = self._own.spaces, self._own.first, processes
        self.side_by_side = len(self._shares[-1])

    def step(self, actions: np.ndarray) -> Step:
        own, *theirs = self._split(actions)
        for child, share in zip(self._children, theirs, strict=True):
            child.ask("step", share.tolist())
        *arrays, finished = zip(*self._collect(self._own.step(own)), strict=True)
        return Step._make([*map(np.concatenate, arrays), list(chain(*finished))])

    def state(self) -> Tree:
        for child in self._children:
            child.ask("state")
        states = [self._own.state(), *(child.answer() for child in self._children)]
        return {"episodes": [episode for state in states for episode in state["episodes"]]}

    def load(self, state: Tree) -> list[int]:
        own, *theirs = self._split(episodes_in(state, self._shares[-1].stop))
        for child, episodes in zip(self._children, theirs, strict=True):
            child.ask("load", {"episodes": episodes})
        return list(chain(*self._collect(self._own.load({"episodes": own}))))

    @property
    def between_episodes(self) -> bool:
        return self._own.between_episodes

    @contextmanager
    def lent(self) -> Iterator[Environment]:
        try:
            with self._own.lent() as env:
                yield env
        finally:
            theirs = slice(len(self._shares[0]), None)
            self.observations = np.concatenate([self._own.observations, self.observations[theirs]])
            self.masks = np.concatenate([self._own.masks, self.masks[theirs]])

    def adopt(self, state: Tree) -> None:
        for child in self._children:
            child.ask("adopt", state)
        self._own.adopt(state)
        self._collect(None)

    def close(self) -> None:
        self._closing.close()

    def _split(self, items: Sequence[Any] | np.ndarray) -> list[Any]:
        return [items[share.start : share.stop] for share in self._shares]

    def _collect(self, own_result: Any) -> tuple[Any, ...]:
        """Every share's result, in order. Notes where the environments now stand."""
        own = own_result, self._own.observations, self._own.masks
        results, observations, masks = zip(own, *(child.answer() for child in self._children), strict=True)
        self.observations, self.masks = np.concatenate(observations), np.concatenate(masks)
        return results


def spread(
    name: str, make: Callable[[], Environment], count: int, seed: int, processes: int | Literal["auto"]
) -> EnvBatch | SubprocessEnvs:
    """`count` copies of the environment of that name, in as many processes as are asked for or as pay."""
    if count == 1 or processes == 1 or os.name != "posix":
        return EnvBatch(make, count, seed)
    trial = Trial.of(make)
    if processes == "auto":
        processes = trial.best_processes(count, count)
        if processes > 1:  # Only then is it worth a wait to see how busy the machine is.
            processes = trial.best_processes(count, free_cores())
    if processes == 1:
        return EnvBatch(make, count, seed)
    try:
        return SubprocessEnvs(name, make, count, seed, min(processes, count), trial)
    except (_NotElsewhereError, OSError) as error:
        note = f"The environment cannot be made in other processes, so its copies step in turn. {error}"
    batch = EnvBatch(make, count, seed)
    batch.spaces = replace(batch.spaces, notes=(*batch.spaces.notes, note))
    return batch


def _parcel(name: str, make: Callable[[], Environment]) -> bytes:
    """What a child needs to make the environment, with its entry in the registry, which a script may have added."""
    if is_held(name):
        raise _NotElsewhereError("It was defined in a notebook or a script: put it in a file of its own.")
    try:
        return pickle.dumps((make, {name: gym.registry[name]} if name in gym.registry else {}))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise _NotElsewhereError("Its code is not in a module that can be imported.") from error
