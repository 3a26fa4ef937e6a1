"""Agents on actions of several dimensions: heads in DQN, heads or real numbers in pg, and combinations in NEC."""

import numpy as np
import pytest
import torch
from action_envs import FOLLOW, Follow, rule
from run_kit import assert_same_run, train
from torch.distributions import Categorical as TorchCategorical
from torch.distributions import Normal, kl_divergence

import rlviz
from rlviz import RlvizError
from rlviz.agents.dqn.agent import Batch
from rlviz.agents.pg.distributions import Categorical, Gaussian
from rlviz.agents.qnetwork import mixing_matrix
from rlviz.agents.registry import make_config
from rlviz.envs.action_spaces import actions_of
from rlviz.nn.accel import graphs
from rlviz.training import imitation, lifecycle
from rlviz.training.environments import make_environment
from rlviz.training.evaluation.episodes import greedy_score
from rlviz.training.trainer import Trainer

BANDIT = {"gamma": 0.0, "hidden": [32], "learning_rate": 0.01}
QUICK = {
    "dqn": BANDIT | {"warmup": 50, "batch_size": 32, "n_step": 1, "average_updates": 0, "train_every": 2},
    "pg": BANDIT | {"steps_per_update": 100, "epochs": 4, "average_batches": 0},
}
OBSERVATION = np.float32([0.9, -0.9])


def trainer(agent, space, device="cpu", masked=False, **settings):
    arguments = {"space": space, "masked": masked}
    return Trainer(make_config(agent, FOLLOW, settings=QUICK[agent] | settings, env_kwargs=arguments), device)


def score(trained):
    return greedy_score(make_environment(trained.config), trained.agent.policy(), 10, seed=0).mean


@pytest.mark.parametrize(
    ("agent", "space", "least"),
    [("dqn", "box", -1), ("dqn", "ragged", -1.5), ("pg", "box", -0.3), ("pg", "unbounded", -0.3), ("pg", "binary", -4)],
)
def test_each_dimension_learns_to_follow_its_feature(agent, space, least):
    trained = trainer(agent, space)
    assert score(trained) < 2 * least
    trained.advance(1_200)
    assert score(trained) > least


@pytest.mark.parametrize("agent", QUICK)
def test_the_unit_of_an_action_makes_no_difference(agent):
    watts, unit = trainer(agent, "box"), trainer(agent, "unit")
    returns = [[episode.total for episode in one.advance(300)] for one in (watts, unit)]
    assert returns[0] == pytest.approx(returns[1], rel=0.03)  # The rewards round differently.


@pytest.mark.parametrize("agent", QUICK)
@pytest.mark.parametrize("space", ["wide", "humanoid"])
def test_many_dimensions_train(agent, space):
    trained = trainer(agent, space)
    trained.advance(100)
    assert trained.agent.learner.updates


@pytest.mark.parametrize("agent", QUICK)
@pytest.mark.parametrize(("masked", "heads"), [(True, (3, 4)), ("joint", (12,))])
def test_a_mask_binds_exploration_and_greedy_play(agent, masked, heads):
    trained = trainer(agent, "ragged", masked=masked)  # The environment raises on a barred action.
    trained.advance(200)
    assert trained.envs.spaces.choices.heads == heads
    assert score(trained) < 0


@pytest.mark.parametrize("gradients", ["full", "last_step", "truncated"])
@pytest.mark.parametrize("space", ["box", "ragged"])
def test_a_recurrent_policy_learns_from_the_distribution_that_it_played(space, gradients):
    settings = {"recurrent": "lstm", "gradients": gradients, "window": 3, "steps_per_update": 14, "standardize": False}
    still, learning = (trainer("pg", space, **settings, learning_rate=rate) for rate in (0, 0.01))
    for one in still, learning:
        one.advance(42)
    assert still.context.meter.means()["kl"] < 1e-6 < learning.context.meter.means()["kl"]


@pytest.mark.parametrize(("agent", "space"), [("dqn", "box"), ("dqn", "ragged"), ("pg", "box"), ("pg", "ragged")])
def test_replayed_updates_equal_plain_ones(agent, space, monkeypatch):
    def state(plain_calls):
        monkeypatch.setitem(graphs.PLAIN_CALLS, "cpu", plain_calls)
        trained = trainer(agent, space, **({"steps_per_update": 20} if agent == "pg" else {}))
        trained.advance(80)
        return trained.state()

    np.testing.assert_equal(state(1), state(10**6))


