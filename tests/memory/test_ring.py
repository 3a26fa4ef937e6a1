import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rlviz.memory.ring import Ring


def ring_of(capacity, count):
    ring = Ring(capacity, number=np.int64, pair=(np.float32, (2,)))
    for number in range(count):
        assert ring.append(number, [number, -number]) == number % capacity
    return ring


@given(st.integers(1, 9), st.integers(0, 30))
def test_the_newest_rows_stay_and_know_their_ids(capacity, count):
    ring = ring_of(capacity, count)
    assert sorted(ring.ids) == list(range(count))[-capacity:]
    assert ring.rows["number"].tolist() == ring.ids.tolist() == ring.rows["pair"][:, 0].tolist()


@given(st.integers(1, 9), st.integers(0, 30))
def test_a_state_is_a_copy_that_loads_whole(capacity, count):
    ring, loaded = ring_of(capacity, count), ring_of(capacity, 0)
    state = ring.state()
    slot = ring.append(99, [0, 0])
    loaded.load(state)
    np.testing.assert_equal(loaded.rows, ring_of(capacity, count).rows)
    assert loaded.append(99, [0, 0]) == slot
