import copy
import itertools

import gymnasium as gym
import numpy as np
import pytest
import torch

from rlviz.agents.dqn.config import PLAIN, SPEC
from rlviz.agents.dqn.report import DQNReport
from rlviz.agents.registry import make_config
from rlviz.nn.network import weights_of
from rlviz.training.trainer import Trainer

ALL = np.ones(2, bool)
STARTS = itertools.count(0, 100)


class Counter(gym.Env):
    """Shows a count that runs on across episodes, so a pair of observations tells how far apart they lie."""

    observation_space = gym.spaces.Box(0, np.inf, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, length=3, terminal=True, stride=1, reward=1.0, mask=(1, 1)):
        self.length, self.terminal, self.stride, self.reward = length, terminal, stride, reward
        self.info, self.count = {"action_mask": np.int8(mask)}, 0

    def reset(self, *, seed=None, options=None):
        self.time, self.count = 0, self.count + 100 * self.stride
        return np.float32([self.count]), self.info

    def step(self, action):
        self.time, self.count = self.time + 1, self.count + self.stride
        over = self.time == self.length
        return np.float32([self.count]), self.reward, over and self.terminal, over and not self.terminal, self.info


class Unrepeatable(Counter):
    """Starts each episode from a count that lies outside it, so no resume can replay one."""

    def reset(self, *, seed=None, options=None):
        self.count = next(STARTS)
        return super().reset()


class Scales(gym.Env):
    """The sign of a tiny feature names the right action, beside a huge one that means nothing."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.float32(self.np_random.normal([0, 5e4], [1e-3, 1e4]))
        return self.state, {}

    def step(self, action):
        return self.state, float(action == (self.state[0] > 0)), True, False, {}


class Corridor(gym.Env):
    """A picture of a walker, who earns 1 for reaching the right end."""

    observation_space = gym.spaces.Box(0, 255, (5, 5, 3), np.uint8)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return self.picture(), {}

    def step(self, action):
        self.place = max(0, self.place + 2 * action - 1)
        return self.picture(), float(self.place == 4), self.place == 4, False, {}

    def picture(self):
        pixels = np.zeros((5, 5, 3), np.uint8)
        pixels[:, self.place] = 255
        return pixels


def trainer_for(env, env_kwargs=None, device="cpu", **settings):
    name = env if isinstance(env, str) else f"{__name__}:{env.__name__}"
    return Trainer(make_config("dqn", name, preset="default", settings=settings, env_kwargs=env_kwargs), device)


def plain(**settings):
    """The paper's rule, for worked examples."""
    return PLAIN | {"batch_size": 32} | settings


def trained(env, steps, env_kwargs=None, device="cpu", **settings):
    trainer = trainer_for(env, env_kwargs, device, **settings)
    trainer.advance(steps)
    return trainer.agent


def targets_of(agent):
    rows = agent.replay.rows
    return agent.targets(agent.context.tensors(agent.batch(rows, rows["weight"])), None).numpy()


@torch.no_grad()
def answer_always(network, values):
    network.head.weight.zero_()
    network.head.bias.copy_(torch.tensor(values))


def test_the_defaults_learn_from_features_of_very_different_scales(real_device):
    def accuracy(**settings):
        states = np.float32(np.random.default_rng(0).normal([0, 5e4], [1e-3, 1e4], (200, 2)))
        actions = trained(Scales, 700, device=real_device, **settings).network.infer(states).argmax(1)
        return np.mean(actions == (states[:, 0] > 0))

    assert accuracy() > 0.9
    assert accuracy(standardize=False) < 0.65


def test_the_defaults_learn_a_delayed_reward_from_pictures(real_device):
    agent, env = trained(Corridor, 1_200, device=real_device), Corridor()
    observation, _ = env.reset()
    for _ in range(4):
        action = agent.policy().decide(agent.context.spaces.encode(observation), ALL).action
        observation, reward, *_ = env.step(action)
    assert reward == 1


