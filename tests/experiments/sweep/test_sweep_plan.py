import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from compare_kit import write_run
from hypothesis import given
from hypothesis import strategies as st
from run_kit import ROOT
from typer.testing import CliRunner

from rlviz import RlvizError
from rlviz.cli import app
from rlviz.envs.source import source_digest
from rlviz.experiments.sweep import Place, Sweep, forget_sweep, list_sweeps, make_plan
from rlviz.experiments.sweep.claim import LONGEST_NAME, claimed
from rlviz.experiments.sweep.plan import parse_grid
from rlviz.experiments.sweep.runner import run_sweep
from rlviz.runs.store.runs import check_name
from tests.experiments.sweep.sweep_kit import SETTINGS

CHAIN = "rlviz/Chain-v0"


def plan(grid=None, seeds=2, env=CHAIN, **options):
    return make_plan("dqn", env, grid or {"alpha": [0, 0.6]}, seeds, **options)


def claim(root, asked, name=None, **options):
    with claimed(root, asked, name, Place(), **options) as sweep:
        return sweep


@pytest.mark.parametrize(
    ("lines", "grid"),
    [
        (["alpha=0,0.6"], {"alpha": [0, 0.6]}),
        (["hidden=[64, 64],[8],[]"], {"hidden": [[64, 64], [8], []]}),
        (["layers=[{a = [1, 2], b = 3}, {}],[]"], {"layers": [[{"a": [1, 2], "b": 3}, {}], []]}),
        (["watch_modules=\"a,[b\", 'c,d',e"], {"watch_modules": ["a,[b", "c,d", "e"]}),
        (["epsilon = auto, 0.1", "double=True", "epsilon=1"], {"epsilon": ["auto", 0.1, 1], "double": [True]}),
    ],
)
def test_commas_split_a_grid_only_outside_brackets_and_quotes(lines, grid):
    assert parse_grid(lines) == grid


def test_trials_go_seed_by_seed_and_the_grid_outranks_other_settings():
    asked = plan({"alpha": [0, 0.6], "hidden": [[8, 4]]}, seed=5, settings={"alpha": 1, "gamma": 0.5})
    assert Sweep(Path(), "a", asked, Place(), 0).runs == [
        "a-alpha=0-hidden=8x4-seed5",
        "a-alpha=0.6-hidden=8x4-seed5",
        "a-alpha=0-hidden=8x4-seed6",
        "a-alpha=0.6-hidden=8x4-seed6",
    ]
    config = asked.config(asked.trials[3])
    assert (config.seed, config.settings["alpha"], config.settings["gamma"]) == (6, 0.6, 0.5)


def test_the_grid_varies_arguments_of_the_environment_and_the_test_follows_them():
    grid = {"env.length": [4, 6], "env.table": ["/home/ada/prices.csv"]}
    asked = plan(grid, seeds=1, env_kwargs={"length": 9, "noise": 1}, test_env_kwargs={"noise": 2})
    names = Sweep(Path(), "a", asked, Place(), 0).runs
    assert [name[:-15] for name in names] == [f"a-env.length={length}-env.table=prices_csv" for length in (4, 6)]
    config = asked.config(asked.trials[1])
    assert config.env_kwargs == {"length": 6, "noise": 1, "table": "/home/ada/prices.csv"}
    assert config.test.env_kwargs == config.env_kwargs | {"noise": 2}


def test_a_sweep_is_not_continued_once_its_rule_is_edited(tmp_path):
    def claimed_with(text):
        (tmp_path / "rules.py").write_text(text)
        return claim(tmp_path, plan({}, references={"rule": f"{tmp_path}/rules.py:rule"}, start_from="rule")).name

    texts = ["def rule(x): return 0", "def rule(x): return 0  # Left.", "def rule(x): return 1"]
    assert [claimed_with(text)[-1] for text in texts] == ["1", "1", "2"]


def test_a_value_that_is_spelled_twice_is_trained_once():
    with pytest.warns(UserWarning, match="repeats"):
        asked = plan({"alpha": [0, 0.6, 0.0]}, seeds=1)
    assert [trial.values for trial in asked.trials] == [{"alpha": 0}, {"alpha": 0.6}]


