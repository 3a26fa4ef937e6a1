"""Whole tunings, on a task small enough to train in a blink."""

import random
import shlex
from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from run_kit import assert_same_run
from typer.testing import CliRunner

import rlviz
from rlviz import RlvizError
from rlviz.cli import app
from rlviz.experiments.sweep import list_sweeps
from rlviz.experiments.sweep.jobs import perform
from rlviz.runs.store.folder import RunFolder

SOURCE = '''
import gymnasium as gym


class Savings(gym.Env):
    """Spend now for 1, or wait for `later` in the last step. Only a high discount makes that worth waiting for."""

    observation_space, action_space = gym.spaces.Discrete(3), gym.spaces.Discrete(2)

    def __init__(self, later=3.0):
        self.later = later

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return 0, {}

    def step(self, action):
        if self.day == 0:
            self.day = 1 + int(action)
            return self.day, float(self.day == 1), False, False, {}
        return 0, self.later * (self.day == 2) + 0.01 * self.np_random.random(), True, False, {}


def spend(observation):
    return 0
'''
QUICK = {"n_step": 1, "epsilon": 0.5, "warmup": 20, "consolidate_every": 20, "critic_from": 0}
QUICK |= {"eval_every": 30, "eval_episodes": 2, "final_episodes": 4, "record": "episodes"}


class InProcess:
    """In place of `LocalPool`, so that PyTorch loads once for all these tests."""

    slots, jobs, before_job = 1, None, None

    def __init__(self, *arguments):
        self.stopping = False

    def run(self, job, progress):
        self.jobs.append(job)
        type(self).before_job(job)
        if cause := not self.stopping and perform(job, lambda step: self.stopping, own_process=False):
            raise RlvizError(cause)

    kill = close = lambda self: None


