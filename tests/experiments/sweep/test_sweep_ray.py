import os
import socket
import sys
import warnings
from contextlib import contextmanager, suppress

import psutil
import pytest
from run_kit import assert_same_run, until

import rlviz
from rlviz.experiments.sweep import Place, make_plan
from rlviz.experiments.sweep.ray.transfer import copy_code, copy_environment
from rlviz.experiments.sweep.runner import run_sweep
from rlviz.training.evaluation.references import policies_of
from tests.experiments.sweep.sweep_kit import alive, ended


def hosts_of(processes):
    """Every address on which they listen, or to which they talk."""
    hosts = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            hosts |= {end.ip for link in process.net_connections() for end in (link.laddr, link.raddr) if end}
    return {host.removeprefix("::ffff:") for host in hosts}


@contextmanager
def sweep_on_ray(desk, *options):
    """Ray allows its own agent a fixed 15 seconds to start. That failure alone is tried again, and with a warning."""
    for _ in range(3):
        with desk.sweep("--ray=local", *options) as process:
            if desk.holds(process):
                yield process
                return
            output, status = ended(process)
        assert (status, "Ray gives up on a very busy machine" in output) == (2, True), output
        warnings.warn(output, stacklevel=1)
    pytest.fail(f"Ray did not start in three tries. {output}")


def test_ray_gives_the_results_of_this_machine_even_when_a_worker_is_killed(desk):
    begun = desk.train(0.01, 0, 120, name="far-learning_rate=0.01-seed0").episodes()
    for order in ("hold", "break"):
        (desk.path / order).touch()
    with sweep_on_ray(desk, "--seeds=2", "--steps=260", "--name=far") as process:
        victim, started = desk.holder(process), process.children(recursive=True)
        assert victim in started
        assert {"127.0.0.1"} <= hosts_of([process, *started]) <= {"127.0.0.1", "::1"}
        assert victim.environ()["RAY_USAGE_STATS_ENABLED"] == "0"
        lines = [" ".join(one.cmdline()) for one in process.children()]
        assert any("raylet" in line for line in lines)
        assert not any("dashboard/dashboard.py" in line for line in lines), "it probes the clouds' metadata addresses"
        victim.kill()
        output, status = ended(process)
    assert until(lambda: not alive(started))
    assert status == 1, output
    assert "3 of 4 trials done, 1 failed." in output
    assert "the wheel came off" in output
    assert [pid for pid, file in desk.visitors().items() if file == str(desk.file)] == [os.getpid()], "a copy travels"

    runs = {(r, s): rlviz.open_run(desk.runs / f"far-learning_rate={r}-seed{s}") for r in (0.01, 0.1) for s in (0, 1)}
    assert sorted(run.status for run in runs.values()) == ["failed", "finished", "finished", "finished"]
    assert runs[0.01, 0].episodes().head(len(begun)).equals(begun), "it went on, and did not start again"
    for (rate, seed), run in runs.items():
        assert run._folder.state().config.env == desk.env
        if run.status == "finished":
            assert_same_run(run, desk.train(rate, seed, 260))
        assert_same_run(run.resume(300), desk.train(rate, seed, 300))


@pytest.mark.parametrize("env", ["{home}/world.py:World", "world:World"])
def test_an_environment_takes_along_what_it_names_and_nothing_else(tmp_path, monkeypatch, env):
    home, sent = tmp_path / "home", tmp_path / "sent"
    needed = {
        "world.py": "import random, numpy, rules\ndef load():\n  from parts.tiles import tile\n  open('maps/a.txt')",
        "rules.py": f"import world\n'{'x' * 5000}', '', '.', '../above.txt', '\\0'",
        "parts/__init__.py": "",
        "parts/tiles.py": "not Python (",
        "maps/a.txt": "",
        "maps/b.txt": "",
    }
    for name, text in (needed | {"random.py": "", "notes.txt": "", "other.py": "", "../above.txt": ""}).items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    monkeypatch.chdir(home)
    given = env.format(home=home), ["maps/b.txt", 3]
    assert copy_environment(*given, sent) == env.removeprefix("{home}/")
    assert {str(path.relative_to(sent)) for path in sent.rglob("*") if path.is_file()} == needed.keys()
    monkeypatch.setattr("rlviz.experiments.sweep.ray.transfer.LARGEST_ENVIRONMENT", 1000)
    with pytest.raises(rlviz.RlvizError, match=r"rules\.py, the environment's files are over the limit"):
        copy_environment(*given, sent)


def test_the_test_environment_the_rules_and_swept_tables_travel_too(tmp_path, monkeypatch):
    home, sent = tmp_path / "home", tmp_path / "sent"
    files = ["world.py", "2023.csv", "2024.csv", "2025.csv", "later/world.py", "later/2026.csv", "unused.csv"]
    for name, text in (dict.fromkeys(files, "'2026.csv'") | {"mine/rules.py": "def act(x): 0\ndef old(x): 1"}).items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    monkeypatch.chdir(home)
    grid = {"env.table": ["2023.csv", "2024.csv"], "eviction": ["lru", "mine/rules.py:old"]}
    test = {"test_env": "later/world.py:World", "test_env_kwargs": {"table": "2025.csv"}}
    plan = make_plan("nec", "world.py:World", grid, 1, **test, **policies_of(None, "mine/rules.py:act"))
    names, functions = copy_code(plan, sent)
    assert names == {
        "env": "world.py:World",
        "test_env": "folder-1/world.py:World",
        "references": {"act": "folder-2/rules.py:act"},
    }
    assert functions == [f"folder-2/rules.py:old#{plan.trials[1].values['eviction'][-12:]}"]
    copied = {path.relative_to(sent).as_posix() for path in sent.rglob("*") if path.is_file()}
    assert copied == {*files[:4], "folder-1/world.py", "folder-1/2026.csv", "folder-2/rules.py"}


def test_a_missing_extra_and_a_dead_address_are_named(tmp_path, monkeypatch):
    plan = make_plan("pg", "rlviz/Chain-v0", {}, 1)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(rlviz.RlvizError, match=r"No Ray cluster answers at 127\.0\.0\.1"):
            run_sweep(tmp_path, plan, place=Place(ray=f"127.0.0.1:{deaf.getsockname()[1]}"))
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(rlviz.RlvizError, match=r'pip install "\.\[ray\]"'):
        run_sweep(tmp_path, plan, place=Place(ray="local"))
