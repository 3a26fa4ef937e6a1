"""REINFORCE's arithmetic, and the agent as the trainer drives it."""

import numpy as np
import pytest
import torch
from pg_kit import batch_of, play, same, trainer, waiting_batch

from rlviz.agents.pg.config import ONE_STEP, SPEC, PGSettings
from rlviz.agents.pg.losses import advantages_of, clipped_loss, lambda_returns, loss_terms
from rlviz.agents.pg.report import PolicyGradientReport
from rlviz.agents.pg.rollout import Samples
from rlviz.core.errors import RlvizError

DECOY = 99.0
RECURRENT = [
    {"recurrent": "lstm", "gradients": "full", "history": 8, "window": 3},
    {"recurrent": "gru", "gradients": "last_step", "window": 4},
    {"recurrent": "lstm", "gradients": "truncated", "history": 8, "window": 3},
]
NOISY = [{"type": "noisy", "units": 8}, {"type": "batch_norm"}, {"type": "activation"}, {"type": "dropout"}]


def test_a_time_limit_is_closed_with_the_value_and_an_ending_is_not():
    batch = batch_of(([1, 1], False), ([1, 1], True))
    values = np.array([DECOY] * 4 + [8, DECOY])
    returns = lambda_returns(batch, values, PGSettings(gamma=0.5, gae_lambda=1))
    assert returns.tolist() == [3.5, 5, 1.5, 1]


def test_lambda_mixes_the_return_with_the_next_value():
    returns = lambda_returns(
        batch_of(([1, 2], True)), np.array([DECOY, 6, DECOY]), PGSettings(gamma=0.5, gae_lambda=0.75)
    )
    assert returns.tolist() == [1 + 0.5 * (0.75 * 2 + 0.25 * 6), 2]


@pytest.mark.parametrize("baseline", ["none", "standardized"])
def test_without_a_learned_value_returns_are_plain_sums(baseline):
    settings = PGSettings(gamma=0.5, gae_lambda=0.3, baseline=baseline)
    assert lambda_returns(batch_of(([1, 4], False)), np.full(3, DECOY), settings).tolist() == [3, 4]


def test_standardising_spans_the_batch_so_one_step_episodes_keep_their_signal():
    returns = lambda_returns(batch_of(([3], True), ([7], True)), np.zeros(4), PGSettings(baseline="standardized"))
    assert advantages_of(returns, np.zeros(4), PGSettings(baseline="standardized"), DECOY).tolist() == [-1, 1]


@pytest.mark.parametrize("baseline", ["standardized", "value"])
@pytest.mark.parametrize("reward", [0, 0.1, 1e9 / 3])
def test_a_batch_with_no_variance_has_no_advantage(baseline, reward):
    assert advantages_of(np.full(7, reward), np.full(7, reward), PGSettings(baseline=baseline), 1) == pytest.approx(
        np.zeros(7), abs=1e-6
    )


@pytest.mark.parametrize("head", ["softmax", "sigmoid"])
@pytest.mark.parametrize("action", [0, 1])
def test_the_gradient_at_the_logits_is_the_policy_less_the_action_times_the_advantage(head, action):
    network = trainer("Guess", head=head).agent.network
    network.head.bias.data[-1] = network.head.bias[0].item() * (head == "softmax") + np.log(3)
    hidden = torch.zeros(1, network.head.in_features)
    columns = {"masks": torch.ones(1, 2, dtype=bool), "actions": torch.tensor([action]), "advantages": 2.0}
    terms = loss_terms(
        network.distribution, network.logits(hidden), network.value(hidden), Samples(None, value_targets=0.0, **columns)
    )
    (gradient,) = torch.autograd.grad(terms.policy_loss.sum(), network.head.bias)
    expected = (np.array([0.25, 0.75]) - np.eye(2)[action]) * 2
    assert gradient.numpy() == pytest.approx(expected[-len(gradient) :], abs=1e-6)
    assert terms.entropy.item() == pytest.approx(-0.25 * np.log(0.25) - 0.75 * np.log(0.75))


def test_clipping_ends_the_pull_only_on_a_ratio_that_has_moved_the_advantage_s_way():
    ratios = torch.tensor([1.1, 1.5, 0.5, 1.5, 0.5], requires_grad=True)
    losses = clipped_loss(ratios, torch.tensor([2.0, 2, 2, -2, -2]), 0.2)
    assert losses.tolist() == pytest.approx([-2.2, -2.4, -1, 3, 1.6])
    assert torch.autograd.grad(losses.sum(), ratios)[0].tolist() == [-2, 0, -2, 2, 0]


@pytest.mark.parametrize("settings", [{}, *RECURRENT])
def test_clipping_bounds_how_far_many_epochs_move_the_policy(settings):
    def moved(clip_range):
        run = trainer("Guess", epochs=40, clip_range=clip_range, **settings)
        run.advance(32)
        return run.context.meter.means()["kl"]

    assert 0 < moved(0.1) < moved(0) / 3


def test_each_epoch_takes_every_decision_in_minibatches_of_one_size():
    agent = trainer("Guess", minibatch_size=4).agent
    minibatches = [one.actions for one in agent._minibatches(Samples(np.zeros(10), actions=np.arange(10)), epochs=2)]
    assert np.shape(minibatches) == (6, 4)
    assert set(np.ravel(minibatches[:3])) == set(np.ravel(minibatches[3:])) == set(range(10))


def test_the_sigmoid_head_refuses_more_than_two_actions():
    with pytest.raises(RlvizError, match="two actions, and there are 4"):
        trainer("rlviz/Maze-v0", head="sigmoid")


