from contextlib import closing

import gymnasium as gym
import pytest
from depot import DEPOT
from run_kit import train

import rlviz
from rlviz.envs import Environment
from rlviz.envs.check import summary
from rlviz.envs.copies import Sample
from rlviz.envs.generators import globals_kept
from rlviz.runs.store.folder import RunFolder
from rlviz.training import environments
from rlviz.training.evaluation.random_figure import random_figure


class Lottery(gym.Env):
    """Every step pays 1. An episode has 2 steps or 400, with equal chance."""

    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.choice([2, 400])
        return 0, {}

    def step(self, action):
        self.left -= 1
        return int(action), 1.0, bool(self.left == 0), False, {}


def figure(*budget, **options):
    with globals_kept(), closing(Environment(f"{__name__}:Lottery", {})) as env:
        return random_figure(env, *budget, **options)


def test_it_gives_the_count_and_the_standard_error():
    seen = rlviz.check(DEPOT).attrs
    play = seen["random_play"]
    assert (play["episodes"], play["complete"], play["length"]) == (300, True, {"mean": 12, "low": 12, "high": 12})
    assert play["return"]["mean"] == pytest.approx(12 * (2 / 3 - 0.05), abs=3 * play["return"]["error"])
    assert 0.2 < play["return"]["error"] < 0.5
    assert "(standard error) over 300 episodes" in summary.sentences(seen)[0]


@pytest.mark.parametrize("env", [DEPOT, f"{__file__}:Lottery", "MountainCarContinuous-v0"], ids=lambda env: env[-7:])
def test_it_is_the_figure_that_a_run_has(tmp_path, env):
    play = rlviz.check(env).attrs["random_play"]
    run = train(tmp_path, "pg", 100, env, seed=3)
    score = RunFolder(run.path).state().reference_scores["random"]
    assert (play["episodes"], play["return"]["mean"]) == (len(score.returns), score.mean)
    assert play["return"]["error"] == score.error


def test_a_budget_cuts_no_episode_short_and_drops_no_long_one():
    few = figure(300)
    assert (few["complete"], few["return"]["high"], few["return"]["error"]) == (False, 400, None)
    assert (figure(100)["episodes"], figure(100)["return"]) == (0, None)


def test_a_slow_environment_gets_less_play_and_the_check_says_so(monkeypatch):
    monkeypatch.setattr(environments, "sample", lambda env: Sample([], 0.03, True, False))
    found = rlviz.check(DEPOT, {"mistake": "constant_feature"})
    assert (found.empty, found.attrs["random_play"]["episodes"]) == (True, 10)
    assert "constant_feature" in found.attrs["unjudged"]
    assert any(note.startswith("A step takes 30 ms, so the check was limited to 390") for note in found.attrs["notes"])
    assert rlviz.check(DEPOT, {"mistake": "constant_feature"}, steps=4_000)["code"].tolist() == ["constant_feature"]
