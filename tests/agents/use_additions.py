"""What test_a_new_agent.py does, as a user, inside its copy of the package."""

import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
from streamlit import config
from streamlit.testing.v1 import AppTest

import rlviz
from rlviz.ui import server

QUICK = {"eval_every": 0, "final_episodes": 0}


def command(*arguments):
    subprocess.run([sys.executable, "-m", "rlviz", *map(str, arguments)], check=True)


def exported_actions(run, observations):
    command("export", run.path, "--format", "onnx", "--out", "policy.onnx")
    return onnxruntime.InferenceSession("policy.onnx").run(["action"], {"observation": observations})[0].tolist()


def lab(**query):
    app = AppTest.from_file(str(server.APP), default_timeout=120)
    app.query_params.update(query)
    app.switch_page("pages/lab.py").run()
    assert not app.exception
    return app


def agent():
    os.environ[server.RUNS_VARIABLE] = "runs"
    config.set_option("server.address", "127.0.0.1")
    form = lab()
    form.session_state["form/agent"] = "tabular"
    form.run()
    assert {"epsilon", "gamma"} <= {field.label for field in form.text_input}

    run = rlviz.train("tabular", "FrozenLake-v1", 3_000, env_kwargs={"is_slippery": False}, settings=QUICK)
    assert run.evaluate(3).tolist() == [1, 1, 1]
    assert np.isclose(run.q_values(0).max(), 0.9**5, atol=0.01)
    assert exported_actions(run, np.arange(16)) == [run.act(cell) for cell in range(16)]

    page = lab(run=run.path.name)
    assert len(page.select_slider) >= 2
    assert "exploding gradients" in " ".join(one.proto.body for one in page.get("html")).lower()
    run.set(epsilon=1.0)
    assert run.resume(3_500).episodes().query("step > 3_100")["return"].mean() < 0.3

    command("sweep", "tabular", "FrozenLake-v1", "--grid", "epsilon=0.1,0.5", "--seeds", 1, "--steps", 20, "--jobs", 1)
    trials = [rlviz.open_run(path) for path in sorted(Path("runs").glob("*epsilon=*"))]
    assert [(trial.step, trial.settings["epsilon"]) for trial in trials] == [(20, 0.1), (20, 0.5)]


class Side(gym.Env):
    """One step: name the side of the picture that holds the dot."""

    observation_space = gym.spaces.Box(0, 255, (8, 8, 1), np.uint8)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        picture, (row, self.column) = np.zeros((8, 8, 1), np.uint8), self.np_random.integers(8, size=2)
        picture[row, self.column] = 255
        return picture, {}

    def step(self, action):
        return np.zeros((8, 8, 1), np.uint8), float(action == self.column // 4), True, False, {}


def layer():
    layers = [{"type": "max_pool"}, {"type": "dense", "units": 16}]
    run = rlviz.train("dqn", Side, 600, settings=QUICK | {"layers": layers, "warmup": 50, "learning_rate": 0.01})
    assert run.weights()["body.dense1.weight"].shape == (16, 4 * 4)
    assert run.evaluate(20).mean() == 1
    pictures = np.array([Side().reset(seed=seed)[0] for seed in range(10)])
    assert exported_actions(run, pictures) == [run.act(picture) for picture in pictures]


if __name__ == "__main__":
    assert Path(rlviz.__file__).is_relative_to(Path.cwd())
    {"agent": agent, "layer": layer}[sys.argv[1]]()
