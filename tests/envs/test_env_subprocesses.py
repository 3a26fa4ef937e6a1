import os
import subprocess
import sys
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import child_envs
import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium.envs.registration import EnvSpec
from test_env_batch import run, stored

import rlviz
from rlviz.core.errors import RlvizError
from rlviz.envs import EnvBatch, Environment
from rlviz.envs.notebook_envs import name_of
from rlviz.envs.vector import subprocess_envs
from rlviz.envs.vector.cores import free_cores
from rlviz.envs.vector.subprocess_envs import SubprocessEnvs
from rlviz.runs.store.folder import RunFolder
from rlviz.training import stopping

HILL = f"{child_envs.__file__}:Hill"


@pytest.fixture(autouse=True)
def no_child_is_left():
    before = set(psutil.Process().children())
    yield
    assert set(psutil.Process().children()) <= before


def batch_of(name, count=2, processes=2, **kwargs):
    return closing(subprocess_envs.spread(name, partial(Environment, name, kwargs), count, 0, processes))


def train(runs, name, processes, steps=900, **kwargs):
    settings = {"hidden": [8], "eval_every": 0, "record": "episodes", "num_envs": 3, "env_processes": processes}
    return rlviz.train("pg", HILL, steps=steps, settings=settings, env_kwargs=kwargs, runs=runs, name=name)


def test_children_give_the_same_steps_and_states_and_load_each_others():
    with batch_of(HILL, 5, 1) as alone, batch_of(HILL, 5, 3) as shared:
        assert (type(alone), type(shared), shared.spaces) == (EnvBatch, SubprocessEnvs, alone.spaces)
        expected, seen = run(alone, 40), run(shared, 40)
        np.testing.assert_equal(seen, expected)
        assert [array.dtype for array in seen[0][:-1]] == [array.dtype for array in expected[0][:-1]]
        assert np.any([step[3:5] for step in seen], axis=0).all()  # Each copy both terminated and was truncated.
        np.testing.assert_equal(shared.state(), alone.state())
        for source, target in [(alone, shared), (shared, alone)]:
            run(source, 11, seed=1)
            assert target.load(stored(source.state())) == []
            np.testing.assert_equal(run(target, 10, seed=2), run(source, 10, seed=2))
        with pytest.raises(RlvizError, match="holds 1 environments, but the run has 5"):
            shared.load({"episodes": alone.state()["episodes"][:1]})


def test_unseeded_chance_steps_in_children_and_resumes_inexactly():
    with batch_of(HILL, 3, seeded=False) as batch:
        run(batch, 3)
        assert (type(batch), batch.load(batch.state())) == (SubprocessEnvs, [0, 1, 2])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (
            "fail",
            r"^The environment's step\(\) raised ZeroDivisionError: the wheel came off \(child_envs.py, line \d+\)",
        ),
        pytest.param("crash", "died of signal 9", marks=pytest.mark.posix),
        ("quit", "exited with code 3"),
    ],
)
def test_a_fault_in_a_child_names_its_cause(fault, message):
    with batch_of(HILL, fault=fault, home=os.getpid()) as batch, pytest.raises(RlvizError, match=message) as caught:
        run(batch, 40)
    assert fault != "fail" or "child_envs.py" in str(caught.value.__cause__)


def test_a_child_knows_an_id_that_this_program_registered_and_its_output_is_relayed(monkeypatch, capsys):
    monkeypatch.setitem(gym.registry, "Hill-v0", EnvSpec("Hill-v0", child_envs.Hill))
    with batch_of("Hill-v0", fault="speak", home=os.getpid()) as batch:
        run(batch, 40)
    assert capsys.readouterr().out == "torch: False\nclosed\n"


