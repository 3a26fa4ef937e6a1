import numpy as np
import pytest

from rlviz.agents.exploration import Explorer

Q, ALL = np.array([[9.0, *[0] * 99]]), np.ones((1, 100), bool)


def actions_of(explorer, count, *arguments):
    return np.array([explorer.choose(*arguments)[0] for _ in range(count)])


@pytest.mark.parametrize(("hold", "low", "high"), [(1, 0, 0.02), (100, 0.55, 0.8)])
def test_epsilon_is_the_share_of_random_steps_however_long_they_are_held(hold, low, high):
    actions = actions_of(Explorer(1, np.random.default_rng(0)), 20_000, Q, ALL, 0.3, hold)
    assert np.mean(actions > 0) == pytest.approx(0.3, abs=0.03)
    assert low <= np.mean((actions[1:] == actions[:-1])[actions[1:] > 0]) < high


def test_holding_ends_for_good_once_a_reward_differs():
    explorer = Explorer(1, np.random.default_rng(0))
    for reward, held in [(-1.0, True), (-1.0, True), (0.0, False), (-1.0, False)]:
        explorer.observe(0, reward, over=True)
        assert (np.mean(np.diff(actions_of(explorer, 500, Q, ALL, 1.0, 100)) == 0) > 0.3) == held


def test_a_mask_ends_a_hold_and_ties_go_at_random_among_the_allowed():
    explorer, rng = Explorer(1, np.random.default_rng(0)), np.random.default_rng(1)
    for mask in rng.random((300, 1, 100)) < 0.5:
        assert mask[0, explorer.choose(Q, mask, 1.0, 100)[0]]
    explorer.let_go(0)
    q, mask = np.array([[1.0, 1, 0, 1]]), np.array([[True, False, True, True]])
    assert set(actions_of(explorer, 50, q, mask, 0.0)) == {0, 3}