@pytest.mark.parametrize(("terminal", "low", "high"), [(False, 9.5, 10.5), (True, 1, 3.5)])
def test_a_time_limit_is_no_ending(terminal, low, high):
    settings = {"gamma": 0.9, "warmup": 10, "target_every": 20, "learning_rate": 0.01, "hidden": [16], "n_step": 3}
    settings |= {"average_updates": 0}
    agent = trained(Counter, 900, {"stride": 0, "terminal": terminal}, **settings)
    assert low < agent.policy().decide(np.float32([0]), ALL).reasons["q"].max() < high


def test_n_step_targets_stop_at_the_end_of_an_episode():
    agent = trained(Counter, 4, {"length": 2, "terminal": False}, n_step=3, gamma=0.5, dueling=False, double=False)
    answer_always(agent.target, [8.0, 8.0])
    assert targets_of(agent).tolist() == [3.5, 5, 3.5, 5]
    assert agent.replay.rows["reward"].tolist() == [1, 1, 1, 1]


@pytest.mark.parametrize("terminal", [True, False])
def test_several_environments_store_no_false_transition(terminal):
    agent = trained(Counter, 1_800, {"terminal": terminal}, num_envs=3, n_step=1, replay_capacity=900, warmup=10**6)
    rows = agent.replay.rows
    assert (agent.store[rows["next_observation"]] - agent.store[rows["observation"]] == 1).all()
    assert rows["terminal"].sum() == 300 * terminal


def test_the_store_lets_go_of_evicted_observations_and_keeps_the_waiting_ones():
    agent = trained(Counter, 2_100, {"length": 10**6}, n_step=5, replay_capacity=50, warmup=10**6)
    rows = agent.replay.rows
    assert len(agent.store) < 1_024
    assert np.ptp(agent.store[rows["observation"]][:, 0] - agent.replay.ring.ids) == 0
    assert (agent.store[rows["next_observation"]] - agent.store[rows["observation"]] == 5).all()


@pytest.mark.parametrize("double", [True, False])
def test_masks_bind_exploration_greedy_actions_and_targets(double):
    agent = trained(Counter, 20, {"length": 99, "mask": [1, 0], "reward": 0}, gamma=1, dueling=False, double=double)
    answer_always(agent.network, [1.0, 100.0])
    answer_always(agent.target, [1.0, 100.0])
    assert set(agent.replay.rows["action"]) == {0}
    assert agent.policy().decide(np.float32([0]), np.array([True, False])).action == 0
    assert set(targets_of(agent)) == {1}


@pytest.mark.parametrize(("double", "expected"), [(True, 1 + 0.5 * 2), (False, 1 + 0.5 * 6)])
def test_a_double_target_values_the_online_choice(double, expected):
    agent = trained(Counter, 1, **plain(gamma=0.5, double=double))
    answer_always(agent.network, [9.0, 0.0])
    answer_always(agent.target, [2.0, 6.0])
    assert targets_of(agent).tolist() == [expected]


@pytest.mark.parametrize(("td_loss", "losses"), [("huber", [0.125, 2.5]), ("squared", [0.25, 9])])
def test_an_update_weights_each_loss_and_keeps_the_errors_as_priorities(td_loss, losses):
    trainer = trainer_for(Counter, {"length": 1}, **plain(warmup=40, train_every=40, beta=1.0, td_loss=td_loss))
    trainer.advance(39)
    agent, replay = trainer.agent, trainer.agent.replay
    answer_always(agent.network, [0.5, 4.0])
    replay.update(np.arange(39), np.float32(np.arange(1, 40)), np.ones(39, np.float32))
    before = np.append(replay.rows["samples"], 0)
    trainer.advance(1)
    drawn = np.repeat(replay.rows, replay.rows["samples"] - before)
    assert len(drawn) == 32
    assert drawn["weight"].min() < 0.5
    assert drawn["priority"] == pytest.approx(np.array([0.5, 3])[drawn["action"]] + 1e-5)
    expected = np.mean(drawn["weight"] * np.array(losses)[drawn["action"]])
    assert agent.context.meter.means()["loss"] == pytest.approx(expected)


