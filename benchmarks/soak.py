"""A worker's memory over ten times its preset's length: python -m benchmarks.soak nec

The buffers are cut to fill within the first fifth of the run. Someone is watching throughout.
"""

import tempfile
import time
from pathlib import Path

import psutil
import typer

from rlviz.agents.registry import agent_spec, make_config
from rlviz.training import launch

BUFFERS = {"nec": {"memory_capacity": 5_000, "replay_capacity": 10_000}, "dqn": {"replay_capacity": 10_000}, "pg": {}}


def main(agent: str, env: str = "CartPole-v1", times: int = 10) -> None:
    config = make_config(agent, env, settings=BUFFERS[agent] | {"eval_episodes": 1})
    usual = agent_spec(agent).preset(config.preset).steps
    with tempfile.TemporaryDirectory() as runs:
        folder = launch.start_run(config, Path(runs), None, (times + 1) * usual, "cpu")
        try:
            worker = psutil.Process((folder.state().worker or {})["pid"])
            for step in range(usual, (times + 1) * usual, usual):
                while (state := folder.state()).live and state.step < step:
                    folder.watch()
                    time.sleep(0.2)
                print(f"{agent} at step {step:,}: {worker.memory_info().rss / 1e6:.0f} MB", flush=True)
        finally:
            folder.log.send({"stop": None})
            while folder.state().live:
                time.sleep(0.2)


if __name__ == "__main__":
    typer.run(main)