@given(
    st.lists(st.text(max_size=60), min_size=1, max_size=3, unique=True),
    st.lists(st.lists(st.integers(1, 65_536), max_size=30), min_size=1, max_size=2, unique_by=json.dumps),
)
def test_every_trial_gets_a_legal_name_of_its_own(texts, widths):
    asked = plan({"watch_modules": texts, "hidden": widths}, seed=2**63 - 2)
    names = Sweep(Path(), "s" * LONGEST_NAME, asked, Place(), 0).runs
    assert len({name.lower() for name in names}) == len(asked.trials)
    for name in names:
        check_name(Path("nowhere"), name)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--grid alpha=0,0.6,7", "alpha must be a number"),
        ("--grid alpah=0,1", "Did you mean 'alpha'"),
        ("--grid alpha", "Expected KEY=V1,V2"),
        ("--grid alpha=0,,1", "A value of alpha is missing"),
        ("--grid hidden=[8,8", "is not TOML"),
        ("--grid seed=1,2", "The seed is not a setting"),
        ("--grid alpha=0,1 --set alpha=0.5", "both --grid and --set"),
        ("--grid env.length=4,5 --env-arg length=6", "both --grid and --env-arg"),
        ("--grid env.=4,5", "names no argument"),
        ("--grid env.api_key=abc,def", "looks like a secret"),
        ("--start-from rule", "must be a function, or FILE.py:FUNCTION"),
        ("--seeds 0", "seeds must be a whole number"),
        ("--jobs 0", "jobs must be a whole number"),
        ("--jobs 2 --ray local", "not both"),
        ("--ray nonsense", "--ray takes local, auto"),
        ("--device gpu", "Unknown device"),
        ("--name ../out", "looks like a path"),
        (f"--name {'n' * 65}", "at most 64 bytes"),
        (
            " ".join(f"--grid {key}={','.join(map(str, range(1, 1001)))}" for key in ("warmup", "n_step", "window")),
            "2,000,000,000 trials, over the limit of 10,000",
        ),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_named_and_leaves_nothing(tmp_path, monkeypatch, options, cause):
    monkeypatch.setattr("rlviz.cli.sweep.stop_on_signals", lambda: None)
    result = CliRunner().invoke(app, ["sweep", "dqn", CHAIN, "--seeds=2", f"--runs={tmp_path}", *options.split()])
    assert isinstance(result.exception, RlvizError)
    assert cause in str(result.exception)
    assert [path for path in tmp_path.rglob("*") if not path.name.startswith(".")] == []


def test_more_values_seeds_or_steps_extend_a_sweep(tmp_path):
    first = claim(tmp_path, plan({"alpha": [0], "double": [True]}, steps=100))
    again = claim(tmp_path, plan({"double": [True], "alpha": [0.0, 0.6]}, seed=1, steps=300))
    assert again.name == first.name == "dqn-chain-sweep1"
    assert [(name.removeprefix(again.name), trial.steps) for name, trial in again.trials.items()] == [
        ("-alpha=0-double=true-seed0", 100),
        ("-alpha=0-double=true-seed1", 300),
        ("-alpha=0.6-double=true-seed1", 300),
        ("-alpha=0-double=true-seed2", 300),
        ("-alpha=0.6-double=true-seed2", 300),
    ]
    assert list_sweeps(tmp_path) == [again]


@pytest.mark.parametrize(
    ("other", "difference"),
    [
        ({"settings": {"gamma": 0.5}}, "gamma"),
        ({"env_kwargs": {"length": 4}}, "environment arguments"),
        ({"test_env_kwargs": {"length": 4}}, "test environment"),
        ({"references": {"rule": "rules.py:rule"}, "start_from": "rule"}, "rule to start from"),
        ({"grid": {"gamma": [0.5]}}, "swept settings"),
        ({"env": "elsewhere.py:Chain"}, "environment"),
    ],
)
def test_anything_else_makes_another_sweep(tmp_path, other, difference):
    claim(tmp_path, plan(), "mine")
    with pytest.raises(RlvizError, match=f"differs in its {difference}\\."):
        claim(tmp_path, plan(**other), "mine")
    names = [claim(tmp_path, asked).name for asked in (plan(), plan(**other), plan())]
    assert names == ["dqn-chain-sweep1", "dqn-chain-sweep2", "dqn-chain-sweep1"]
    assert [sweep.name for sweep in list_sweeps(tmp_path)] == ["dqn-chain-sweep1", "dqn-chain-sweep2", "mine"]