@pytest.mark.parametrize("dueling", [True, False])
def test_values_start_near_initial_q(dueling):
    agent = trained("CartPole-v1", 0, initial_q=-40, dueling=dueling)
    for network in (agent.network, agent.target):
        assert network.infer(np.zeros((1, 4), np.float32))[0] == pytest.approx([-40, -40], abs=0.5)


def test_rewards_are_clipped_only_on_request():
    rewards = [
        trained(Counter, 3, {"reward": -7}, clip_rewards=clip).replay.rows["reward"][0] for clip in (False, True)
    ]
    assert rewards == [-7, -1]


def test_updates_and_target_copies_count_environment_steps():
    trainer = trainer_for("CartPole-v1", num_envs=8, train_every=2, warmup=40, target_every=64, standardize=False)
    agent = trainer.agent
    trainer.advance(64)
    copied = weights_of(agent.network)
    trainer.advance(56)
    assert agent.learner.updates == (120 - 32) // 2
    np.testing.assert_equal(weights_of(agent.target), copied)
    assert not np.array_equal(weights_of(agent.network)["head.bias"], copied["head.bias"])


def test_beta_follows_its_schedule_unless_it_is_set():
    settings = SPEC.settings.parse({"beta_steps": 100})
    assert [settings.scheduled(step)["beta"] for step in (0, 50, 500)] == pytest.approx([0.4, 0.7, 1])
    assert settings.changed({"beta": 0.2}).scheduled(50)["beta"] == 0.2


def test_alpha_takes_effect_at_once():
    trainer = trainer_for("CartPole-v1", warmup=20)
    trainer.advance(100)
    assert np.ptp(trainer.agent.replay.probabilities()) > 0
    trainer.change("alpha", 0.0)
    assert np.ptp(trainer.agent.replay.probabilities()) == 0


def test_noise_explores_in_training_and_is_absent_from_evaluation():
    agent = trained(Counter, 60, {"stride": 0}, **plain(noisy=True, epsilon=0.0))
    assert set(agent.replay.rows["action"]) == {0, 1}
    first, second = (agent.policy().decide(np.float32([0]), ALL).reasons["q"] for _ in range(2))
    assert first.tolist() == second.tolist()
    assert set(trained(Counter, 60, {"stride": 0}, **plain(epsilon=0.0)).replay.rows["action"]) in ({0}, {1})


@pytest.mark.parametrize(
    ("kind", "slope"), [("huber", lambda errors: errors.clip(-1, 1)), ("squared", lambda errors: 2 * errors)]
)
def test_an_update_follows_the_weighted_td_errors_as_in_the_paper(kind, slope):
    """Δ = Σ wⱼ δⱼ ∇Q(sⱼ, aⱼ), and ∇Q is 1 for the bias of the action that was taken."""
    agent = trained("CartPole-v1", 120, **plain(warmup=20, td_loss=kind, clip_method="none"))
    slots, weights = agent.replay.sample(32, 1.0, np.random.default_rng(0))
    batch = agent.batch(agent.replay.take(slots), weights)
    (errors,) = agent.learner.minimize(agent.loss, batch)
    assert abs(errors).max() > 1
    expected = -np.bincount(batch.action, weights * slope(errors)) / 32
    np.testing.assert_allclose(agent.learner.gradients["head.bias"], expected, rtol=1e-5)


def test_advantage_learning_lowers_a_target_by_its_gap_to_the_best_allowed_action():
    for mask, gap in [([1, 1], 4), ([1, 0], 0)]:
        agent = trained(Counter, 12, {"length": 1, "mask": mask}, **plain(advantage_learning=0.5))
        answer_always(agent.target, [2.0, 6.0])
        assert targets_of(agent).tolist() == np.where(agent.replay.rows["action"], 1, 1 - 0.5 * gap).tolist()