@pytest.mark.parametrize(("agent", "space"), [("dqn", "ragged"), ("pg", "box"), ("pg", "ragged")])
def test_a_gpu_plays_as_the_cpu_does(agent, space, gpu):
    returns = [[one.total for one in trainer(agent, space, device).advance(110)] for device in ("cpu", gpu)]
    assert returns[0] == pytest.approx(returns[1], rel=1e-3)


def test_the_target_is_the_mean_of_each_head_s_best_allowed_value():
    agent = trainer("dqn", "ragged", clipped_double=False).agent
    agent.target = lambda observations: torch.tensor([[1.0, 5, 3, -8, -2, -4, 9]])
    mask = torch.tensor([[True] * 6 + [False]])
    batch = Batch(None, mask, torch.tensor([[2, 0]]), torch.tensor([10.0]), torch.tensor([0.5]), None, mask, None)
    best, gap = (5 - 2) / 2, ((5 - 3) + (-2 + 8)) / 2
    assert agent.targets(batch, None).tolist() == [10 + 0.5 * best - 0.5 * gap]


def test_a_clipped_target_takes_the_lower_of_the_two_double_estimates():
    agent, masks = trainer("dqn", "binary").agent, torch.ones(2, 4, dtype=torch.bool)
    agent.target = lambda observations: torch.tensor([[1.0, 9, 5, 3], [4, 0, 6, 8]])
    agent.network = lambda observations: torch.tensor([[7.0, 6, 4, 8], [1, 9, 3, 2]])
    assert agent.next_values(Batch(*[None] * 6, masks, None)).tolist() == [(1 + 3) / 2, (1 + 2) / 2]


def test_with_a_clipped_target_the_gap_is_the_online_network_s():
    agent, mask = trainer("dqn", "binary").agent, torch.ones(1, 4, dtype=torch.bool)
    batch = Batch(torch.zeros(1, 2), mask, torch.tensor([[0, 1]]), torch.ones(1), 0, torch.zeros(1, 2), mask, None)
    assert agent.targets(batch, torch.tensor([[1.0, 9, 5, 3]])).tolist() == [1 - 0.5 * ((9 - 1) + (5 - 3)) / 2]


def test_one_real_bin_teaches_its_neighbours_but_whole_numbers_stay_apart():
    real, whole = (
        mixing_matrix(actions_of(Follow(one).action_space, "heads"), centred=False) for one in ("box", "ragged")
    )
    assert real[4, 4] > real[4, 3] > real[4, 2] > real[4, 0] > 0 == real[4, 9:].max()
    assert np.array_equal(whole, np.eye(7))


def test_the_gaussian_agrees_with_pytorch_s():
    policy = Gaussian(actions_of(Follow().action_space, "reals"))
    old, new, draws = torch.tensor([[0.5, -2, 0, -1]]), torch.tensor([[0.1, 1, -0.5, 0.3]]), torch.tensor([[3.0, -1]])
    played, now = (Normal(one[:, :2], one[:, 2:].exp()) for one in (old, new))
    expected = played.log_prob(draws), played.entropy(), kl_divergence(played, now)
    found = *policy.log_chance_and_entropy(old, None, draws), policy.divergence(old, new, None)
    assert [one.item() for one in found] == pytest.approx([one.sum().item() for one in expected])
    assert policy.actions_of(np.array([[0.5, -3]])).tolist() == [[6_750, -1]]


def test_heads_of_unequal_sizes_are_separate_softmaxes():
    policy = Categorical(actions_of(Follow("ragged").action_space, "heads"))
    logits, mask = torch.tensor([[1.0, 5, 3, -8, -2, -4, 9]]), torch.tensor([[True] * 6 + [False]])
    heads = TorchCategorical(logits=logits[0, :3]), TorchCategorical(logits=logits[0, 3:6])
    log_chance, entropy = policy.log_chance_and_entropy(logits, mask, torch.tensor([[2, 0]]))
    assert log_chance.item() == pytest.approx((heads[0].logits[2] + heads[1].logits[0]).item())
    assert entropy.item() == pytest.approx(sum(head.entropy().item() for head in heads))
    chances = policy.described(logits.numpy(), mask.numpy())["probabilities"][0]
    assert chances == pytest.approx(np.r_[heads[0].probs, heads[1].probs, 0])


