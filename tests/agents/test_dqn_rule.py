"""DQN's start from a user's rule."""

import numpy as np
import pytest
import torch
from action_envs import FOLLOW
from run_kit import assert_same_run

import rlviz
from rlviz import RlvizError
from rlviz.agents.dqn.agent import Batch
from rlviz.agents.registry import make_config
from rlviz.nn.accel import graphs
from rlviz.training.environments import make_environment
from rlviz.training.evaluation.episodes import greedy_score
from rlviz.training.trainer import Trainer

SMALL = {"gamma": 0.0, "hidden": [32], "warmup": 50, "batch_size": 32, "n_step": 1, "target_every": 50}
OBSERVATIONS = np.random.default_rng(0).uniform(-1, 1, (200, 2)).astype(np.float32)


def contrary(observation):
    """The worst policy for the space "ragged", which no reward would teach."""
    return [10 if observation[0] > 0 else 12, 0 if observation[1] > 0 else 3]


def trainer(device="cpu", **settings):
    given = {"env_kwargs": {"space": "ragged"}, "references": {"rule": f"{__file__}:contrary"}, "start_from": "rule"}
    return Trainer(make_config("dqn", FOLLOW, settings=SMALL | {"imitate_steps": 300} | settings, **given), device)


def agreement(trained):
    policy, choices = trained.agent.policy(), trained.agent.choices
    played = choices.numbers(choices.best(policy.scores(OBSERVATIONS)[0], np.ones(7, bool)))
    return (played == [contrary(one) for one in OBSERVATIONS]).mean()


def score(trained):
    return greedy_score(make_environment(trained.config), trained.agent.policy(), 10, seed=0).mean


def test_a_wide_margin_keeps_to_the_rule_and_a_narrow_one_improves_on_it():
    trained = trainer(rule_margin=1_000, learning_rate=0.01, epsilon=0.5)
    trained.advance(900)
    assert agreement(trained) > 0.9
    assert 0.7 < trained.context.meter.means()["held_out_accuracy"] < 1
    assert score(trained) < -15
    trained.change("rule_margin", 0.001)
    assert agreement(trained) < 0.1
    assert score(trained) > -4


def test_the_replay_begins_with_the_rule_s_episodes():
    agent = (trained := trainer(epsilon=0.0)).agent
    trained.advance(40)
    rows = agent.replay.rows
    assert agent.choices.numbers(rows["action"]).tolist() == [contrary(one) for one in agent.store[rows["observation"]]]


def test_the_copy_stays_as_it_is_once_the_rule_has_left_and_never_raises_a_score():
    agent = (trained := trainer(imitate_steps=60)).agent
    trained.advance(60)
    copied = agent.rule.state()["played"]
    trained.advance(100)
    np.testing.assert_equal(agent.rule.state()["played"], copied)
    for observations in OBSERVATIONS, OBSERVATIONS[:1]:
        penalties = agent.choices.by_head(agent.rule.penalty.infer(observations), -np.inf)
        assert (penalties.max(-1) == 0).all()
        assert (penalties[:, 1].min(-1) < 0).all()


def test_a_target_values_the_action_that_the_agent_would_take():
    agent = trainer(clipped_double=False, advantage_learning=0.5).agent
    agent.target = lambda observations: torch.tensor([[1.0, 5, 3, -8, -2, -4, 9]])
    agent.rule.penalty = lambda observations: torch.tensor([[-1.0, -3, 0, 0, -7, -7, -7]])
    mask = torch.ones(1, 7, dtype=torch.bool)
    batch = Batch(None, mask, torch.tensor([[0, 1]]), torch.tensor([10.0]), torch.tensor([0.5]), None, mask, None)
    taken, gap = (3 + 9) / 2, ((3 - 1) + (9 + 2)) / 2
    assert agent.targets(batch, None).tolist() == [10 + 0.5 * taken - 0.5 * gap]


def test_replayed_updates_equal_plain_ones(monkeypatch):
    def state(plain_calls):
        monkeypatch.setitem(graphs.PLAIN_CALLS, "cpu", plain_calls)
        trained = trainer(imitate_steps=70, advantage_learning=0.5)
        trained.advance(120)
        return trained.state()

    np.testing.assert_equal(state(1), state(10**6))


def test_a_gpu_plays_as_the_cpu_does(gpu):
    returns = [[one.total for one in trainer(device, imitate_steps=60).advance(110)] for device in ("cpu", gpu)]
    assert returns[0] == pytest.approx(returns[1], rel=1e-3)


def test_a_resume_and_a_fork_are_exact_while_the_rule_advises_and_after(tmp_path):
    settings = SMALL | {"imitate_steps": 120, "eval_every": 0, "checkpoint_every": 150, "replay_capacity": 64}
    options = {"settings": settings, "env_kwargs": {"space": "ragged"}, "start_from": f"{__file__}:contrary"}
    whole, halves = (rlviz.train("dqn", FOLLOW, steps, runs=tmp_path, **options) for steps in (210, 75))
    assert_same_run(whole, halves.resume(210))
    np.testing.assert_equal(whole.fork("again", 150).resume(210).weights(), whole.weights())


def test_the_margin_is_refused_where_there_is_no_rule(tmp_path):
    run = rlviz.train("dqn", FOLLOW, 10, settings={"eval_every": 0, "final_episodes": 0}, runs=tmp_path)
    with pytest.raises(RlvizError, match="rule_margin has no effect in this run, since it starts from no rule"):
        run.set(rule_margin=1)
