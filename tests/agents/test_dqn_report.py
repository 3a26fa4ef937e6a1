import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr

from rlviz.agents.dqn.config import SPEC
from rlviz.agents.dqn.report import DQNReport
from rlviz.agents.registry import make_config
from rlviz.memory.priorities import concentration, probabilities_at, profile, rank_correlation, rewarding
from rlviz.training.trainer import Trainer


def trained(env, steps, env_kwargs=None, **settings):
    trainer = Trainer(make_config("dqn", env, preset="default", settings=settings, env_kwargs=env_kwargs))
    trainer.advance(steps)
    return trainer.agent


@pytest.mark.parametrize("count", [1, 7, 1_000])
def test_a_uniform_replay_is_not_concentrated(count):
    assert concentration(probabilities_at(np.arange(1, count + 1), 0)) == pytest.approx((count, 0.01, 0.1))


def test_one_large_priority_takes_the_draws():
    probabilities = probabilities_at(np.array([1] * 50 + [101**2] + [1] * 49), 0.5)
    assert concentration(probabilities) == pytest.approx((200**2 / (101**2 + 99), 101 / 200, 110 / 200))


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1))
def test_rank_correlation_is_spearmans_with_ties(pairs):
    first, second = np.array(pairs).T
    varies = np.ptp(first) and np.ptp(second)
    assert rank_correlation(first, second) == (pytest.approx(spearmanr(first, second)[0]) if varies else None)


def test_a_goal_is_rewarding_whether_it_pays_or_only_costs_less():
    assert rewarding(np.array([-1, -1, 0])).tolist() == [False, False, True]
    assert rewarding(np.array([1, 1, 0])).tolist() == [True, True, False]


def test_returns_that_a_time_limit_cut_short_are_not_rewarding():
    report = DQNReport(trained("rlviz/Maze-v0", 100, max_episode_steps=10, n_step=3))
    table, gauges = report.snapshot()["table"], report.gauges()
    assert (len(set(table["reward"])), len(set(table["n_step_reward"]))) == (1, 3)
    assert gauges["rewarding_drawn"] == gauges["rewarding_stored"] == 0


def test_a_profile_averages_stretches_of_the_buffer():
    assert profile(np.array([1.0, 3, 5, 7, 9]), 2).tolist() == [2, 7]
    assert profile(np.array([1.0, 3]), 100).tolist() == [1, 3]


@pytest.mark.parametrize("noisy", [False, True])
def test_an_empty_replay_reports_nothing_false(noisy):
    report = DQNReport(trained("CartPole-v1", 0, noisy=noisy, hidden=[4]))
    assert report.gauges() == {"transitions": 0} | ({"sigma": 0.25} if noisy else {})
    assert {len(column) for column in report.snapshot()["table"].values()} == {0}
    assert report.forward(torch.from_numpy(report.observations())).shape == (0, 2)


def test_the_table_describes_the_newest_transitions():
    agent = trained("CartPole-v1", 130, warmup=20, n_step=1, replay_capacity=100, batch_size=2, alpha=0.6)
    table = DQNReport(agent).snapshot()["table"]
    assert sorted(table["id"]) == list(range(30, 130))
    assert (table["age"] == 129 - table["id"]).all()
    assert (table["slot"] == table["id"] % 100).all()
    assert table["probability"] == pytest.approx(probabilities_at(table["priority"], 0.6))
    drawn = table["samples"] > 0
    assert (np.isnan(table["td_error"]) == ~drawn).all()
    # Every reward is 1, so the unit is 5.
    assert table["priority"][drawn] == pytest.approx(np.abs(table["td_error"][drawn]) / 5 + 1e-5)


def test_every_signal_is_declared_and_every_declared_one_is_recorded():
    agent = trained("CartPole-v1", 130, warmup=20, replay_capacity=100, noisy=True)
    recorded = {*agent.context.meter.means(), *DQNReport(agent).gauges()}
    assert recorded <= set(SPEC.signals)
    elsewhere = {"overestimation", "action_gap", "margin", "held_out_accuracy"}  # In evaluations, or with a rule.
    assert {signal.name for signal in SPEC.own_signals} - recorded == elsewhere


def test_a_rare_reward_is_drawn_often_and_heads_the_gallery():
    settings = {"epsilon": 1.0, "n_step": 1, "warmup": 200, "learning_rate": 0, "alpha": 1.0, "batch_size": 256}
    report = DQNReport(trained("rlviz/Chain-v0", 240, {"length": 4}, **settings))
    gauges, snapshot = report.gauges(), report.snapshot()
    assert gauges["rewarding_drawn"] > 3 * gauges["rewarding_stored"] > 0
    assert gauges["priority_staleness"] > 0.9
    gallery = snapshot["gallery"]
    assert (gallery["before"][0, 0], gallery["reward"][0]) == (3, 1)
    assert len(set(zip(gallery["before"][:, 0], gallery["action"], strict=True))) == len(gallery["id"]) == 6


def test_the_paper_preset_plays_atari_and_its_gallery_holds_single_frames():
    pytest.importorskip("ale_py")
    small = {"replay_capacity": 100, "warmup": 8, "batch_size": 2, "hidden": [8]}
    trainer = Trainer(make_config("dqn", "ALE/Pong-v5", settings=small))
    trainer.advance(12)
    assert trainer.agent.learner.updates == 2
    assert DQNReport(trainer.agent).snapshot()["gallery"]["after"].shape[1:] == (1, 84, 84)
