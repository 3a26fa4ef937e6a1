import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlviz.memory.observations import SMALLEST, ObservationStore


def stack(time):
    return np.arange(time, time + 4, dtype=np.float32)[:, None, None] * np.ones((2, 2), np.float32)


def new_store(frames):
    return ObservationStore((4, 2, 2), np.dtype(np.float32), frames)


@pytest.mark.parametrize("frames", [1, 4])
def test_equal_observations_share_a_handle_and_are_copied(frames):
    store, observation = new_store(frames), stack(0)
    first = store.add(observation)
    observation += 1
    second = store.add(observation)
    assert store.add(stack(0)) == first != second
    store[np.array([first])][:] = -1
    np.testing.assert_equal(store[np.array([first, second])], [stack(0), stack(1)])


def test_each_frame_of_overlapping_stacks_is_kept_once():
    store = new_store(4)
    for time in range(100):
        store.add(stack(time))
    assert len(store.state()["frames"]["data"]) == 103


def slide(store, held, times):
    """Add observations while holding on to the last 50, as a small replay would."""
    for time in times:
        held = [*held[-49:], store.add(stack(time))]
        store.tidy(np.array(held).copy)
    return held


@settings(max_examples=4)
@given(st.sampled_from([1, 4]), st.integers(SMALLEST, 2 * SMALLEST))
def test_tidying_keeps_what_is_held_and_a_loaded_store_gives_the_same_handles(frames, middle):
    store, loaded, end = new_store(frames), new_store(frames), middle + SMALLEST
    held = slide(store, [], range(middle))
    loaded.load(store.state())
    handles = slide(store, held, range(middle, end))
    assert slide(loaded, held, range(middle, end)) == handles
    assert len(store) <= SMALLEST
    for each in (store, loaded):
        np.testing.assert_equal(each[np.array(handles)], [stack(time) for time in range(end - 50, end)])