@pytest.mark.parametrize(("agent", "space"), [("nec", "box"), ("dqn", "box"), ("pg", "box"), ("pg", "ragged")])
def test_a_resume_and_a_fork_are_exact(tmp_path, agent, space):
    options = {"settings": {"num_envs": 2, "env_processes": 1, "eval_every": 0}, "env_kwargs": {"space": space}}
    whole, halves = (train(tmp_path, agent, steps, FOLLOW, **options) for steps in (174, 106))
    assert_same_run(whole, halves.resume(174))
    np.testing.assert_equal(whole.fork("again", 100).resume(174).weights(), whole.weights())


def test_nec_takes_bins_for_each_dimension_and_says_what_would_fit(tmp_path):
    run = train(tmp_path, "nec", 30, FOLLOW, {"action_bins": [4, 2], "eval_every": 0})
    assert run.q_values(OBSERVATION).shape == (8,)
    assert run.act(OBSERVATION)[0] in (0, 3_000, 6_000, 9_000)
    with pytest.raises(RlvizError, match=r"1,600.*set action_bins to 32, or train dqn or pg"):
        train(tmp_path, "nec", 30, FOLLOW, {"action_bins": 40})


def test_dqn_answers_for_each_dimension(tmp_path):
    settings = QUICK["dqn"] | {"eval_every": 0, "action_bins": [3, 5]}
    run = rlviz.train("dqn", FOLLOW, 600, settings=settings, runs=tmp_path)
    q, replay = run.q_values(OBSERVATION), run.replay().set_index("id")
    assert (q.shape, np.isinf(q[0]).tolist()) == ((2, 5), [False] * 3 + [True] * 2)
    assert run.act(OBSERVATION).tolist() == [4_500 * q[0].argmax(), q[1].argmax() / 2 - 1]
    assert run.transition(7)["action"] == replay["action"][7]
    for dimension, name in enumerate(["power", "valve"]):
        best_two = np.argsort(-q[dimension])[:2]
        assert run.attribute(OBSERVATION, dimension=name).attrs["lead"] == pytest.approx(
            -np.diff(q[dimension, best_two])
        )
        told = run.explain(OBSERVATION, dimension=name)
        assert {action[dimension] for action in told["action"][told["influence"] != 0]} == set(best_two)
    run.forget(blamed := told["id"][:5])
    assert not run.resume(610).replay()["id"].isin(blamed).any()
    with pytest.raises(RlvizError, match="valve"):
        run.explain(OBSERVATION, dimension="valves")


def test_a_real_number_is_traced_to_its_own_feature_in_its_own_unit(tmp_path):
    run = rlviz.train("pg", FOLLOW, 1_200, settings=QUICK["pg"] | {"eval_every": 0}, runs=tmp_path)
    power, valve = (run.attribute(OBSERVATION, dimension=one).iloc[0] for one in ("power", 1))
    assert (power["feature"], valve["feature"]) == ("demand", "level")
    assert (power["effect"], valve["effect"]) == pytest.approx((4_050, -0.9), rel=0.3)
    assert run.evaluate(2, policy=rule) == pytest.approx([0, 0], abs=1e-9)


@pytest.mark.parametrize("agent", QUICK)
def test_a_student_acts_in_its_teacher_s_action_space(tmp_path, agent):
    teacher = rlviz.train(agent, FOLLOW, 600, settings=QUICK[agent] | {"eval_every": 0}, runs=tmp_path)
    settings = {"eval_every": 0, "learning_rate": 0.01, "steps_per_update": 10, "hidden": [32]}
    folder, student = imitation.create_student(teacher._folder, None, 1_000, settings)
    student.close()
    lifecycle.work(folder, None)
    assert folder.spaces.action_space == teacher._folder.spaces.action_space
    accuracy = rlviz.open_run(folder.path).metrics().query("name == 'held_out_accuracy'")["value"]
    assert accuracy.tail(3).mean() > 0.6