def test_actions_are_drawn_with_the_policy_s_probabilities():
    agent = trainer("Guess", head="sigmoid", num_envs=200).agent
    agent.network.head.weight.data.zero_()
    agent.network.head.bias.data.fill_(np.log(3))
    draws = [agent.act(np.zeros((200, 1), np.float32), np.ones((200, 2), bool)) for _ in range(10)]
    assert np.mean(draws) == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize(
    "settings", [{}, {"baseline": "none"}, {"baseline": "standardized", "head": "sigmoid"}, {"num_envs": 4}]
)
def test_it_learns_a_task_that_it_has_never_met(settings, real_device):
    run = trainer("Guess", real_device, **settings)
    run.advance(400)
    assert np.mean([play(run, seed)["rewards"].sum() for seed in range(20)]) >= 0.95


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_size_of_the_rewards_does_not_matter(scale):
    plain, scaled = trainer("Guess"), trainer("Guess", arguments={"scale": scale})
    assert [e.total * scale for e in plain.advance(100)] == [e.total for e in scaled.advance(100)]


@pytest.mark.parametrize(("ends", "value"), [(False, 10), (True, (1 + 1.9 + 2.71) / 3)])
def test_a_time_limit_is_not_an_ending(ends, value):
    run = trainer("Steady", arguments={"ends": ends}, gamma=0.9, gae_lambda=1, episodes_per_update=1)
    run.advance(1_200)
    assert play(run)["value"][0] == pytest.approx(value, rel=0.05)


def test_masks_bind_exploration_greedy_play_and_entropy():
    run = trainer("Masked", steps_per_update=20, entropy_bonus=1)
    run.advance(100)  # The environment refuses a masked action.
    episode = play(run)
    assert not episode["probabilities"][~episode["masks"]].any()
    assert run.context.meter.means()["entropy"] == pytest.approx(np.log(2), abs=0.05)


@pytest.mark.parametrize("settings", RECURRENT)
def test_an_endless_episode_is_learned_from_in_bounded_memory(settings):
    run = trainer("Drift", steps_per_update=10, **settings)
    run.advance(200)
    assert run.agent.learner.updates == 20 * run.settings.epochs
    assert len(run.agent.playing[0].observations) < 8 + 3


@pytest.mark.parametrize("settings", [{}, {"layers": NOISY, "num_envs": 2}, *RECURRENT])
def test_a_resume_in_mid_episode_is_exact_and_looking_changes_nothing(settings):
    straight, first, second = (trainer("CartPole-v1", steps_per_update=16, **settings) for _ in range(3))
    straight.advance(160)
    first.advance(74)
    report = PolicyGradientReport(first.agent)
    report.snapshot()
    report.forward(torch.from_numpy(report.observations()))
    episode = play(first)
    if "recurrent" in settings:
        report.reach(*(episode[name] for name in ("observations", "masks", "actions", "rewards")), terminated=True)
    state = first.state()
    first.advance(10)  # A state is a copy.
    assert state["agent"]["waiting"]
    assert second.load(state)
    second.advance(86)
    assert same(second.state(), straight.state())


def test_an_abandoned_episode_leaves_nothing_behind():
    run = trainer("Drift", recurrent="gru", num_envs=2)
    run.advance(10)
    run.agent.abandon(0)
    assert not run.agent.states[0].any()
    assert len(waiting_batch(run.agent)) == run.agent.waiting == 5


@pytest.mark.parametrize("baseline", ["value", "none"])
def test_what_is_recorded_is_declared_and_adds_up(baseline):
    run = trainer(
        "CartPole-v1", baseline=baseline, value_weight=0.25, entropy_bonus=0.1, steps_per_update=50, **ONE_STEP
    )
    run.advance(300)
    means = run.context.meter.means()
    assert set(means) <= set(SPEC.signals)
    assert ({"value", "value_loss", "explained_variance"} <= set(means)) == (baseline == "value")
    terms = means["policy_loss"] + 0.25 * means.get("value_loss", 0) - 0.1 * means["entropy"]
    assert means["loss"] == pytest.approx(terms, abs=1e-5)


def test_the_divergence_is_that_between_the_policies_before_and_after():
    run = trainer("Steady", learning_rate=0.05, episodes_per_update=2)
    before = play(run)["probabilities"][0]
    run.advance(6)
    after = play(run)["probabilities"][0]
    assert run.context.meter.means()["kl"] == pytest.approx(before @ np.log(before / after), rel=1e-3)


def test_explained_variance_rises_from_nothing_as_the_value_learns():
    run = trainer("Masked", episodes_per_update=1, frozen=["value"])
    run.advance(5)
    assert run.context.meter.means()["explained_variance"] == pytest.approx(0, abs=1e-6)
    run = trainer("rlviz/Chain-v0", arguments={"length": 2}, gamma=0.5, entropy_bonus=0)
    run.advance(500)
    run.context.meter.clear()
    run.advance(100)
    assert run.context.meter.means()["explained_variance"] > 0.7


def test_the_report_shows_the_last_batch_and_works_before_the_first():
    run = trainer("CartPole-v1", steps_per_update=20)
    report = PolicyGradientReport(run.agent)
    assert report.snapshot() == {"updates": 0, "imitating": False, "batch": {}}
    assert report.observations().shape == (0, 4)
    run.advance(25)
    batch = report.snapshot()["batch"]
    assert {len(column) for column in batch.values()} == {20}
    assert batch["probabilities"].sum(1) == pytest.approx(np.ones(20))


@pytest.mark.parametrize("name", [name for name in SPEC.own_presets if name != "atari"])
def test_presets_are_valid(name):
    preset = SPEC.preset(name)
    assert trainer(preset.env, **preset.settings).advance(600)
