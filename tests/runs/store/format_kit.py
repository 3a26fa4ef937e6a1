"""Makes the sample runs of the present format version: `PYTHONPATH=. python tests/runs/store/format_kit.py`."""

import json
import shutil
import sqlite3
import time
import zlib
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import A2C

import rlviz
from rlviz.experiments.sweep import Place, Sweep, make_plan
from rlviz.experiments.sweep.record import News
from rlviz.figures import catalogue
from rlviz.memory import DND
from rlviz.runs.importing import import_path
from rlviz.runs.store import forks
from rlviz.runs.store.folder import RunFolder
from rlviz.runs.store.log import FORMAT_VERSION
from rlviz.runs.store.treefile import read_tree
from rlviz.sb3 import RlvizCallback
from rlviz.training import lifecycle
from rlviz.training.imitation import create_student
from rlviz.training.stored import StoredAgent

TESTS = Path(__file__).parents[2]
FIXTURES = TESTS / "fixtures"
PRESENT = FIXTURES / f"format-{FORMAT_VERSION}"
SMALL = {"hidden": [4], "eval_every": 250, "eval_episodes": 1, "checkpoint_every": 0}
REPLAYING = SMALL | {"warmup": 10, "replay_capacity": 30, "batch_size": 4, "train_every": 8, "n_step": 3}
NEC = REPLAYING | {"memory_capacity": 3, "key_size": 2, "neighbours": 3, "consolidate_every": 200}
PG = SMALL | {"recurrent": "lstm", "recurrent_size": 3, "episodes_per_update": 2}
TINY_CNN = [{"type": "conv", "filters": 1, "kernel": 4, "stride": 20}, {"type": "batch_norm"}, {"type": "flatten"}]
PONG = REPLAYING | {"layers": TINY_CNN, "replay_capacity": 4, "n_step": 1, "eval_every": 0, "record": "episodes"}
PONG |= {"standardize_pixels": False}  # Their statistics would take megabytes.
OBSERVATIONS = {
    "rlviz/Maze-v0": [[0, 0], [1, 0]],
    "rlviz/Chain-v0": [0, 1, 2],
    "rlviz/Cue-v0": [[1, 0, 0], [0, 0.5, 0], [0, -0.5, 0], [0, 0, 1]],
    "ALE/Pong-v5": [[0], [255, 0, 40, 90, 7]],
}
UNNAMED = {"root", "findings", "sums", "pending", "settings", "signals"}
"""Their keys name signals, settings or findings, which a release may add to without a new format, or shape a tree."""


def make_runs(root):
    """Each ends in mid-episode, past a change. Episodes are short, since a video has a picture for each step.

    The costlier signals first come at step 500.
    """

    def train(agent, env, name, settings, **arguments):
        return rlviz.train(agent, env, 59, 0, settings, "default", arguments, "cpu", root, name)

    nec = train("nec", "rlviz/Maze-v0", "nec", NEC | {"max_episode_steps": 3})
    nec.forget(nec.memory()["id"][:2])
    nec.set(write_rate=0.5)
    nec.resume(503).set(neighbours=2)

    chain = {"length": 3}
    options = {"steps": 503, "preset": "default", "settings": REPLAYING, "env_kwargs": chain}
    plan = make_plan("dqn", "rlviz/Chain-v0", {"alpha": [0.6, 0]}, 1, **options)
    sweep = Sweep(root, "dqn", plan, Place(), time.time())
    sweep.path.mkdir(parents=True)
    sweep.save()
    sweep.tell(News())
    dqn = train("dqn", "rlviz/Chain-v0", sweep.runs[0], REPLAYING | {"alpha": 0.6}, **chain)
    dqn.set(prioritization="rank")
    forks.fork(RunFolder(dqn.resume(503).path), "control", at=59, control=True)

    pg = train("pg", "rlviz/Cue-v0", "pg", PG, delay=2)
    pg.set(entropy_bonus=0.1)
    folder, trainer = create_student(RunFolder(pg.resume(503).path), "student", 50, PG | {"record": "episodes"})
    lifecycle.work(folder, 30, trainer=trainer)

    train("dqn", "ALE/Pong-v5", "pong", PONG | {"max_episode_steps": 25})

    make_evaluated_runs(root)
    import_path(TESTS / "logs/sb3/ppo", root, "imported")

    memory = DND(actions=2, key_size=2, capacity=3, neighbours=2)
    with rlviz.track("own", "CartPole-v1", 0, {"gamma": 0.9}, root, "tracked") as tracker:
        tracker.slider("epsilon", 0.1, low=0.0, high=1.0)
        tracker.watch(network=torch.nn.Linear(2, 2), priorities=lambda: np.arange(1.0, 5.0), memory=memory)
        tracker.run.set(epsilon=0.2)
        for step in tracker.steps(40):
            memory.write(step % 2, torch.tensor([[step, 1.0]]), torch.tensor([0.5]))
            tracker.log(loss=1 / (1 + step))
            if step % 10 == 9:
                tracker.episode(step, 10, {"cost": 1.0})


