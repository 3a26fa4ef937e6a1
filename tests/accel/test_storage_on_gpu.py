"""The observations on a GPU, against those on the host."""

import numpy as np
import pytest
import torch

from rlviz.accel.arrays import on_host
from rlviz.memory.observations import ObservationStore


@pytest.mark.parametrize("frames", [1, 4])
def test_the_store_s_copy_follows_growth_tidying_and_loading(gpu, frames):
    def stack(time):
        return np.arange(time, time + 4, dtype=np.float32)[:, None] * np.ones(3, np.float32)

    device, held = torch.device(gpu), {}
    store = ObservationStore((4, 3), np.dtype(np.float32), frames, device)
    for time in range(1_500):
        held[time] = store.add(stack(time))
        held.pop(time - 50, None)
        store.tidy(lambda: np.array(list(held.values())))
        if time == 1_250:
            state, store = store.state(), ObservationStore((4, 3), np.dtype(np.float32), frames, device)
            store.load(state)
        if time % 100 == 99:
            found = store.on_device(np.array(list(held.values())))
            assert not found.is_cpu
            np.testing.assert_equal(on_host(found), [stack(one) for one in held])
