"""rlviz beside its peers on one CPU thread: python -m benchmarks.speed [PART...]

It needs the packages in benchmarks/requirements.txt. Times are CPU seconds.
"""

from typing import Annotated

import torch
import typer
from threadpoolctl import threadpool_limits

from benchmarks.speed import agents, learning_time, start, structures
from benchmarks.speed.timing import whole_run
from rlviz.agents.registry import AGENTS

PARTS = {
    "lookup": structures.lookup,
    "memory-size": agents.memory_size,
    "own-rules": agents.own_rules,
    "replay": structures.replay,
    "dqn": agents.dqn,
    "learning-time": learning_time.rows,
    "pictures": agents.pictures,
    "pg": agents.pg,
    "recording": agents.recording,
    "start": start.rows,
}


def main(parts: Annotated[list[str] | None, typer.Argument(help=f"Any of {', '.join(PARTS)}.")] = None) -> None:
    if unknown := set(parts or ()) - set(PARTS):
        raise typer.BadParameter(f"There is no part {unknown.pop()!r}.")
    torch.set_num_threads(1)
    with threadpool_limits(1):
        for agent in AGENTS:  # Imports and compiled kernels are paid for once, and by no part.
            whole_run(agent, agents.ENV, 3_000, {})
        for part in parts or PARTS:
            for row in PARTS[part]():
                print(row, flush=True)


typer.run(main)
