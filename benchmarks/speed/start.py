"""How long a command with next to nothing to do takes, beside the import of PyTorch."""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryDirectory

from benchmarks.speed.timing import Row, in_turn, timed
from rlviz.agents.registry import AGENTS
from rlviz.core.processes import child_variables

MOST_IMPORTS = 1.5
"""A command may take this many times as long as the import."""


def children_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def rows() -> Iterator[Row]:
    """CPU seconds of whole processes. The first of each is not counted, since it may compile bytecode and kernels."""
    with TemporaryDirectory() as folder:
        variables = os.environ | child_variables() | {"PYTHONDONTWRITEBYTECODE": ""}

        def python(*arguments: str) -> float:
            options = {"cwd": folder, "env": variables, "check": True, "stdout": subprocess.DEVNULL}
            return timed(partial(subprocess.run, [sys.executable, *arguments], **options), clock=children_seconds)

        commands = [f"train {agent} CartPole-v1 --steps 10" for agent in AGENTS] + ["eval runs/nec-cartpole-1"]
        measures = [partial(python, "-m", "rlviz", *command.split()) for command in commands]
        measures.append(partial(python, "-c", "import torch"))
        in_turn(*measures, rounds=1)
        *ours, theirs = in_turn(*measures, rounds=7)
    for command, seconds in zip(commands, ours, strict=True):
        yield Row(f"rlviz {command}, beside import torch", seconds, theirs, 1 / MOST_IMPORTS)
