import itertools
import re
import time
from dataclasses import replace

import pytest
from depot import DEPOT, Depot
from dryer import DRYER, Dryer
from run_kit import train

import rlviz
from rlviz.envs.check.coverage import NOT_FEATURES, NOT_RECORDED, gaps_in_run
from rlviz.runs.store.folder import RunFolder
from rlviz.training import run_check

CONSTANT = {"mistake": "constant_feature"}


def facts(run):
    return RunFolder(run.path).state()


def gaps(run):
    return gaps_in_run(facts(run).checked, facts(run).unjudged)


def test_a_short_run_says_what_it_could_not_judge_and_makes_up_for_it_on_resume(tmp_path):
    run = train(tmp_path, "pg", 600, DEPOT, env_kwargs=CONSTANT)
    assert facts(run).checked == {}
    assert facts(run).unjudged["constant_feature"] == "it was limited to 1,800 steps"
    assert "a feature is constant" in gaps(run)
    run.resume(800)
    assert list(facts(run).checked) == ["constant_feature"]
    assert gaps(run) == ""


def test_a_later_evaluation_makes_up_for_it_and_a_complete_check_is_not_repeated(tmp_path, monkeypatch):
    budgets, check = [], run_check.check_environment
    monkeypatch.setattr(run_check, "affordable_steps", lambda step, target, slow: 10 * step)
    monkeypatch.setattr(run_check, "check_environment", lambda *given: budgets.append(given[1]) or check(*given))
    run = train(tmp_path, "pg", 500, DEPOT, env_kwargs=CONSTANT)
    assert budgets == [1_000, 2_000, 4_000]  # An incomplete check would be played again at the end.
    assert (list(facts(run).checked), facts(run).unjudged) == (["constant_feature"], {})


class Brittle(Depot):
    """It fails on the seed that the check starts with, from the third day on."""

    def reset(self, *, seed=None, options=None):
        self.first_seed = seed == 0
        return super().reset(seed=seed)

    def step(self, action):
        if self.first_seed and self.day == 3:
            raise ValueError("out of vans")
        return super().step(action)


def test_a_crash_that_only_the_check_meets_is_a_finding_beside_the_others(tmp_path):
    run = train(tmp_path, "pg", 700, f"{__name__}:Brittle", env_kwargs=CONSTANT)
    assert list(facts(run).checked) == ["crashed", "constant_feature"]
    assert "out of vans (test_run_check.py, line" in facts(run).checked["crashed"]
    assert "step 4 of the episode with the seed 0" in facts(run).checked["crashed"]


def test_a_crash_in_training_gives_a_seed_and_a_step_that_repeat_it(tmp_path):
    with pytest.raises(rlviz.RlvizError, match=r"IndexError.*\(dryer.py, line \d+\)") as raised:
        train(tmp_path, "pg", 20_000, DRYER, env_kwargs={"mistake": "crashed"}, settings={"eval_every": 0})
    step, seed = map(int, re.search(r"step (\d+) of the episode with the seed (\d+)", str(raised.value)).groups())
    env = Dryer("crashed")
    env.reset(seed=seed)
    for _ in range(step - 1):
        env.step([0, 0])
    with pytest.raises(IndexError):
        env.step([0, 0])


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [
        ("hidden_state", {"settings": {"recurrent": "gru"}}),
        ("one_episode", {"test_env_kwargs": {"mistake": None}}),
    ],
)
def test_a_run_that_follows_a_finding_s_advice_is_not_given_it(tmp_path, mistake, remedy):
    plain = train(tmp_path / "plain", "pg", 1_400, DRYER, {"recurrent": "none"}, env_kwargs={"mistake": mistake})
    mended = train(tmp_path / "mended", "pg", 1_400, DRYER, env_kwargs={"mistake": mistake}, **remedy)
    assert (list(facts(plain).checked), facts(mended).checked) == ([mistake], {})


def test_more_play_is_not_spent_on_what_it_cannot_settle(tmp_path):
    state = facts(train(tmp_path, "pg", 100, DEPOT))
    for reason, steps in (NOT_FEATURES, 0), ("it was limited to 300 steps", 25_000):
        run = replace(state, target=10**5, unjudged={"hidden_state": reason})
        assert run_check.RunCheck.steps_due(run, 10**5, slow=False, last=True) == steps


def test_a_run_with_no_record_of_what_was_judged_says_so_and_is_checked_again(tmp_path):
    run = train(tmp_path, "pg", 100, DEPOT, env_kwargs=CONSTANT)
    RunFolder(run.path).log.update({"checked": {}, "unjudged": None, "check_steps": 0})
    assert gaps(run) == NOT_RECORDED
    assert "a feature is constant" in gaps(run.resume(110))


def test_the_clock_changes_nothing_that_a_run_s_check_finds(tmp_path, monkeypatch):
    check, ticks = run_check.check_environment, itertools.count(step=60.0)

    def on_a_busy_machine(*given):
        with monkeypatch.context() as patch:
            for clock in "monotonic", "perf_counter":
                patch.setattr(time, clock, lambda: next(ticks))
            return check(*given[:2])

    monkeypatch.setattr(run_check, "check_environment", on_a_busy_machine)
    state = facts(train(tmp_path, "pg", 700, DEPOT, env_kwargs=CONSTANT))
    assert (list(state.checked), state.unjudged) == (["constant_feature"], {})


@pytest.mark.parametrize(
    ("step", "target", "slow", "steps"),
    [
        (100, 600, False, 1_800),
        (500, 20_000, False, 4_000),
        (10**6, 10**6, False, 60_000),
        (50_000, 10**6, True, 1_000),
    ],
)
def test_the_budget_grows_with_the_run(step, target, slow, steps):
    assert run_check.affordable_steps(step, target, slow=slow) == steps