@pytest.fixture
def tune(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rlviz.experiments.sweep.runner.LocalPool", InProcess)
    monkeypatch.setattr("rlviz.cli.tune.stop_on_signals", lambda: None)
    monkeypatch.setattr(InProcess, "jobs", [])
    monkeypatch.setattr(InProcess, "before_job", lambda job: None)
    (tmp_path / "savings.py").write_text(SOURCE)
    return partial(rlviz.tune, "nec", "savings.py:Savings", 90, space={"gamma": (0, 0.7)}, settings=QUICK)


def test_it_finds_the_discount_and_only_reports_the_test_which_favours_the_other(tune, tmp_path):
    (tmp_path / "mine.toml").write_text("gamma = 0.1")
    line = "tune nec savings.py:Savings --steps 90 --trials 10 --space gamma=0:0.7 --config mine.toml"
    line += " --test-env-arg later=-5 --reference savings.py:spend"
    line = [*line.split(), *(f"--set={name}={value}" for name, value in QUICK.items())]
    said = CliRunner().invoke(app, line, catch_exceptions=False).output
    assert "Tuning found a real gain. With gamma=0." in said
    assert "the return changes by +2 (95% interval +2 to +2) over your own settings, on 5 fresh seeds" in said
    assert "On the training environment, the tuned settings are ahead of spend, with a lead of +2 " in said
    assert "which chose nothing, the tuned settings are behind spend, with a lead of -6 " in said
    assert "and behind your own settings, with a lead of -6 " in said
    assert "The trials show that gamma mattered." in said
    searched = [job for job in InProcess.jobs if job.config.seed == 0]
    assert not any(job.config.test for job in searched)
    assert "stopped early" in said
    assert len(searched) < 3 * 11

    winner = rlviz.open_run(said.partition("The run ")[2].partition(" has these")[0])
    command = shlex.split(said.splitlines()[-1])
    assert not CliRunner().invoke(app, [*command[1:], "--name", "again"], catch_exceptions=False).exit_code
    assert_same_run(rlviz.open_run("runs/again"), winner)
    assert RunFolder(tmp_path / "runs/again").state().config == RunFolder(winner.path).state().config

    InProcess.jobs.clear()
    assert CliRunner().invoke(app, line).output.endswith(said[said.index("\ntrial ") :])
    assert InProcess.jobs == [], "nothing was missing"
    compared = rlviz.compare("runs/nec-savings-tune1", signal="test_return")
    assert compared.table[["seeds", "final"]].round(1).to_numpy().tolist() == [[5, 1], [5, -5]]


def test_a_stopped_tuning_goes_on_as_it_would_have_and_more_trials_extend_it(tune, tmp_path):
    whole = tune(trials=9, seeds=1, runs="whole")
    InProcess.jobs.clear()
    InProcess.before_job = lambda job: len(InProcess.jobs) == 9 and list_sweeps(tmp_path / "runs")[0].stop()
    with pytest.raises(RlvizError, match=r"was stopped\. The same call goes on"):
        tune(trials=7, seeds=1)
    assert len(InProcess.jobs) < 20
    assert tune(trials=7, seeds=1).table["trial"].size == 8
    assert tune(trials=9, seeds=1).table.equals(whole.table)
    assert [sweep.name for sweep in list_sweeps(tmp_path / "runs")] == ["nec-savings-tune1"]


def test_where_no_setting_matters_it_changes_nothing_and_says_so(tune):
    before = random.getstate(), np.random.get_state()[1].tolist()
    result = tune(trials=9, seeds=2, env_kwargs={"later": 0.0})
    assert (result.settings, result.run.settings["gamma"]) == ({}, 0.99)
    assert result.verdict.startswith("Tuning found nothing that is better, so keep the defaults.")
    assert "no clear effect of any one setting that was tried: gamma" in result.verdict
    assert result.run.path.name.endswith("-defaults-seed1")
    assert "gamma" not in result.command
    assert before == (random.getstate(), np.random.get_state()[1].tolist())


def test_a_failed_trial_loses_and_another_run_with_a_trials_name_is_left_alone(tune):
    def fail(job):
        if "trial2" in job.name:
            raise RlvizError("The wheel came off.")

    other = rlviz.train("nec", "rlviz/Chain-v0", 5, settings=QUICK, name="mine-trial1-seed0")
    InProcess.before_job = fail
    table = tune(trials=3, seeds=1, name="mine").table
    assert table["trial"][table["outcome"] == "failed"].tolist() == ["trial1", "trial2"]
    assert other.step == 5
    InProcess.before_job = lambda job: job.dry_run or fail(replace(job, name="trial2"))
    with pytest.raises(RlvizError, match=r"No trial of the tuning 'none' finished\. The wheel came off"):
        tune(trials=2, seeds=1, name="none")


def test_an_edit_to_the_environment_ends_the_tuning(tune, tmp_path):
    InProcess.before_job = lambda job: job.dry_run and (tmp_path / "savings.py").write_text(f"{SOURCE}#")
    with pytest.raises(RlvizError, match="source changed while the sweep ran"):
        tune(trials=3, seeds=1)
    assert len(InProcess.jobs) == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--space gama=0:1", "Did you mean 'gamma'"),
        ("--space gamma=0.9:0.5", "from a lower number to a higher one"),
        ("--space gamma=0,5:0,9", "gamma must be a number"),
        ("--space gamma=0.5:2", "gamma must be a number from 0 to 1"),
        ("--space gamma=0.5", "give a range or at least two choices"),
        ("--space gamma", "Expected KEY=LOW:HIGH"),
        ("--space gamma=0:1 --space gamma=0:0.5", "gamma twice"),
        ("--space n_step=1:2.5", "n_step must be a whole number"),
        ("--space n_step=auto:5", "from a lower number"),
        ("--space optimizer=adam:sgd", "is not a number"),
        ("--space optimizer=adam,sdg", "optimizer must be one of"),
        ("--space max_episode_steps=5:50", "changes how a trial is scored"),
        ("--space threads=1:4", "no effect on what an agent learns"),
        ("--space gamma=0:1 --set gamma=0.5", "both fixed and in the search space"),
        ("--set gamma=0.5 --set neighbours=3 --set n_step=1", "is fixed. Name others"),
        ("--set eval_every=0", "judged by final evaluations"),
        ("--trials 0", "trials must be a whole number from 1 to 1,000"),
        ("--seeds 101", "seeds must be a whole number from 1 to 100"),
        ("--test-env-arg latter=1", "latter"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(tune, tmp_path, options, cause):
    error = CliRunner().invoke(app, ["tune", "nec", "savings.py:Savings", *options.split()]).exception
    assert isinstance(error, RlvizError)
    assert cause in str(error)
    assert [path for path in tmp_path.glob("runs/**/*") if not path.name.startswith(".")] == []


def test_real_workers_get_a_class_and_a_rule_that_exist_only_in_this_program(tmp_path):
    class Lever(gym.Env):
        observation_space = action_space = gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            return 0, float(action), True, False, {}

    given = {"settings": QUICK, "references": {"idle": lambda observation: 0}, "jobs": 2, "runs": tmp_path}
    result = rlviz.tune("nec", Lever, 60, 2, {"neighbours": [1, 4]}, 1, **given)
    assert result.table["outcome"].tolist() == ["complete"] * 3
    assert (result.run.status, result.run.step) == ("finished", 60)
    assert "idle, with a lead of +1" in result.verdict
    assert result.command.startswith("rlviz.train(..., steps=60, seed=1, settings={")
