"""Small finished runs, trained once for all the dashboard's tests."""

import shutil

import pytest

import rlviz

SAMPLES = {
    "nec": ("rlviz/Maze-v0", 1_500, {"checkpoint_every": 500}),
    "dqn": ("CartPole-v1", 1_000, {"alpha": 0.6, "checkpoint_every": 250, "eval_every": 500, "warmup": 200}),
    "pg": ("rlviz/Cue-v0", 1_000, {"checkpoint_every": 500, "eval_every": 500, "recurrent": "gru"}),
}


@pytest.fixture
def add_run(tmp_path_factory, runs):
    """`add_run("dqn")` copies a finished run of that agent into `runs`, by default under the agent's name."""
    originals = tmp_path_factory.getbasetemp() / "sample-runs"

    def add(agent, name=None):
        if not (originals / agent).exists():
            env, steps, settings = SAMPLES[agent]
            rlviz.train(agent, env, steps=steps, settings=settings, device="cpu", runs=originals, name=agent)
        return rlviz.open_run(shutil.copytree(originals / agent, runs / (name or agent)))

    return add
