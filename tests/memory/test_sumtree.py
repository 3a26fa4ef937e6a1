import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlviz.memory.sumtree import SumTree


def tree_of(masses, capacity=None):
    tree = SumTree(capacity or len(masses))
    tree.assign(np.arange(len(masses)), np.array(masses, float), 1)
    return tree


def test_a_huge_priority_leaves_no_drift():
    tree = tree_of([1, 1])
    tree.assign(np.array([0]), np.array([1e17]), 1)
    tree.assign(np.array([0]), np.array([1.0]), 1)
    assert tree.total == 2


def test_the_last_slot_is_drawn_in_proportion():
    slots = tree_of([1, 1, 1, 100]).draw(np.random.default_rng(0).random(10_000))
    assert np.mean(slots == 3) == pytest.approx(100 / 103, abs=1e-3)


def test_each_slice_of_the_mass_gives_one_draw():
    assert tree_of([2, 1, 1]).draw(np.random.default_rng(0).random(4)).tolist() == [0, 0, 1, 2]


@given(st.lists(st.integers(0, 9), min_size=1, max_size=40).filter(any), st.integers(0, 9), st.integers(0, 99))
def test_draws_match_a_search_of_the_running_sum(masses, spare, seed):
    offsets = np.random.default_rng(seed).random(16)
    expected = np.searchsorted(np.cumsum(masses), (np.arange(16) + offsets) / 16 * sum(masses), side="right")
    assert tree_of(masses, len(masses) + spare).draw(offsets).tolist() == expected.tolist()


@given(st.lists(st.floats(1e-12, 1e17), min_size=1, max_size=20), st.sampled_from([0.0, 1.0]))
def test_the_ends_of_the_mass_never_reach_an_empty_slot(masses, offset):
    assert tree_of(masses, 64).draw(np.full(7, offset)).max() < len(masses)


@given(st.lists(st.tuples(st.integers(0, 10), st.floats(1e-5, 1e9)), min_size=1))
def test_the_total_does_not_depend_on_history(writes):
    worn, fresh, last = SumTree(11), SumTree(11), dict(writes)
    worn.assign(np.array([slot for slot, _ in writes]), np.array([value for _, value in writes]), 0.6)
    fresh.assign(np.array(list(last)), np.array(list(last.values())), 0.6)
    assert worn.total == fresh.total == pytest.approx(sum(value**0.6 for value in last.values()))
