"""The mistakes that take replays or a fit to find, each beside the sound things that look most like it."""

import re
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import dataclass
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest
from dryer import DRYER, MISTAKES, Dryer

import rlviz
from rlviz.envs import Environment
from rlviz.envs.check import check_environment
from rlviz.envs.check.coverage import LEAD, SUSPECTED, UNREPEATABLE
from rlviz.envs.generators import globals_kept


def checked(env, most_steps=5_000, form="reals", **arguments):
    name = env if isinstance(env, str) else f"{__name__}:{env.__name__}"
    with globals_kept(), closing(Environment(name, arguments, action_form=form)) as made:
        return check_environment(made, most_steps)


EVIDENCE = {
    "crashed": r"IndexError.*\(dryer.py, line \d+\)\. That was at step \d+ of the episode with the seed \d+",
    "cumulative_reward": "what this step alone earned",
    "stale_observation": "the same observation as reset",
    "incomplete_reset": r"reset\(\) does not put back dust\.",
    "duplicate_feature": "temperature = humidity",
    "hidden_state": "recurrent=gru",
    "one_episode": "--test-env-arg",
    "dead_action": "Holding fan at 0 changed no observation and no reward",
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_each_is_named_alone_with_its_evidence(mistake):
    findings = checked(DRYER, 12_000 if mistake in ("crashed", "hidden_state") else 5_000, mistake=mistake).findings
    assert list(findings) == [mistake]
    assert re.search(EVIDENCE[mistake], findings[mistake])
    assert (LEAD in findings[mistake]) == (mistake not in ("crashed", "stale_observation"))


@pytest.mark.parametrize("form", ["reals", "joint"])
def test_the_sound_task_passes_every_rule(form):
    check = checked(DRYER, 8_000, form)
    assert (check.findings, check.unjudged) == ({}, {})


@pytest.mark.parametrize("steps", [1, 40, 400, 1_500])
@pytest.mark.parametrize("mistake", MISTAKES)
def test_however_short_the_play_a_mistake_is_found_or_left_unjudged(mistake, steps):
    check = checked(DRYER, steps, mistake=mistake)
    assert (mistake in check.findings) != (mistake in check.unjudged)


def test_a_crash_in_random_play_s_own_episodes_is_a_finding_and_no_error():
    found = rlviz.check(DRYER, {"mistake": "crashed"}, steps=12_000)
    assert found["code"].tolist() == ["crashed"]


class RareStart(Dryer):
    """Its episodes are too long to play many, and one seed fails at once."""

    def reset(self, *, seed=None, options=None):
        if seed == 45:
            raise KeyError("no such batch")
        return super().reset(seed=seed)

    def step(self, action):
        self.minute = 0
        return super().step(action)


def test_a_rare_start_is_met_although_episodes_are_long():
    told = checked(RareStart, 20_000).findings["crashed"]
    assert "no such batch" in told
    assert "the reset of the episode with the seed 45" in told


class Sticky(Dryer):
    reached = False

    def report(self):
        self.reached = self.reached or abs(self.temperature - self.wanted) < 1
        return {"is_success": self.reached}


class ClockRunsOn(Dryer):
    """Nothing shows it but that later episodes are cut sooner."""

    clock = 0

    def step(self, action):
        *outcome, truncated, info = super().step(action)
        self.clock += 1
        return *outcome, truncated or self.clock > 60, info


class Tallies(Dryer):
    batches = 0

    def reset(self, *, seed=None, options=None):
        self.batches += 1
        return super().reset(seed=seed)

    def report(self):
        return {"episode_count": self.batches, "solver_seconds": time.perf_counter()}


class SharesItsTemplate(Dryer):
    TEMPLATE: ClassVar = {"wear": [0.0]}

    def step(self, action):
        parts = dict(self.TEMPLATE)
        parts["wear"][0] += 1e-3
        self.temperature -= parts["wear"][0]
        return super().step(action)


@dataclass(slots=True)
class Gust:
    strength: float


class KeepsAnObject(Dryer):
    """What it carries over is not plain data, so the check can neither see nor restore it."""

    gust = Gust(0.0)

    def step(self, action):
        self.temperature, self.gust = self.temperature - self.gust.strength, Gust(self.np_random.uniform())
        return super().step(action)


class Entropy(Dryer):
    def step(self, action):
        self.temperature += np.random.default_rng().normal()
        return super().step(action)


class OwnGenerator(Dryer):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(0)

    def step(self, action):
        self.temperature += self.rng.normal()
        return super().step(action)


def normalized():
    return gym.wrappers.NormalizeObservation(Dryer())


@pytest.mark.parametrize(
    ("env", "code", "evidence"),
    [
        (Sticky, "incomplete_reset", "info['is_success'] at step 1. reset() does not put back reached."),
        (ClockRunsOn, "incomplete_reset", "does not put back clock."),
        (SharesItsTemplate, "incomplete_reset", "Playing changes TEMPLATE"),
        (KeepsAnObject, "incomplete_reset", "depended on those before it"),
        (Entropy, "unseeded", "self.np_random"),
        (OwnGenerator, "unseeded", "self.np_random"),
    ],
)
def test_what_outlives_a_reset_is_told_from_chance(env, code, evidence):
    findings = checked(env, 6_000).findings
    assert [one for one in findings if one != "hidden_state"] == [code]
    assert evidence in findings[code]


def test_a_flag_is_found_although_it_was_set_before_the_check_began():
    with globals_kept(), closing(Environment(f"{__name__}:Sticky", {})) as env:
        env.gym_env.reached = True
        assert "reached" in check_environment(env, 2_000).findings["incomplete_reset"]


def test_replays_that_differ_by_chance_clear_nothing():
    unjudged = checked(Entropy, 3_000, mistake="dead_action").unjudged
    assert unjudged["dead_action"] == unjudged["stale_observation"] == UNREPEATABLE


class Backlog(gym.Env):
    """The reward is the length of a queue that starts empty, and that grows under random play."""

    observation_space, action_space = gym.spaces.Box(0, 200, (1,), np.float32), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.waiting = self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.waiting, self.time = max(0, self.waiting + self.np_random.poisson(1.5) - action), self.time + 1
        return np.float32([self.waiting]), -(self.waiting**1.5), False, self.time == 40, {}


@pytest.mark.parametrize("env", [Tallies, normalized, Backlog])
def test_counters_clocks_statistics_and_levels_are_no_mistakes(env):
    assert checked(env).findings == {}


class PaysItsWorth(Dryer):
    def step(self, action):
        observation, _, *rest = super().step(action)
        self.net_worth = 1_000 + self.paid
        return observation, self.net_worth, *rest


def test_a_total_that_does_not_start_from_zero_is_known_by_its_name():
    assert "always self.net_worth" in checked(PaysItsWorth, 3_000).findings["cumulative_reward"]


class FanOnlyCosts(Dryer):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward - 0.1 * float(action[1]), *rest


class StuckFan(Dryer):
    action_space = gym.spaces.Box(np.float32([0, 0.5]), np.float32([1, 0.5]))


@pytest.mark.filterwarnings("ignore:.*maximum and minimum values are equal")
@pytest.mark.parametrize("form", ["reals", "joint"])
def test_a_dimension_is_dead_if_it_only_costs_or_has_no_range(form):
    assert "only costs" in checked(FanOnlyCosts, form=form, mistake="dead_action").findings["dead_action"]
    assert "fan can only be 0.5" in checked(StuckFan, 500, form).findings["dead_action"]


class HiddenSpeed(gym.Env):
    """Every step pays the same, so only the motion shows that something is missing."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float32), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.speed, self.time = self.np_random.uniform(-3, 3), 0.0, 0
        return np.float32([self.place]), {}

    def step(self, action):
        self.speed, self.time = 0.9 * self.speed + 0.1 * (action - 0.5), self.time + 1
        self.place += self.speed
        return np.float32([self.place]), 1.0, bool(abs(self.place) > 5), self.time == 30, {}


def test_hidden_state_also_shows_in_motion_and_in_a_last_reward():
    assert "the next change in" in checked(HiddenSpeed, 10_000).findings["hidden_state"]
    assert "the last reward" in checked("rlviz/Cue-v0", 12_000).findings["hidden_state"]


def test_little_play_names_neither_a_reward_that_is_hard_to_fit_nor_a_goal_that_is_rare():
    assert checked("benchmarks/blind/drone_landing.py:DroneLandingEnv", 4_000).findings == {}
    assert checked(DRYER, 4_000, mistake="hidden_state").unjudged["hidden_state"] == SUSPECTED


def test_a_plainly_sound_task_does_not_wait_for_scikit_learn():
    program = "import sys, rlviz; rlviz.check('CartPole-v1', steps=4000); sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