def make_evaluated_runs(root):
    """One of ours and one of the callback's, each beside a reference. Any function of an observation serves as that."""
    settings = REPLAYING | {"eval_every": 20, "eval_episodes": 2, "max_episode_steps": 6, "final_episodes": 3}
    references = {"rule": "numpy:count_nonzero"}
    rlviz.train("dqn", "rlviz/Chain-v0", 107, 1, settings, "default", {"length": 3}, "cpu", root, "beside", references)

    def chain():
        return gym.make("rlviz/Chain-v0", length=3)

    callback = RlvizCallback("callback", root, chain(), references={"rule": np.count_nonzero}, eval_every=20)
    A2C("MlpPolicy", chain(), policy_kwargs={"net_arch": [4]}, seed=0, device="cpu").learn(100, callback)
    (root / "callback" / "best_model.zip").unlink()  # It holds pickles, and rlviz never reads it.


def contents(run, observations):
    """All that a run holds, as JSON, with its agent's answers to these observations. A picture is given as a tile."""
    folder = RunFolder(run.path)
    found = {"status": run.status, "step": run.step, "settings": run.settings, "notes": folder.state().notes}
    tables = ["episodes", "metrics", "changes"]
    if run.path.name == "tracked":
        tables.append("memory")
    elif folder.state().offers("checkpoints"):
        agent, policy = folder.state().config.agent, run.policy()
        tables += {"nec": ["memory"], "dqn": ["replay"], "pg": []}[agent]
        if folder.spaces.is_image:
            observations = [np.resize(np.uint8(tile), folder.spaces.shape) for tile in observations]
        # The keys of weights() may change between releases.
        found["weights"] = sorted(float(np.abs(array).sum()) for array in run.weights().values())
        found["actions"] = [int(policy.act(observation)) for observation in observations]
        if agent == "pg":
            policy, spaces = StoredAgent(folder).current().policy(), folder.spaces
            decisions = (policy.decide(spaces.encode(one), spaces.encode_mask(None)) for one in observations)
            found["probabilities"] = [decision.reasons["probabilities"].tolist() for decision in decisions]
        else:
            found["q_values"] = [run.q_values(observation).tolist() for observation in observations]
    paths = sorted(run.path.rglob("*.safetensors"))
    found["trees"] = {path.relative_to(run.path).as_posix(): _gist(read_tree(path)) for path in paths}
    return found | {table: getattr(run, table)().to_dict("list") for table in tables}


def layout(root):
    """The kind of each thing stored under `root`, by its place. What is None or empty has no kind to tell."""
    stored = {path.name: json.loads(path.read_bytes()) for path in root.glob(".sweeps/*/*.json")}
    for path in root.glob("*/run.db"):
        folder = RunFolder(path.parent)
        with closing(sqlite3.connect(path)) as db:
            schema = [sql for (sql,) in db.execute("SELECT sql FROM sqlite_master ORDER BY name")]
        facts, checkpoints = folder.log.facts(), folder.checkpoints.files()
        # The clock decides which other checkpoints there are.
        shelved = [*checkpoints[:1], *checkpoints[-1:], *(f for f in folder.history.files() if f.step == facts["step"])]
        paths = [*(file.path for file in shelved), *folder.path.glob("*.safetensors")]
        trees = {one.relative_to(folder.path).as_posix(): read_tree(one) for one in paths}
        stored[folder.name] = {"schema": dict.fromkeys(schema), "facts": facts} | trees
    return dict(_kinds("", stored))


def _kinds(place, node):
    if isinstance(node, dict) and node and place.rpartition("/")[2] not in UNNAMED:
        yield place, sorted(node, key=str)
        for key, child in node.items():
            yield from _kinds(f"{place}/{key}", child)
    elif isinstance(node, list):
        yield place, "list"
        for index, child in enumerate(node):
            yield from _kinds(f"{place}/{index}", child)
    elif isinstance(node, np.ndarray) and node.size:
        yield place, f"{node.dtype} array of rank {node.ndim}"
    elif isinstance(node, str | int | float):
        yield place, "text" if isinstance(node, str) else "number"


def _gist(tree):
    gist = {key: tree[key] for key in ("step", "rows", "return", "marks") if key in tree}
    return gist | ({"frames": zlib.crc32(tree["frames"])} if "frames" in tree else {})


def _record(run):
    state, observations, figures = RunFolder(run.path).state(), [], ["return"]
    if state.offers("checkpoints"):
        observations = OBSERVATIONS[state.config.env]
    if state.step >= 500 and (run.path / "episode.safetensors").exists():
        figures += ["loss", *catalogue.charts_of(state)]
    return {"observations": observations, "figures": figures} | contents(run, observations)


def main():
    PRESENT.mkdir(parents=True)  # A released version's runs are never made again.
    make_runs(PRESENT)
    for path in PRESENT.glob("*/run.db"):
        for file in RunFolder(path.parent).history.files()[1:-1]:
            file.path.unlink()
        lines = [f"{json.dumps(key)}: {json.dumps(part)}" for key, part in _record(rlviz.open_run(path.parent)).items()]
        (PRESENT / f"{path.parent.name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
        shutil.rmtree(path.parent / ".live", ignore_errors=True)


if __name__ == "__main__":
    main()
