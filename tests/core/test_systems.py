"""Windows' rule on open files, clusters, containers, old and read-only installs, and a GPU that does not work."""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path, PurePosixPath, PureWindowsPath

import psutil
import pytest
import torch
from loop_kit import climbing
from run_kit import ROOT, train, until

import make
import rlviz
from rlviz import RlvizError
from rlviz.core import errors, system
from rlviz.runs.store import presence
from rlviz.runs.store.folder import RunFolder
from rlviz.runs.store.runs import delete_run, list_runs, rename_run
from rlviz.training import launch

as_root = pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="only root can be another account")


@pytest.fixture
def windows_rule(monkeypatch):
    """Nothing that this process or a child has open, nor its folder, can be moved, replaced or deleted."""

    def refusing(real):
        def call(*paths, **options):
            own = psutil.Process()
            for process in (own, *own.children(recursive=True)):
                try:
                    held = [Path(file.path) for file in process.open_files()]
                except psutil.Error:
                    continue
                if any(file.is_relative_to(Path(path).absolute()) for file in held for path in paths):
                    raise PermissionError(13, "The process cannot access the file")
            return real(*paths, **options)

        return call

    monkeypatch.setattr(system, "WINDOWS", True)
    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))
    monkeypatch.setattr(Path, "unlink", refusing(Path.unlink))


linux_only = pytest.mark.skipif(
    sys.platform != "linux", reason="it imitates Windows through Linux's list of open files"
)


@linux_only
def test_files_that_a_reader_holds_open_never_fail_a_run(tmp_path, windows_rule, monkeypatch):
    monkeypatch.setattr("rlviz.training.worker.MOST_CHECKPOINTS", 5)
    monkeypatch.setattr("rlviz.runs.store.treefile.BRIEFLY", 0)
    folder = RunFolder(train(tmp_path, "dqn", 100, settings={"checkpoint_every": 20}).path)
    episodes = [path for name, path in folder.episode_paths.items() if name != "finding"]  # This run has no finding.
    paths = [folder.snapshot_path, *episodes, *(one.path for one in folder.checkpoints.files())]
    readers = [path.open("rb") for path in paths]
    run = rlviz.open_run(folder.path).resume(200)
    assert (run.status, all(path.exists() for path in paths)) == ("finished", True)
    for reader in readers:
        reader.close()
    assert len(RunFolder(run.resume(240).path).checkpoints.files()) == 5


@linux_only
def test_a_run_is_renamed_and_deleted_under_that_rule(tmp_path, windows_rule):
    folder = RunFolder(train(tmp_path, "pg", 50).path)
    assert launch.ask(folder, "weights")  # A helper process now holds a lock inside.
    reader = folder.log.path.open("rb")
    threading.Timer(0.3, reader.close).start()
    renamed = rename_run(folder, "other")
    with pytest.raises(RlvizError, match="Windows allows no folder"):
        rename_run(renamed, "what?")
    delete_run(renamed)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("path", "uri"),
    [
        (PureWindowsPath(r"\\server\share\a b\run.db"), "file:////server/share/a%20b/run.db"),
        (PureWindowsPath(r"C:\runs\run.db"), "file:///C%3A/runs/run.db"),
        (PurePosixPath("/runs/what?/run.db"), "file:///runs/what%3F/run.db"),
    ],
)
def test_sqlite_is_never_given_a_host(path, uri):
    assert system.sqlite_uri(path) == uri


def test_a_run_on_another_host_is_listed_without_opening_its_database(tmp_path, monkeypatch, shell):
    with (
        climbing(tmp_path, 100) as folder,
        presence.announced(folder.path, lambda: 100),
        monkeypatch.context() as there,
    ):
        host = json.loads((folder.scratch / presence.FILE).read_bytes())["host"]
        here = threading.current_thread()
        there.setattr("socket.gethostname", lambda: "login" if threading.current_thread() is here else host)
        there.setattr(sqlite3, "connect", None)
        listing = list_runs(tmp_path)
        assert (listing.runs, listing.unreadable, listing.elsewhere["theirs"].step) == ({}, {}, 100)
        assert f"training on {host}" in shell("ls", "--runs", tmp_path)[1]
        with pytest.raises(RlvizError, match=r"at step 100.*ssh -L"):
            rlviz.open_run(folder.path)
    assert list_runs(tmp_path).runs["theirs"].status == "stopped"


def test_a_worker_says_where_it_is_and_a_dead_one_is_not_believed_for_long(tmp_path):
    with rlviz.track("mine", runs=tmp_path) as tracker:
        told = RunFolder(tracker.run.path).scratch / presence.FILE
        assert json.loads(told.read_bytes())["step"] == 0
    assert not told.exists()
    told.write_text('{"host": "node-7", "step": 5}')
    assert list(list_runs(tmp_path).elsewhere) == ["mine-1"]
    os.utime(told, (0, time.time() - presence.STALE_SECONDS))
    assert list(list_runs(tmp_path).runs) == ["mine-1"]


@as_root
def test_a_viewer_who_cannot_write_sees_a_live_run_as_it_is():
    script = (
        "import os, sys; from rlviz import Run; os.setuid(54321); run = Run(sys.argv[1]); print(run.status, run.step)"
    )

    def seen():
        return subprocess.check_output([sys.executable, "-c", script, folder.path], cwd=ROOT, text=True).split()

    with tempfile.TemporaryDirectory() as shared:
        Path(shared).chmod(0o755)
        with climbing(Path(shared), 100) as folder:
            assert seen() == ["paused", "100"]
        assert seen() == ["stopped", "100"]


