"""The DND beside faiss, and the prioritized replay beside cpprb."""

from collections.abc import Iterator
from functools import partial

import cpprb
import faiss
import numpy as np
import torch

from benchmarks.speed.keys import encode, on_each, states
from benchmarks.speed.timing import Row, in_turn, timed
from rlviz.memory import DND
from rlviz.memory.observations import ObservationStore
from rlviz.memory.replay import PrioritizedReplay, Transition

KEYS, QUERIES, K = 100_000, 1_024, 50
TRANSITIONS, BATCH = 1_000_000, 256


def lookup() -> Iterator[Row]:
    faiss.omp_set_num_threads(1)
    for env_id in "CartPole-v1", "LunarLander-v3":
        yield from _lookups(f"{env_id} keys", encode(states(env_id, KEYS + QUERIES), 64), {1: 5, 32: 5})
    yield from _lookups("Gaussian keys", torch.randn(KEYS + QUERIES, 128), {1: 0.8, 32: 3})


def _lookups(name: str, stream: torch.Tensor, targets: dict[int, float]) -> Iterator[Row]:
    keys, queries = stream[:KEYS], stream[KEYS:][torch.randperm(QUERIES)]
    dnd, index = DND(1, keys.shape[1], KEYS, K), faiss.IndexFlatL2(keys.shape[1])
    dnd.write(0, keys, torch.randn(KEYS))
    index.add(keys.numpy())
    for batch, target in targets.items():
        searches = on_each(dnd.lookup, queries, batch), on_each(partial(index.search, k=K), queries, batch)
        ours, theirs = in_turn(*(partial(timed, search, 128 // batch) for search in searches), rounds=7)
        yield Row(f"DND.lookup beside faiss, {name} × {keys.shape[1]}, batch {batch}", ours, theirs, target)


def replay() -> Iterator[Row]:
    """Both draw a batch with its observations and importance weights, and then set its priorities."""
    rng = np.random.default_rng(0)
    observations, errors = rng.random((TRANSITIONS + 1, 4), np.float32), rng.exponential(size=TRANSITIONS)
    columns = {"obs": {"shape": 4}, "act": {}, "rew": {}, "next_obs": {"shape": 4}, "done": {}}
    peer, zeros = cpprb.PrioritizedReplayBuffer(TRANSITIONS, columns, alpha=0.6), np.zeros(TRANSITIONS)
    peer.add(obs=observations[:-1], act=zeros, rew=zeros, next_obs=observations[1:], done=zeros, priorities=errors)

    store, buffer = ObservationStore((4,), np.dtype(np.float32)), PrioritizedReplay(TRANSITIONS, 2, alpha=0.6)
    handles, mask = [store.add(observation) for observation in observations], np.ones(2, bool)
    for step in range(TRANSITIONS):
        buffer.add(Transition(handles[step], 0, 0.0, 0.0, 0.99, False, handles[step + 1], mask, step, mask))
    buffer.update(np.arange(TRANSITIONS), errors.astype(np.float32), np.ones(TRANSITIONS, np.float32))

    def ours() -> None:
        slots, weights = buffer.sample(BATCH, 0.4, rng)
        batch = buffer.rows.take(slots)
        store[batch["observation"]], store[batch["next_observation"]]
        buffer.update(slots, rng.standard_exponential(BATCH, np.float32), weights)

    def theirs() -> None:
        peer.update_priorities(peer.sample(BATCH, beta=0.4)["indexes"], rng.standard_exponential(BATCH, np.float32))

    times = in_turn(partial(timed, ours, 1_000), partial(timed, theirs, 1_000), rounds=7)
    yield Row("Prioritized sample and update beside cpprb", *times, 1.5)
