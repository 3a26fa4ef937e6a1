import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlviz.memory.replay import FLOOR, PrioritizedReplay, Transition

KINDS = ["proportional", "rank", "weighted_loss"]
ANY = Transition(0, 0, 0.0, 0.0, 0.9, False, 0, np.ones(2, bool), 0, np.ones(2, bool))


def replay_with(errors, *, alpha=1.0, kind="proportional", weights=None, capacity=8):
    replay = PrioritizedReplay(capacity, 2, alpha, kind)
    for _ in errors:
        replay.add(ANY)
    replay.update(np.arange(len(errors)), np.float32(errors), np.float32(weights or [1] * len(errors)))
    return replay


def test_equal_errors_give_equal_priorities_whatever_their_weights_and_signs():
    assert replay_with([2, -2], weights=[1, 0.1]).rows["priority"].tolist() == [2 + FLOOR] * 2


def test_weighted_loss_is_the_weight_times_the_squared_error():
    replay = replay_with([2, -3], kind="weighted_loss", weights=[1, 0.5])
    assert replay.rows["priority"].tolist() == [4 + FLOOR, 4.5 + FLOOR]


def test_rank_priorities_ignore_the_size_of_an_outlier():
    assert replay_with([0.1, -1e6, 0.2], kind="rank").rows["priority"].tolist() == [1 / 3, 1, 1 / 2]


def test_between_sorts_a_rank_is_read_off_the_last_sort():
    replay = replay_with(range(100), kind="rank", capacity=100)
    replay.update(np.array([0]), np.float32([97.5]), np.float32([1]))
    assert replay.rows["priority"][0] == 1 / 3


def test_a_new_transition_gets_the_largest_priority_so_far():
    replay = replay_with([5, 1])
    replay.update(np.array([0]), np.float32([0]), np.float32([1]))
    replay.add(ANY)
    assert replay.rows["priority"].tolist() == [FLOOR, 1 + FLOOR, 5 + FLOOR]


@pytest.mark.parametrize("beta", [0, 0.4, 1])
def test_weights_follow_the_paper(beta):
    replay = replay_with([1, 2, 3, 10], alpha=0.6)
    slots, weights = replay.sample(32, beta, np.random.default_rng(0))
    raw = (4 * replay.probabilities()[slots]) ** -beta
    assert set(slots) == {0, 1, 2, 3}
    assert weights == pytest.approx(raw / raw.max())


def test_alpha_changes_the_probabilities_and_keeps_the_priorities():
    replay = replay_with([1, 9])
    for alpha, expected in [(0, [0.5, 0.5]), (0.5, [0.25, 0.75]), (1, [0.1, 0.9])]:
        replay.configure(alpha, "proportional")
        assert replay.probabilities() == pytest.approx(expected, abs=1e-5)
        assert replay.rows["priority"].tolist() == [1 + FLOOR, 9 + FLOOR]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("proportional", [1, 4, 4]), ("weighted_loss", [1, 8, 8]), ("rank", [1 / 3, 1 / 2, 1])],
)
def test_a_change_of_prioritization_reaches_every_row(kind, expected):
    replay = replay_with([1, 4], weights=[1, 0.5], kind=KINDS[KINDS.index(kind) - 1])
    replay.add(ANY)
    replay.configure(1, kind)
    assert replay.rows["priority"] == pytest.approx(expected, abs=1e-4)
    assert replay.probabilities() == pytest.approx(np.divide(expected, sum(expected)), abs=1e-4)


def test_draws_and_unseen_evictions_are_counted():
    replay = PrioritizedReplay(3, 2, 0.6)
    for _ in range(3):
        replay.add(ANY)
    replay.update(np.array([1, 1]), np.float32([1, 1]), np.float32([1, 1]))
    assert replay.rows["samples"].tolist() == [0, 2, 0]
    replay.add(ANY)
    replay.add(ANY)
    assert (replay.evicted, replay.evicted_unseen) == (2, 1)
    assert replay.rows["samples"].tolist() == [0, 0, 0]
    assert np.isnan(replay.rows["error"]).all()


def play(replay, moves, seed):
    rng = np.random.default_rng(seed)
    for move in moves:
        if move == "draw" and len(replay):
            slots, weights = replay.sample(2, 0.5, rng)
            replay.update(slots, np.float32(rng.normal(size=len(replay)))[slots], weights)
        elif move in KINDS:
            replay.configure(rng.random(), move)
        else:
            replay.add(ANY)


MOVES = st.lists(st.sampled_from(["add"] * 6 + ["draw"] * 4 + KINDS), max_size=80)


@given(MOVES, MOVES, st.integers(1, 40))
def test_the_tree_follows_the_rows_and_a_loaded_copy_stays_equal(before, after, capacity):
    replay = PrioritizedReplay(capacity, 2, 0.6, "rank")
    play(replay, before, 0)
    copy = PrioritizedReplay(capacity, 2, replay.alpha, replay.prioritization)
    copy.load(replay.state())
    play(replay, after, 1)
    play(copy, after, 1)
    masses = replay.rows["priority"] ** replay.alpha
    assert replay.probabilities() == pytest.approx(masses / masses.sum())
    np.testing.assert_equal(copy.state(), replay.state())
    np.testing.assert_equal(copy.probabilities(), replay.probabilities())


@given(
    st.sampled_from(KINDS), st.sampled_from(KINDS), st.sampled_from([0, 0.6]), st.sets(st.integers(0, 7), max_size=7)
)
def test_a_forgotten_transition_is_never_drawn_again(kind, later_kind, alpha, doomed):
    replay = replay_with(range(1, 9), kind=kind)
    replay.forget(np.array([*doomed, 99]), 0.9)
    replay.configure(alpha, later_kind)
    loaded = PrioritizedReplay(8, 2, alpha, later_kind)
    loaded.load(replay.state())
    for one in replay, loaded:
        assert set(one.probabilities().nonzero()[0]) == set(one.held()) == set(range(8)) - doomed
        assert not doomed & set(one.sample(64, 1, np.random.default_rng(0))[0])
    for _ in range(8):
        replay.add(ANY)
    assert replay.probabilities().all()