def test_an_environment_that_only_this_process_has_steps_here(monkeypatch):
    class Local(child_envs.Hill):
        pass

    monkeypatch.setitem(gym.registry, "Local-v0", EnvSpec("Local-v0", Local))
    monkeypatch.setattr(child_envs, "SLOPE", 2.0)
    reasons = {name_of(Local): "notebook", "Local-v0": "imported", "child_envs:Hill": "behaves differently"}
    for name, reason in reasons.items():
        with batch_of(name) as batch:
            assert type(batch) is EnvBatch
            assert reason in batch.spaces.notes[-1]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can end a child that hangs in compiled code")
def test_a_script_runs_once_and_its_spinning_child_dies_with_it(tmp_path):
    (tmp_path / "script.py").write_text(f"""
import functools, os
from rlviz.envs import Environment
from rlviz.envs.vector import subprocess_envs
print("script", flush=True)
make = functools.partial(Environment, {HILL!r}, dict(fault="spin", home=os.getpid()))
batch = subprocess_envs.spread({HILL!r}, make, 2, 0, 2)
while True:
    batch.step(batch.masks.argmax(1))
""")
    environ = os.environ | {"PYTHONPATH": str(Path(rlviz.__file__).parents[1])}
    with subprocess.Popen([sys.executable, tmp_path / "script.py"], stdout=subprocess.PIPE, env=environ) as script:
        try:
            assert script.stdout.readline() == b"script\n"
            child = psutil.Process(int(script.stdout.readline()))
        finally:
            script.kill()
    with suppress(psutil.NoSuchProcess):
        deadline = time.monotonic() + 20
        while child.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                child.kill()
                pytest.fail("The child outlived its worker.")
            time.sleep(0.01)


@pytest.mark.posix
def test_ctrl_c_leaves_a_checkpoint_of_the_childrens_episodes(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, "cut", 2, fault="interrupt", home=os.getpid())
    cut = rlviz.open_run(tmp_path / "cut")
    assert (cut.status, 0 < cut.step < 900) == ("stopped", True)
    alone = train(tmp_path, "alone", 1, steps=cut.step)
    trees = [RunFolder(one.path).load_checkpoint().tree["trainer"] for one in (cut, alone)]
    np.testing.assert_equal(*({part: tree[part] for part in ("agent", "envs")} for tree in trees))


@pytest.mark.posix
def test_a_stop_works_while_a_child_hangs(tmp_path, monkeypatch):
    monkeypatch.setattr(stopping, "GRACE", 1.0)
    monkeypatch.setattr(subprocess_envs, "SECONDS_TO_CLOSE_IF_BUSY", 0.0)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, "hung", 2, fault="hang", home=os.getpid())
    state = RunFolder(tmp_path / "hung").state()
    assert (state.status, state.notes[-1]) == ("stopped", stopping.HUNG)


@pytest.mark.parametrize(("pause", "cores", "processes"), [(0, 8, 1), (0.02, 1, 1), (0.02, 2, 2), (0.02, 8, 3)])
def test_auto_spreads_a_slow_environment_over_the_free_cores(monkeypatch, pause, cores, processes):
    monkeypatch.setattr(subprocess_envs, "free_cores", lambda: cores)
    monkeypatch.setattr(subprocess_envs, "SLOW_STEP", 0.02)
    with batch_of(HILL, 3, "auto", pause=pause) as batch:
        assert getattr(batch, "processes", 1) == processes


@pytest.mark.parametrize(
    ("busy", "free"), [([0, 0, 0, 0], 3), ([100, 90, 5, 0], 1), ([100] * 4, 1), ([0, 0, 99, 0], 2)]
)
def test_free_cores_are_the_idle_ones_that_this_process_may_use(monkeypatch, busy, free):
    monkeypatch.setattr(psutil, "cpu_percent", lambda **_: busy)
    monkeypatch.setattr("rlviz.envs.vector.cores.allowed_cores", lambda: {0, 1, 2})
    monkeypatch.setattr("rlviz.envs.vector.cores.usable_cores", lambda: 3)
    assert free_cores() == free
