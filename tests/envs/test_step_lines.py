import json
import sys

import pytest
from run_kit import train

import rlviz
from rlviz.envs import Environment
from rlviz.envs.generators import globals_kept
from rlviz.envs.step_lines import StepTracer
from rlviz.runs.store.folder import RunFolder

SOURCE = """import time

import gymnasium as gym


class Ledge(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(9), gym.spaces.Discrete(2)

    def __init__(self, wait=0):
        self.wait = wait

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        if self.wait < 0:
            self.wait = 0
        return 0, {}

    def step(self, action):
        if action > 1:
            raise ValueError(
                "no such action"
            )
        if self.wait:
            time.sleep(self.wait)
        self.time += 1
        return self.time, self.pay(action), False, self.time == 8, {}

    def pay(self, action):
        if self.time > 8:
            prize = 100  # the goal
            return prize
        if action == 0:
            return -1
        return 1
"""
GOAL = {"place": "ledge.py:31-32", "code": "prize = 100  # the goal"}


@pytest.fixture
def ledge(tmp_path):
    (tmp_path / "ledge.py").write_text(SOURCE)
    return f"{tmp_path / 'ledge.py'}:Ledge"


def test_the_check_lists_the_lines_that_never_ran_but_for_errors_and_reset(ledge, shell):
    seen = rlviz.check(ledge, steps=500).attrs
    assert seen["unrun"]["lines"] == [{"place": "ledge.py:25", "code": "time.sleep(self.wait)"}, GOAL]
    assert (seen["unrun"]["steps"], "slowest" in seen) == (seen["steps"], False)
    printed = shell("check", ledge, "--steps", "500")[1]
    assert "never ran in" in printed
    assert "prize = 100  # the goal" in printed


def test_the_check_of_a_slow_step_names_the_line_that_takes_the_time(ledge, shell):
    printed = shell("check", ledge, "--env-arg", "wait=0.005", "--steps", "40", "--json")[1]
    assert json.loads(printed)["slowest"][0]["code"] == "time.sleep(self.wait)"


def test_installed_code_is_not_traced():
    assert "unrun" not in rlviz.check("CartPole-v1", steps=200).attrs


def test_another_tracer_such_as_a_debugger_is_put_back(ledge):
    def other(*_):
        return None

    before, tracer = sys.gettrace(), StepTracer()
    with globals_kept(), tracer.following(env := Environment(ledge, {})):
        env.reset(0)
        sys.settrace(other)
        try:
            env.take(1)
            assert sys.gettrace() is other
        finally:
            sys.settrace(before)
    assert (tracer.steps, "take" in vars(env)) == (1, False)


def test_a_run_tells_what_the_agent_never_reaches_from_what_random_play_does(tmp_path, ledge, shell):
    run = train(tmp_path, "dqn", 600, ledge, references={"left": lambda observation: 0})
    lines = RunFolder(run.path).state().step_lines
    codes = {player: [one["code"] for one in lines[player]["lines"]] for player in ("agent", "random")}
    assert codes["agent"] == [*codes["random"], "return -1"]
    assert (lines["agent"]["steps"] % 8, "slow" in lines) == (0, False)
    assert "steps of the trained agent" in shell("doctor", str(run.path))[1]


def test_a_run_that_mostly_waits_for_its_environment_names_the_line(tmp_path, ledge):
    run = train(tmp_path, "pg", 40, ledge, {"recurrent": "none"}, env_kwargs={"wait": 0.04})
    assert "ledge.py:25 takes" in RunFolder(run.path).state().step_lines["slow"]
