"""A few steps on a spare copy of an environment, and how many processes they show to be worth starting."""

import math
import statistics
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Self

import numpy as np

from rlviz.envs.environment import Environment
from rlviz.envs.vector.batch import EnvBatch
from rlviz.errors import RlvizError
from rlviz.tree import Tree

MOST_STEPS = 20
MOST_SECONDS = 0.1

# Round figures, in seconds, for what a batch's step spends on its children.
WAKING = 100e-6
PER_CHILD = 60e-6
PER_BYTE = 1e-9
LEAST_SAVING = 25e-6
"""For each environment's step. Less is lost beside the agent's own work, and would not repay a child's start."""


@dataclass(frozen=True)
class Trial:
    seconds: float
    """The median step, by the wall clock, since an environment may spend it waiting."""
    nbytes: int
    played: Tree

    @classmethod
    def of(cls, make: Callable[[], Environment]) -> Self:
        rng = np.random.default_rng(0)
        times: list[float] = []
        with closing(EnvBatch(make, 1, seed=0)) as spare:
            with suppress(RlvizError):  # If the run meets this fault too, it reports it with its step.
                while len(times) < MOST_STEPS and sum(times) < MOST_SECONDS:
                    action, started = rng.choice(np.flatnonzero(spare.masks), 1), time.perf_counter()
                    spare.step(action)
                    times.append(time.perf_counter() - started)
            return cls(statistics.median(times or [0.0]), spare.spaces.nbytes, spare.state())

    def repeats(self, make: Callable[[], Environment]) -> bool:
        """Whether a new copy, in the process that asks, answers the same actions in the same way."""
        with closing(EnvBatch(make, 1, seed=0)) as spare:
            return not spare.load(self.played)

    def best_processes(self, count: int, cores: int) -> int:
        """The fewest processes, the worker's included, that step `count` copies soonest."""

        def seconds(processes: int) -> float:
            sent = (count - count // processes) * self.nbytes
            talk = WAKING + (processes - 1) * PER_CHILD + sent * PER_BYTE
            return math.ceil(count / processes) * self.seconds + (talk + count * LEAST_SAVING if processes > 1 else 0)

        return min(range(1, min(count, cores) + 1), key=seconds)
