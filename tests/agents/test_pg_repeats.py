"""Judging each step against other tries of the same episode."""

import gymnasium as gym
import numpy as np
import pytest
from pg_kit import same, trainer

from rlviz.agents.pg.losses import relative_to_repeats

MARKET = f"{__file__}:Market"


class Market(gym.Env):
    """Action 1 earns 1 at each of three steps, beside a windfall that is a thousand times as large."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return np.float32([0]), {}

    def step(self, action):
        self.day += 1
        return np.float32([0]), action + self.np_random.normal(0, 1_000), self.day == 3, False, {}


def test_a_return_is_set_against_the_mean_of_the_other_repeats_at_the_same_step():
    returns = np.array([9, 4, 100, 3, 6, 2, 70], float)
    found = relative_to_repeats(returns, lengths=np.array([2, 1, 1, 2, 1]), groups=np.array([5, 0, 5, 5, 0]))
    assert found.tolist() == [9 - 4.5, 4 - 1, 30, 3 - 7.5, 6 - 6, 2 - 2, -30]


def test_repeats_find_a_gain_that_luck_hides():
    def chance_of_the_gain(repeats):
        trained = trainer(MARKET, repeats=repeats, hidden=[8], epochs=4, learning_rate=0.01, average_batches=0)
        trained.advance(1_000)
        return trained.agent.policy().decide(np.float32([0]), np.ones(2, bool)).reasons["probabilities"][1]

    assert chance_of_the_gain(4) > 0.95 > chance_of_the_gain(1)


@pytest.mark.parametrize("settings", [{}, {"num_envs": 3}, {"num_envs": 2, "env_processes": 2}, {"recurrent": "gru"}])
def test_a_batch_holds_every_repeat_of_its_episodes_whole_and_each_only_once(settings, monkeypatch):
    trained, batches = trainer("CartPole-v1", repeats=3, steps_per_update=50, **settings), []
    monkeypatch.setattr(trained.agent, "learn", batches.append)
    trained.advance(900)
    trained.close()
    assert len(batches) > 3
    episodes = [one for batch in batches for one in batch.trajectories]
    assert all(one.terminated for one in episodes)
    for batch in batches:
        _, counts = np.unique([one.observations[0] for one in batch.trajectories], axis=0, return_counts=True)
        assert set(counts) == {3}
    assert len(np.unique([one.observations[0] for one in episodes], axis=0)) == len(episodes) / 3


def test_an_episode_that_the_imitation_cut_is_left_out(monkeypatch):
    trained, batches = trainer(MARKET, repeats=4, episodes_per_update=2, imitate_steps=4), []
    monkeypatch.setattr(trained.agent, "learn", batches.append)
    trained.agent.imitate(None)
    for _ in range(4):
        actions = trained.agent.act(trained.envs.observations, trained.envs.masks, np.array([1]))
        trained.context.step += 1
        trained.agent.observe(trained.envs.step(actions))
    trained.advance(20)
    assert [[one.number for one in batch.trajectories] for batch in batches] == [[2, 3], [4, 5, 6, 7]]


@pytest.mark.parametrize("settings", [{"num_envs": 2}, {"recurrent": "lstm", "gradients": "last_step", "window": 3}])
def test_a_resume_among_the_repeats_is_exact(settings):
    straight, first, second = (trainer("CartPole-v1", repeats=2, steps_per_update=16, **settings) for _ in range(3))
    straight.advance(300)
    first.advance(134)
    assert second.load(first.state())
    second.advance(166)
    assert straight.agent.learner.updates
    assert same(second.state(), straight.state())
