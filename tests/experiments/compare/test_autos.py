import pytest
from compare_kit import compared

import rlviz

SCHEDULES = {"epsilon_final": 0.03, "epsilon_steps": 5_000, "target_every": 200}
BRIEF = {"eval_every": 0, "final_episodes": 0, "max_episode_steps": 5}


def labels(root):
    return [group.label for group in compared(root).groups]


@pytest.mark.parametrize(
    ("agent", "released"),
    [
        ("dqn", {"cut_on_explore": True, "advantage_learning": 0.8, "clipped_double": False, "n_step": 5} | SCHEDULES),
        ("pg", {"learning_rate": 0.0015}),
        ("nec", {}),
    ],
)
def test_the_last_release_s_defaults_are_pooled_with_today_s_where_they_are_the_same(tmp_path, agent, released):
    for seed, settings in enumerate([{}, released | {"action_bins": 5}]):
        rlviz.train(agent, "CartPole-v1", 10, seed=seed, settings=BRIEF | settings, runs=tmp_path)
    assert len(labels(tmp_path)) == 1


def test_auto_matches_only_the_value_that_it_stands_for(tmp_path):
    def train(seed, **settings):
        rlviz.train("dqn", "Pendulum-v1", 10, seed=seed, settings=BRIEF | settings, runs=tmp_path)

    train(0)
    train(1, action_bins=5)
    assert labels(tmp_path) == ["action_bins=5", "action_bins=auto"]
    train(2, action_bins=9)
    assert labels(tmp_path) == ["action_bins=5", "action_bins=9"]
