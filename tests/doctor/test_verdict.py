import json
import os
import shlex

import numpy as np
import pytest
from depot import Depot

import rlviz
from rlviz.agents.registry import AGENTS
from rlviz.analysis.downsampling import Curve
from rlviz.doctor import Evidence, diagnose
from rlviz.store.score import Score

NOISE = np.random.default_rng(0).normal(0, 5, 40)
NOISE -= NOISE.mean()


def score(mean, **info):
    return Score((mean + NOISE).tolist(), info=info)


def doctor(evaluations, settings=None, **known):
    curves = {"eval_return": Curve().extended(1_000 * np.arange(1, len(evaluations) + 1), evaluations)}
    values = AGENTS["dqn"].settings().model_dump() | {"epsilon": 0.05} | (settings or {})
    known = {"references": {"random": score(20)}} | known
    step = 1_000 * len(evaluations)
    found = diagnose(
        Evidence(AGENTS["dqn"].description, step, values, lambda name: curves.get(name, Curve()), 2, **known)
    )
    return found.verdict.sentence, [finding.fault.code for finding in found.findings]


@pytest.mark.parametrize(
    ("evaluations", "said", "codes"),
    [
        ([30, 50, 70, 90, 110, 130], "it is better than random play (20), and it is still rising.", []),
        ([30, 90, 131, 129, 132, 130], "it is better than random play (20), and it has levelled off.", []),
        ([30, 120, 130, 125, 45, 40], "has fallen from its best of 128 at step 3,000.", ["fell_back"]),
        ([22, 18, 21, 19, 23, 21], "no better than random play (20)", ["no_better_than_random", "too_short"]),
    ],
)
def test_the_verdict_says_where_it_stands_and_where_it_is_going(evaluations, said, codes):
    sentence, found = doctor(evaluations)
    assert (said in sentence, found) == (True, codes)


def test_a_young_run_is_told_the_truth_but_has_no_fault():
    assert doctor([21], is_mature=False) == ("With a return of 21, it is not yet better than random play (20).", [])
    assert "too early" in doctor([])[0]
    assert doctor([21], references={})[0] == "It returns 21. Random play's score is not known."


def test_a_small_steady_gap_to_a_reference_shows_since_they_play_the_same_episodes():
    references = {"random": score(20), "a": score(101), "b": score(99), "c": score(100)}
    assert (
        "behind a (101), ahead of b (99) and even with c (100)"
        in doctor([100], score=score(100), references=references)[0]
    )


def test_the_environment_s_faults_come_first_and_learning_disproves_some():
    checked = {"no_reward": "None.", "constant_feature": "Still."}
    expected = [*checked, "no_better_than_random", "unusual_setting", "too_short"]
    assert doctor([20], {"learning_rate": 1e-7}, checked=checked)[1] == expected
    assert doctor([200], checked=checked)[1] == ["constant_feature"]


@pytest.mark.parametrize(("success", "codes"), [(0.1, ["return_without_success"]), (0.3, [])])
def test_a_return_that_rises_without_success_is_named(success, codes):
    references = {"random": score(20, success_rate=0.1)}
    assert doctor([200], score=score(200, success_rate=success), references=references)[1] == codes


class Exacting(Depot):
    """No one action is better than chance."""

    def step(self, action):
        observation, _, *ends, info = super().step(action)
        return observation, float(info["is_success"]), *ends, {}


def test_train_doctor_and_diagnose_say_the_same_and_the_fork_that_they_offer_learns(shell, tmp_path):
    arguments = ["--env-arg", "mistake=constant_feature", "--steps", 1_500, "--name", "stuck"]
    settings = ["--set", "learning_rate=0", "--set", "steps_per_update=64", "--set", "epochs=4"]
    trained = shell("train", "pg", f"{__name__}:Exacting", *arguments, *settings)[1]
    told, table = shell("doctor", "runs/stuck")[1], rlviz.open_run(tmp_path / "runs/stuck").diagnose()
    assert trained.endswith(told)
    assert told.startswith(table.attrs["verdict"])
    assert table["code"].tolist() == ["constant_feature", "no_better_than_random", "unusual_setting", "too_short"]
    assert json.loads(shell("doctor", "runs/stuck", "--json")[1])["findings"] == table.to_dict("records")

    commands = [
        shlex.split(line, posix=os.name != "nt")[1:] for line in told.splitlines() if line.startswith("  rlviz")
    ]
    assert [command[0] for command in commands] == ["reproduce", "fork", "resume", "resume"]
    shell(*commands[1])
    assert "it is better than random play" in shell(*commands[2])[1]


def test_noise_is_seldom_taken_for_a_trend_or_a_gain():
    rng = np.random.default_rng(0)
    said = [doctor(rng.normal(20, 5, count))[0] for count in (6, 10, 20) for _ in range(100)]
    assert sum("still rising" in one for one in said) < 0.08 * len(said)
    assert sum("fallen" in one for one in said) < 0.05 * len(said)
    said = [doctor([20], score=Score(rng.normal(20, 5, 2).tolist()))[0] for _ in range(200)]
    assert sum("is better" in one for one in said) < 0.05 * len(said)


@pytest.mark.parametrize(
    ("settings", "unusual"), [({}, False), ({"epsilon": 0.9}, True), ({"epsilon_steps": 10**6}, True)]
)
def test_a_high_epsilon_is_unusual_only_if_the_user_made_it_so(settings, unusual, tmp_path):
    run = rlviz.train("dqn", "MountainCar-v0", 200, settings=settings | {"final_episodes": 2}, runs=tmp_path)
    assert ("unusual_setting" in run.diagnose()["code"].tolist()) == unusual
