import json
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from action_envs import FOLLOW
from depot import DEPOT, MISTAKES, Depot

import rlviz
from rlviz.envs import Environment
from rlviz.envs.check import TITLES, check_environment, summary
from rlviz.envs.generators import globals_kept


def checked(env, most_steps=8_000, **arguments):
    with globals_kept(), closing(Environment(env, arguments)) as made:
        return check_environment(made, most_steps)


@pytest.mark.parametrize("mistake", MISTAKES)
def test_each_mistake_is_named_and_nothing_else(mistake):
    follows = ["same_actions"] * (mistake == "no_reward")  # Its actions change nothing but the reward.
    assert list(checked(DEPOT, mistake=mistake).findings) == [mistake, *follows]


@pytest.mark.parametrize(
    ("mistake", "code", "evidence"),
    [
        ("constant_feature", "constant_feature", "weather is always 0"),
        ("same_actions", "same_actions", "one = two"),
        ("limit_as_ending", "limit_as_ending", "exactly step 12"),
        ("cost_is_rewarded", "cost_is_rewarded", "sales + fleet.cost"),
        ("global", "unseeded", "global generators"),
    ],
)
def test_a_finding_gives_its_evidence(mistake, code, evidence):
    assert evidence in checked(DEPOT, mistake=mistake).findings[code]


@pytest.mark.parametrize(
    "env",
    [
        DEPOT,
        "CartPole-v1",
        "MountainCar-v0",
        "Taxi-v4",
        "Blackjack-v1",
        "Pendulum-v1",
        "rlviz/Maze-v0",
        "rlviz/Chain-v0",
    ],
)
def test_a_sound_environment_draws_no_finding(env):
    assert checked(env).findings == {}


def test_a_clock_in_the_observation_makes_a_fixed_ending_sound():
    assert list(checked("examples/charger.py:Charger").findings) == ["limit_as_ending"]
    assert checked("examples/charger.py:Charger", show_clock=True).findings == {}


def test_it_shows_the_ranges_the_actions_and_the_reward_s_terms():
    seen = checked(DEPOT).summary
    assert seen["features"][0] == {"name": "demand", "low": 0, "high": 2, "declared_low": 0, "declared_high": 2}
    assert [one["reward"] for one in seen["actions"]] == pytest.approx([-0.05, 0.95, 0.95], abs=0.2)
    assert seen["reward_terms"] == {"sales": 1, "fleet.cost": -1}


@pytest.mark.parametrize("steps", [1, 30, 300, 2_500])
@pytest.mark.parametrize("mistake", MISTAKES)
def test_however_short_the_play_a_mistake_is_found_or_left_unjudged(mistake, steps):
    check = checked(DEPOT, steps, mistake=mistake)
    assert (mistake in check.findings) != (mistake in check.unjudged)


def test_with_enough_play_every_rule_is_judged():
    assert checked(DEPOT).unjudged == checked("CartPole-v1").unjudged == {}


def test_the_last_line_of_a_short_check_says_how_much_was_not_judged():
    found = rlviz.check(DEPOT, {"mistake": "constant_feature"}, steps=600).attrs
    assert found["unjudged"]["constant_feature"] == "it was limited to 600 steps"
    assert "a feature is constant" in summary.sentences(found)[-1]
    assert summary.nothing_found(found).endswith(
        f"but {len(found['unjudged'])} of the {len(TITLES)} rules could not be judged."
    )


class Overshoots(Depot):
    def __init__(self, share):
        super().__init__()
        self.share = share

    def observe(self):
        observation = super().observe()
        observation[0] *= 1 + self.share
        return observation


def test_a_slight_overshoot_is_a_remark_and_a_large_one_a_finding(shell):
    code, printed = shell("check", f"{__file__}:Overshoots", "--env-arg", "share=0.002")
    assert code == 0
    assert "demand left the declared range, by up to 0.2% of it" in " ".join(printed.split())
    assert list(checked(f"{__name__}:Overshoots", share=0.1).findings) == ["outside_bounds"]


class Screen(Depot):
    observation_space = gym.spaces.Box(0, 255, (16, 16, 3), np.uint8)

    def __init__(self, frozen):
        super().__init__()
        self.frozen, self.metadata = frozen, {}

    def observe(self):
        super().observe()
        return np.full((16, 16, 3), 200 if self.frozen else 100 + 50 * self.demand, np.uint8)


@pytest.mark.parametrize("frozen", [False, True])
def test_a_picture_that_never_changes_is_a_constant_feature(frozen):
    check = checked(f"{__name__}:Screen", 2_500, frozen=frozen)
    assert ("constant_feature" in check.findings, "constant_feature" in check.unjudged) == (frozen, False)


class Doubles(Depot):
    def observe(self):
        return super().observe().astype(np.float64)


class Overflows(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(3)

    def __init__(self, start=0):
        self.start = start

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = self.start
        return self.count, {}

    def step(self, action):
        self.count += 1
        return self.count, float(action), False, self.count > 5, {}


def test_gymnasium_s_checker_has_its_say():
    assert "observation space" in checked(f"{__name__}:Doubles").findings["gymnasium"]


@pytest.mark.parametrize("start", [0, 3])
def test_a_category_out_of_range_is_a_finding_and_no_error(start):
    found = rlviz.check(Overflows, {"start": start})
    assert found["code"].tolist() == ["outside_bounds"]
    assert "from 0 to 2, but got 3" in found["message"][0]


def test_the_command_exits_with_1_for_a_finding(shell):
    code, printed = shell("check", DEPOT, "--env-arg", "mistake=constant_feature", "--json", "--steps", "4000")
    assert (code, [one["code"] for one in json.loads(printed)["findings"]]) == (1, ["constant_feature"])
    code, printed = shell("check", DEPOT)
    assert code == 0
    assert "The reward is sales − fleet.cost." in printed
    assert shell("check", "Nowhere-v0")[0] == 2


@pytest.mark.parametrize("space", ["unbounded", "humanoid", "wide"])
def test_an_action_of_any_size_is_checked(space):
    found = rlviz.check(FOLLOW, {"space": space}, steps=4_000)
    assert found.empty
    assert "same_actions" not in found.attrs["unjudged"]


def test_a_dimension_that_does_nothing_is_named():
    found = rlviz.check(FOLLOW, {"dead": True}, steps=4_000).set_index("code")["message"]
    assert list(found.index) == ["dead_action"]
    assert "Holding valve at 0 changed no observation and no reward" in found["dead_action"]


def test_the_command_takes_the_settings_of_training(shell):
    code, printed = shell(
        "check", FOLLOW, "--steps", "500", "--json", "--set", "action_bins=[2,3]", "--set", "n_step=2"
    )
    names = [one["name"] for one in json.loads(printed)["actions"]]
    assert (code, names) == (0, ["power 0", "power 9000", "valve -1", "valve 0", "valve 1"])
    assert "action_bins" in shell("check", FOLLOW, "--set", "action_bin=3")[1]
