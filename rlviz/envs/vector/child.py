"""The program that steps a share of a batch: `python -m rlviz.envs.vector.child SOCKET`. It imports no PyTorch."""

import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from multiprocessing.connection import Connection
from typing import Any

import gymnasium as gym
import numpy as np

from rlviz.envs.environment import Environment
from rlviz.envs.vector.batch import EnvBatch
from rlviz.envs.vector.trial import Trial
from rlviz.errors import RlvizError
from rlviz.tree import Tree


class Share(ExitStack):
    """The requests that a child answers. Those that move the environments also tell where they now stand."""

    def start(self, parcel: bytes, share: range, seed: int, trial: Trial) -> tuple[Any, ...]:
        make: Callable[[], Environment]
        try:
            make, registered = pickle.loads(parcel)
        except (AttributeError, ImportError) as error:
            raise RlvizError("Its code is not in a module that can be imported.") from error
        gym.registry.update(registered)
        repeated = trial.repeats(make)
        self._batch = self.enter_context(closing(EnvBatch(make, len(share), seed, first=share.start)))
        return self._with_place(repeated)

    def step(self, actions: list[int]) -> tuple[Any, ...]:
        return self._with_place(self._batch.step(np.array(actions)))

    def state(self) -> Tree:
        return self._batch.state()

    def load(self, state: Tree) -> tuple[Any, ...]:
        return self._with_place(self._batch.load(state))

    def adopt(self, state: Tree) -> tuple[Any, ...]:
        self._batch.adopt(state)
        return self._with_place(None)

    def _with_place(self, result: Any) -> tuple[Any, ...]:
        return result, self._batch.observations, self._batch.masks


def serve(connection: Connection) -> None:
    """Until the worker hangs up. Each answer is a result, or an error's message with its traceback."""
    with Share() as share, suppress(EOFError, ConnectionError):
        while True:
            method, arguments = connection.recv()
            try:
                answer = getattr(share, method)(*arguments), ""
            except RlvizError as error:
                answer = str(error), traceback.format_exc()
            connection.send_bytes(pickle.dumps(answer, pickle.HIGHEST_PROTOCOL))


if __name__ == "__main__":
    # A scheduler signals every process of a job, but the worker needs this one for its last checkpoint.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    worker = Connection(int(sys.argv.pop()))
    # If a process that the environment starts kept the socket open, the worker could not see this one die.
    os.set_inheritable(worker.fileno(), False)
    os.register_at_fork(after_in_child=worker.close)
    serve(worker)
