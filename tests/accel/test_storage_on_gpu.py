"""The replay and the observations on a GPU, against those on the host."""

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rlviz.accel.arrays import CPU, on_host, placed
from rlviz.memory.device_replay import DeviceReplay
from rlviz.memory.observations import ObservationStore
from rlviz.memory.replay import PrioritizedReplay, Transition

KINDS = ["proportional", "rank", "weighted_loss"]


def play(replay, device, moves):
    """Returns the columns of every batch that was drawn, with its weights."""
    rng, drawn = np.random.default_rng(0), []
    for step, move in enumerate(moves):
        if move == "draw" and len(replay):
            slots, weights = replay.sample(3, rng.random(), rng)
            batch = replay.take(slots)
            drawn += [on_host(batch[name]) for name in Transition._fields] + [on_host(weights)]
            replay.update(slots, placed(np.float32(rng.normal(size=len(replay))), device)[slots], weights)
        elif move in KINDS:
            replay.configure(rng.random(), move)
        elif move == "reload":
            replay.load(replay.state())
        else:
            replay.add(Transition(step, step % 3, step / 2, step / 4, 0.9, step % 2, -step, rng.random(3) < 0.5, step))
    return drawn


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    moves=st.lists(st.sampled_from(["add"] * 9 + ["draw"] * 7 + ["reload", *KINDS]), min_size=25, max_size=50),
    capacity=st.sampled_from([1, 5, 40]),
    kind=st.sampled_from(KINDS),
)
def test_the_replay_draws_and_keeps_what_the_hosts_does(gpu, moves, capacity, kind):
    host = PrioritizedReplay(capacity, 3, 0.6, kind)
    resident = DeviceReplay(PrioritizedReplay(capacity, 3, 0.6, kind), torch.device(gpu))
    for expected, found in zip(play(host, CPU, moves), play(resident, torch.device(gpu), moves), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, strict=True)
    expected, found = host.state(), resident.state()
    for name, column in expected.pop("ring")["rows"].items():
        np.testing.assert_allclose(found["ring"]["rows"][name], column, rtol=1e-5, err_msg=name)
    for name, value in expected.items():
        assert found[name] == pytest.approx(value, rel=1e-5)
    assert resident.on_host().probabilities() == pytest.approx(host.probabilities(), rel=1e-5)


def test_the_ends_of_the_mass_fall_on_filled_slots(gpu):
    replay = DeviceReplay(PrioritizedReplay(9, 1, 1.0), torch.device(gpu))
    for _ in range(3):
        replay.add(Transition(0, 0, 0.0, 0.0, 0.9, False, 0, np.ones(1, bool), 0))
    replay.sample(1, 1.0, np.random.default_rng(0))
    assert replay._draw(np.array([0.0, 1.0]), np.ones(1))[0].tolist() == [0, 2]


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
