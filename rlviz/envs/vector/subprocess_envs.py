"""Splits a batch of environments between the training process (the worker) and subprocesses.

Each process steps an ordinary `EnvBatch`, so the results are the same as in a single process.
"""

import os
import pickle
import signal
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from itertools import chain, pairwise
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from rlviz.core import system
from rlviz.core.errors import RlvizError
from rlviz.core.processes import Channel, Child, ChildDiedError, child_variables
from rlviz.core.tree import Tree
from rlviz.envs.environment import Environment
from rlviz.envs.notebook_envs import is_held
from rlviz.envs.vector.batch import EnvBatch, Step, episodes_in
from rlviz.envs.vector.cores import free_cores

SLOW_STEP = 250e-6
"""The seconds per step below which `auto` uses no subprocesses, since messaging one takes about as long."""
SPARE_STEPS, SPARE_SECONDS = 20, 0.1
SECONDS_TO_CLOSE = 10.0
SECONDS_TO_CLOSE_IF_BUSY = 1.0
"""A shorter wait for subprocesses that have not answered their last request, since they may be hung."""
NOT_IMPORTABLE = "Its code is not in a module that can be imported."
MakeEnv = Callable[[], Environment]


class SubprocessEnvs:
    """A batch of environments in several processes, with `EnvBatch`'s interface.

    After an error it can only be closed.
    """

    def __init__(
        self, name: str, make: MakeEnv, count: int, seed: int, processes: int, played: Tree, repeats: int = 1
    ) -> None:
        """`played` is a spare copy's state, which each subprocess replays to verify that its environment matches."""
        # The first share is the worker's, and never the largest, since the worker also handles the messages.
        self._shares = [range(*ends) for ends in pairwise(count * n // processes for n in range(processes + 1))]
        self._children: list[Child] = []
        self._busy = True
        pickled = _pickled(name, make)
        threads = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", "1"), "OPENBLAS_NUM_THREADS": "1"}
        variables = child_variables(sys.path) | threads
        with ExitStack() as stack:
            stack.callback(self._dismiss_children)
            for share in self._shares[1:]:
                child = Child(_step_share, os.getpid(), pickled, share, seed, repeats, played, variables=variables)
                child.end_with_us(at_once=True)
                self._children.append(child)
            self._own = stack.enter_context(closing(EnvBatch(make, len(self._shares[0]), seed, repeats)))
            # An unseeded environment fails to replay in any process, so only a failure in a child alone is an error.
            if not all(self._collect()) and _replays(make, played):
                raise RlvizError("It behaves differently there, so this program must have changed it.")
            self._closing = stack.pop_all()
        self.spaces, self.first, self.processes = self._own.spaces, self._own.first, processes
        self.side_by_side = len(self._shares[-1])

    def step(self, actions: np.ndarray) -> Step:
        *arrays, finished = zip(*self._call("step", self._split(actions)), strict=True)
        return Step._make([*map(np.concatenate, arrays), list(chain(*finished))])

    def raw_observations(self) -> list[Any]:
        return list(chain(*self._call("raw_observations")))

    def state(self) -> Tree:
        return {"episodes": [episode for state in self._call("state") for episode in state["episodes"]]}

    def load(self, state: Tree) -> list[int]:
        shares = self._split(episodes_in(state, self._shares[-1].stop))
        return list(chain(*self._call("load", [{"episodes": episodes} for episodes in shares])))

    @property
    def between_episodes(self) -> bool:
        return self._own.between_episodes

    @contextmanager
    def lent(self) -> Iterator[Environment]:
        try:
            with self._own.lent() as env:
                yield env
        finally:
            self._gather()

    def adopt(self, state: Tree) -> None:
        self._call("adopt", [state] * self.processes)

    def close(self) -> None:
        self._closing.close()

    def _dismiss_children(self) -> None:
        deadline = time.monotonic() + (SECONDS_TO_CLOSE_IF_BUSY if self._busy else SECONDS_TO_CLOSE)
        for child in self._children:  # So that they all close their environments at once.
            child.hang_up()
        for child in self._children:
            child.close(deadline - time.monotonic())

    def _split(self, items: Sequence[Any] | np.ndarray) -> list[Any]:
        return [items[share.start : share.stop] for share in self._shares]

    def _call(self, method: str, *arguments: list[Any]) -> list[Any]:
        """Calls a method of every share's batch. Each argument, like the result, has an item for each share."""
        self._busy = True
        for index, child in enumerate(self._children, 1):
            child.send((method, [argument[index] for argument in arguments]))
        return [getattr(self._own, method)(*(argument[0] for argument in arguments)), *self._collect()]

    def _collect(self) -> tuple[Any, ...]:
        try:
            answers = [child.receive() for child in self._children]
        except ChildDiedError as death:
            raise RlvizError(f"A process that steps the environment {death}.") from None
        self._busy = False
        results, self._their_observations, self._their_masks = zip(*answers, strict=True)
        self._gather()
        return results

    def _gather(self) -> None:
        self.observations = np.concatenate([self._own.observations, *self._their_observations])
        self.masks = np.concatenate([self._own.masks, *self._their_masks])


def spread(
    name: str, make: MakeEnv, count: int, seed: int, processes: int | Literal["auto"], repeats: int = 1
) -> EnvBatch | SubprocessEnvs:
    """Make a batch of `count` copies of an environment, in this process or in several.

    With `processes="auto"`, a slow environment gets a process for each idle core.
    """
    if count == 1 or processes == 1:
        return EnvBatch(make, count, seed, repeats)
    seconds, played = _play_spare(make)
    if processes == "auto":
        processes = free_cores() if seconds >= SLOW_STEP else 1
    if processes == 1:
        return EnvBatch(make, count, seed, repeats)
    try:
        return SubprocessEnvs(name, make, count, seed, min(processes, count), played, repeats)
    except (RlvizError, OSError) as error:  # If this process cannot make it either, that is raised below.
        note = f"The environment cannot be made in other processes, so its copies step in turn. {error}"
    batch = EnvBatch(make, count, seed, repeats)
    batch.spaces = replace(batch.spaces, notes=(*batch.spaces.notes, note))
    return batch


def _step_share(
    worker: Channel, worker_pid: int, pickled: bytes, share: range, seed: int, repeats: int, played: Tree
) -> None:
    """A subprocess's main loop: serve calls on its batch until the worker disconnects.

    Each answer also carries the batch's current observations and masks.
    """
    system.end_with(worker_pid)
    # A scheduler signals every process of a job, but the worker needs this one for its last checkpoint.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    try:
        make, registered = pickle.loads(pickled)
    except (AttributeError, ImportError) as error:
        raise RlvizError(NOT_IMPORTABLE) from error
    gym.registry.update(registered)
    result = _replays(make, played)
    with closing(EnvBatch(make, len(share), seed, repeats, first=share.start)) as batch, suppress(EOFError):
        while True:
            worker.send((result, batch.observations, batch.masks))
            method, arguments = worker.receive()
            result = getattr(batch, method)(*arguments)


def _play_spare(make: MakeEnv) -> tuple[float, Tree]:
    """Play a few steps on a spare copy, and return the median seconds per step and the copy's final state.

    The time is by the wall clock, since an environment may spend it waiting.
    """
    rng = np.random.default_rng(0)
    times: list[float] = []
    with closing(EnvBatch(make, 1, seed=0)) as spare:
        with suppress(RlvizError):  # If the run meets this fault too, it reports it with its step.
            while len(times) < SPARE_STEPS and sum(times) < SPARE_SECONDS:
                action, started = spare.spaces.action_space.sample(rng, spare.masks[0]), time.perf_counter()
                spare.step(np.array([action]))
                times.append(time.perf_counter() - started)
        return statistics.median(times or [0.0]), spare.state()


def _replays(make: MakeEnv, played: Tree) -> bool:
    with closing(EnvBatch(make, 1, seed=0)) as spare:
        return not spare.load(played)


def _pickled(name: str, make: MakeEnv) -> bytes:
    """What a child needs to make the environment, with its entry in the registry, which a script may have added."""
    if is_held(name):
        raise RlvizError("It was defined in a notebook or a script: put it in a file of its own.")
    try:
        return pickle.dumps((make, {name: gym.registry[name]} if name in gym.registry else {}))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise RlvizError(NOT_IMPORTABLE) from error