def test_an_exploratory_action_ends_the_sums_before_it():
    trainer = trainer_for(Counter, {"length": 99}, **plain(n_step=4, cut_on_explore=True, epsilon=0.6, gamma=1))
    answer_always(trainer.agent.network, [1.0, 0.0])
    trainer.advance(60)
    actions, steps = trainer.agent.replay.rows["action"], trainer.agent.replay.rows["rewards"]
    expected = [1 + [*actions[at + 1 : at + 4], 1].index(1) for at in range(len(actions) - 4)]
    assert (steps[:-4].tolist(), set(expected)) == (expected, {1, 2, 3, 4})


def test_a_new_unit_leaves_the_answers_as_they_are():
    network, observations = trained("CartPole-v1", 60, warmup=20).network, np.float32([[0, 1, 0, -1]])
    before = network.infer(observations)
    network.set_unit(1e4)
    assert abs(before).min() > 0.1
    np.testing.assert_allclose(network.infer(observations), before, rtol=1e-4)


def test_greedy_play_follows_the_average_of_the_weights():
    trainer = trainer_for("CartPole-v1", warmup=20, train_every=1, average_updates=40, dueling=False)
    trainer.advance(28)
    trainer.change("learning_rate", 0)
    answer_always(trainer.agent.network, [8.0, 0.0])
    trainer.advance(1)
    q = trainer.agent.policy().decide(np.zeros(4, np.float32), ALL).reasons["q"]
    assert (q / trainer.agent.network.unit.item()).tolist() == pytest.approx([8 * 10 / 40, 0])


def test_a_copy_of_a_network_answers_with_its_own_weights():
    network = trained("CartPole-v1", 5, dueling=False).network
    twin = copy.deepcopy(network)
    answer_always(twin, [3.0, 4.0])
    assert twin.infer(np.zeros((1, 4), np.float32)).tolist() == [[3, 4]]


MODAL_LAYERS = [{"type": "dense", "units": 8}, {"type": "batch_norm"}, {"type": "activation"}, {"type": "dropout"}]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"prioritization": "rank", "num_envs": 3, "n_step": 5},
        {"prioritization": "weighted_loss", "noisy": True, "layers": MODAL_LAYERS},
    ],
)
def test_resuming_and_looking_change_no_bit(settings):
    settings |= {"warmup": 20, "replay_capacity": 90, "target_every": 25}
    straight, stopped, resumed = (trainer_for("CartPole-v1", **settings) for _ in range(3))
    for trainer in (straight, stopped):
        trainer.advance(60)
        trainer.change("alpha", 0.9)
        trainer.advance(51)
    report = DQNReport(stopped.agent)
    report.gauges(), report.snapshot(), report.forward(torch.from_numpy(report.observations()))
    stopped.agent.policy().decide(np.zeros(4, np.float32), ALL)
    state = stopped.state()
    stopped.advance(9)
    assert resumed.load(state)
    straight.advance(99)
    resumed.advance(99)
    np.testing.assert_equal(resumed.state(), straight.state())


def test_an_abandoned_episode_is_not_joined_to_the_next():
    stopped, resumed = (trainer_for(Unrepeatable, {"length": 9}, n_step=3) for _ in range(2))
    stopped.advance(13)
    assert not resumed.load(stopped.state())
    resumed.advance(9)
    agent, rows = resumed.agent, resumed.agent.replay.rows
    assert set((agent.store[rows["next_observation"]] - agent.store[rows["observation"]])[:, 0]) == {1, 2, 3}


@pytest.mark.parametrize("name", SPEC.presets)
def test_every_preset_is_valid(name):
    preset = SPEC.preset(name)
    assert SPEC.settings.parse(preset.settings).warmup < preset.steps