def test_a_new_sweep_continues_no_other(tmp_path):
    first = claim(tmp_path, plan())
    assert claim(tmp_path, plan({"alpha": [1]}), new=True).name == "dqn-chain-sweep2"
    with pytest.raises(RlvizError, match="taken by another sweep"):
        claim(tmp_path, plan({"alpha": [1]}), first.name, new=True)
    assert list_sweeps(tmp_path)[1] == first
    write_run(tmp_path, "forgotten-alpha=0-seed0", [0], alpha=0)
    with pytest.raises(RlvizError, match="is another run"):
        claim(tmp_path, plan(), "forgotten", new=True)


def test_a_sweep_is_not_continued_on_another_source(tmp_path):
    file, runs = tmp_path / "task.py", tmp_path / "runs"
    asked = plan(env=f"{file}:Task")
    file.write_text("PAY = 0")
    first = claim(runs, asked)
    file.write_text("PAY = 1")
    assert claim(runs, asked).name == first.name, "nothing had trained yet"
    write_run(runs, first.runs[0], [0], env=asked.base.env, digests=[source_digest(asked.base.env)], alpha=0)
    assert claim(runs, asked).name == first.name
    file.write_text("PAY = 2")
    with pytest.raises(RlvizError, match="has changed since the sweep 'dqn-task-sweep1'"):
        claim(runs, asked, first.name)
    with pytest.warns(UserWarning, match="has changed since .* This is a new sweep"):
        assert claim(runs, asked).name == "dqn-task-sweep2"
    file.write_text("PAY = 1")
    assert claim(runs, asked, first.name).runs == first.runs


def test_a_run_counts_as_a_trial_only_if_it_is_one(desk):
    def asked(steps):
        grid = {"learning_rate": [0.1]}
        return make_plan("pg", desk.env, grid, 1, steps=steps, settings=SETTINGS, env_kwargs=desk.env_kwargs)

    desk.train(0.1, 0, 40, name="true-learning_rate=0.1-seed0")
    desk.train(0.5, 0, 40, name="false-learning_rate=0.1-seed0")
    with pytest.raises(RlvizError, match="is another run"):
        run_sweep(desk.runs, asked(40), "false")
    assert run_sweep(desk.runs, asked(40), "true").trained == 0
    assert list(claim(desk.runs, asked(41), "true").statuses().values()) == [("unfinished", 40, "")]


def test_one_process_runs_a_sweep(tmp_path):
    with claimed(tmp_path, plan(), None, Place()) as sweep:
        assert sweep.live
        for refused in (lambda: claim(tmp_path, plan(seeds=9)), lambda: forget_sweep(sweep)):
            with pytest.raises(RlvizError, match="already running"):
                refused()
    assert not sweep.live
    assert list_sweeps(tmp_path) == [sweep]


def test_a_damaged_record_is_named_and_hides_no_other(tmp_path):
    whole, damaged = claim(tmp_path, plan(), "whole"), claim(tmp_path, plan(), "damaged")
    (damaged.path / "sweep.json").write_text('{"version": 1, "pl')
    assert list_sweeps(tmp_path) == [whole]
    with pytest.raises(RlvizError, match="Cannot read the sweep 'damaged'") as refusal:
        claim(tmp_path, plan(), "damaged")
    assert f"Delete {damaged.path};" in str(refusal.value)
    shutil.rmtree(damaged.path)
    assert claim(tmp_path, plan(), "damaged").runs == damaged.runs


def test_running_a_sweep_imports_neither_torch_nor_ray():
    code = "import sys, rlviz.experiments.sweep.runner; print({'torch', 'ray'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "set()\n"