def test_the_log_needs_no_recent_sqlite(tmp_path, monkeypatch):
    statements, connect = [], sqlite3.connect

    def traced(*place, **options):
        (db := connect(*place, **options)).set_trace_callback(statements.append)
        return db

    monkeypatch.setattr(sqlite3, "connect", traced)
    run = train(tmp_path, "pg", 50)
    run.set(gamma=0.5)
    assert run.resume(100).fork("other", at=0).resume(20).status == "finished"
    assert not [one for one in statements if "RETURNING" in one or "ON CONFLICT" in one]


def test_kernels_compile_where_nothing_can_be_cached(monkeypatch):
    from rlviz.nn.accel.compiled import cached_kernel

    def double(number):
        return 2 * number

    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    assert cached_kernel()(double)(2) == 4


@pytest.mark.parametrize(
    ("own", "files", "variables"),
    [
        (
            "0::/job/step",
            {"job/cpu.max": "50000 100000", "job/step/cpu.max": "max 100000", "memory.max": "1048576"},
            {},
        ),
        (
            "3:cpu,cpuacct:/docker/a\n2:memory:/docker/a",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "100000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "1048576",
            },
            {},
        ),
        ("0::/", {"memory.max": "max"}, {"SLURM_CPUS_ON_NODE": "1", "SLURM_MEM_PER_CPU": "1"}),
    ],
)
def test_a_container_s_or_a_job_s_limits_hold(tmp_path, monkeypatch, own, files, variables):
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(system, "CGROUPS", tmp_path)
    monkeypatch.setattr(system, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(system, "allowed_cores", lambda: set(range(64)))
    assert (system.usable_cores(), system.usable_memory()) == (1, 2**20)
    with pytest.raises(RlvizError, match="this container or job has"):
        rlviz.train("dqn", "CartPole-v1", runs=tmp_path / "runs")


def test_auto_takes_the_cpu_if_the_gpu_runs_no_kernel(tmp_path, monkeypatch):
    def no_kernel(tensor, *place, to=torch.Tensor.to, **options):
        if place == ("cuda",):
            raise RuntimeError("CUDA error: no kernel image is available\nMore.")
        return to(tensor, *place, **options)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.Tensor, "to", no_kernel)
    run = rlviz.train("dqn", f"{ROOT}/benchmarks/catch.py:Catch", 5, settings={"eval_every": 0}, runs=tmp_path)
    assert run.notes[-1].endswith("cannot compute on this GPU: CUDA error: no kernel image is available")
    with pytest.raises(RlvizError, match="no kernel image"):
        rlviz.train("dqn", "CartPole-v1", device="cuda", runs=tmp_path)


def test_setting_up_replaces_a_bad_venv_and_refuses_an_old_python(tmp_path, monkeypatch):
    venv, calls = tmp_path / ".venv", []
    (venv / "bin").mkdir(parents=True)
    monkeypatch.setattr(make, "VENV", venv)
    monkeypatch.setattr(make, "PYTHON", venv / "bin/python")
    monkeypatch.setattr(subprocess, "check_call", lambda line: (venv.mkdir(exist_ok=True), calls.append(line[2:5])))
    make.set_up("requirements.txt")
    assert [line[0] for line in calls] == ["venv", "pip", "pip"]
    assert [path.name for path in venv.iterdir()] == [".requirements"]
    monkeypatch.setattr(make, "SUITS", "raise SystemExit(1)")
    with pytest.raises(SystemExit, match=r"needs Python 3\.11 or newer"):
        make.set_up("requirements.txt")
    assert venv.exists()


def test_a_background_run_takes_a_class_and_a_reference_that_only_this_process_has(tmp_path):
    import gymnasium as gym

    length = 7

    class Corridor(gym.Wrapper):
        def __init__(self):
            super().__init__(gym.make("rlviz/Maze-v0", max_episode_steps=length))

    options = {"references": {"up": lambda observation: 0}, "settings": {"final_episodes": 2}, "runs": tmp_path}
    run = rlviz.train("pg", Corridor, 100, background=True, **options)
    assert run.status in ("starting", "running")
    until(lambda: run.status == "finished")
    assert set(run.episodes()["length"]) == {7}
    assert run.metrics().query("name == 'reference/up'")["value"].tolist() == [pytest.approx(-0.07)]
    assert run.evaluate(1).tolist() == [pytest.approx(-0.07)]
    lock = threading.Lock()
    with pytest.raises(RlvizError, match="cannot go to another process"):
        rlviz.train("pg", lambda: lock and Corridor(), background=True, runs=tmp_path)


@pytest.mark.parametrize(("windows", "line"), [(True, r'"C:\my runs\a" C:\b'), (False, r"'C:\my runs\a' 'C:\b'")])
def test_a_command_to_paste_is_quoted_for_the_system_s_shell(monkeypatch, windows, line):
    monkeypatch.setattr(system, "WINDOWS", windows)
    assert system.command_line(r"C:\my runs\a", r"C:\b") == line


def test_a_sleeping_process_ends_with_the_one_that_it_follows():
    followed = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE)
    script = f"import time, rlviz.core.system as s; s.end_with({followed.pid}); print(flush=True); time.sleep(100)"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, cwd=ROOT) as follower:
        follower.stdout.readline()
        assert follower.poll() is None
        followed.communicate(b"\n")
        assert follower.wait(30) == 1


def test_the_command_for_an_extra_needs_no_clone_once_rlviz_is_installed(tmp_path, monkeypatch):
    monkeypatch.setattr(errors, "_BESIDE_RLVIZ", tmp_path)
    assert errors.needs_extra("onnx").endswith('-m pip install ".[onnx]"')
    (tmp_path / "rlviz-0.3.0.dist-info").mkdir()
    assert errors.needs_extra("onnx").endswith('-m pip install "rlviz[onnx]"')
    assert "clone" not in errors.needs_extra("onnx")
