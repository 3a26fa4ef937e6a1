import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlviz.agents.nstep import NStepWindow


def window_of(rewards):
    window = NStepWindow()
    for position, reward in enumerate(rewards):
        window.push([position], reward)
    return window


@pytest.mark.parametrize(("terminated", "expected"), [(False, [3.5, 5]), (True, [1.5, 1])])
def test_only_a_true_ending_drops_the_final_value(terminated, expected):
    window = window_of([1, 1])
    assert window.pop_ready(3, 0.5) == []
    assert [step.rewards + step.discount * 8 for step in window.flush(0.5, terminated=terminated)] == expected
    assert window.flush(0.5) == []


@given(st.lists(st.tuples(st.integers(-9, 9), st.integers(1, 6)), max_size=30))
def test_each_step_leaves_once_with_its_rewards_so_far_even_as_n_changes(steps):
    window, rewards, left = NStepWindow(), [], []
    for position, (reward, n) in enumerate(steps):
        window.push([position], reward)
        rewards.append(reward)
        for (start,), total, discount in window.pop_ready(n, 0.5):
            assert len(rewards[start:]) >= n
            assert total == sum(each * 0.5**lag for lag, each in enumerate(rewards[start:]))
            assert discount == 0.5 ** len(rewards[start:])
            left.append(start)
        assert len(window.items) < n
    assert left + [step.item[0] for step in window.flush(0.5)] == list(range(len(steps)))


def test_a_state_outlives_the_window():
    window, loaded = window_of([1, 2]), NStepWindow()
    state = window.state()
    steps = window.flush(0.5)
    loaded.load(state)
    assert loaded.flush(0.5) == steps
