"""What keeps a short command short. `python -m benchmarks.speed start` has the times."""

import os
import subprocess
import sys

import pytest
from run_kit import ROOT, command

HEAVY = {"numba", "optuna", "pandas", "plotly", "scipy.fft", "scipy.stats", "sklearn", "streamlit", "torch._dynamo"}


def heavy_imports(*arguments):
    done = command(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0, done.stderr
    # A package that SciPy loads lazily is not listed itself, but its modules are.
    imported = [line.rpartition("| ")[2].strip() + "." for line in done.stderr.splitlines()]
    return {heavy for heavy in {*HEAVY, "torch"} if any(name.startswith(f"{heavy}.") for name in imported)}


@pytest.mark.parametrize(("agent", "needed"), [("nec", {"numba"}), ("dqn", {"numba"}), ("pg", set())])
def test_a_short_run_imports_only_what_its_agent_needs(tmp_path, agent, needed):
    train = ["train", agent, "CartPole-v1", "--steps", 10, "--runs", tmp_path, "--name", "a"]
    assert heavy_imports(*train) == heavy_imports("eval", tmp_path / "a") == {"torch", *needed}
    assert heavy_imports("ls", "--runs", tmp_path) == heavy_imports("doctor", tmp_path / "a") == set()


def test_the_collector_skips_what_imports_create_and_still_frees_cycles():
    program = """
import gc, weakref
from rlviz.core.garbage import spare_imports

class Cycle:
    def __init__(self):
        self.me = self

old, scanned = Cycle(), []
spare_imports()
gc.callbacks.append(lambda phase, info: scanned.append(len(gc.get_objects(info["generation"])) * (phase == "start")))
import torch
gc.callbacks.pop()
assert sum(scanned) < len(gc.get_objects())

young = weakref.ref(Cycle())
old = weakref.ref(old)
gc.collect()
assert young() is old() is None

gc.freeze()
import numba
assert gc.get_freeze_count()
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
