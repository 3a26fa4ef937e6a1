"""Times the neighbour search: `python -m benchmarks.search [steps|faiss|cuda]`. Needs faiss-cpu for `faiss`."""

import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from rlviz.memory.search import Search, make_search


def seconds(work: Callable[[], object], calls: int, rounds: int = 7) -> float:
    """The median round's time for one call, after a round that warms up."""
    times = []
    for _ in range(1 + rounds):
        start = time.perf_counter()
        for _ in range(calls):
            work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / calls)
    return float(np.median(times[1:]))


def states(env_id: str, count: int) -> Tensor:
    """Standardised observations of a random policy, in the order it saw them."""
    env, seen = gym.make(env_id), []
    env.reset(seed=0)
    for action in np.random.default_rng(0).integers(env.action_space.n, size=count):
        observation, _, terminated, truncated, _ = env.step(action)
        seen.append(observation)
        if terminated or truncated:
            env.reset()
    stacked = torch.from_numpy(np.stack(seen))
    return (stacked - stacked.mean(dim=0)) / stacked.std(dim=0)


@torch.no_grad()
def encode(observations: Tensor, key_size: int) -> Tensor:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(observations.shape[1], 64), nn.ReLU(), nn.Linear(64, key_size))(observations)


def full_search(keys: Tensor) -> Search:
    return make_search(keys, np.arange(keys[..., 0].numel()).reshape(keys.shape[:2]))


def time_steps(stream: Tensor, entries: int, actions: int, k: int = 16, steps: int = 1000) -> str:
    """The search's share of NEC's training: a round's rebuild and queries, then the steps until the next."""
    rng, capacity, fill = np.random.default_rng(0), 500_000, entries // actions
    keys = torch.from_numpy(np.zeros((actions, capacity, stream.shape[1]), np.float32))
    ids, flat = np.full((actions, capacity), -1), keys.flatten(0, 1).numpy()
    keys[:, :fill] = stream[: fill * actions].unflatten(0, (fill, actions)).transpose(0, 1)
    ids[:, :fill] = np.arange(fill * actions).reshape(actions, fill)
    search, spent = make_search(keys, ids), {"rebuild": [], "sweep": [], "act": [], "batch": [], "move": []}

    def timed(name: str, work: Callable, *arguments: object) -> object:
        start = time.perf_counter()
        result = work(*arguments)
        spent[name].append(time.perf_counter() - start)
        return result

    search.nearest(stream[:1], k)
    timed("rebuild", lambda: (search.reset(), search.nearest(stream[:1], k)))
    timed("sweep", search.nearest, stream[:entries], k)
    for step in range(steps):
        query, row = stream[entries + step][None], np.array([step % actions * capacity + fill + step // actions])
        timed("act", search.nearest, query, k)
        flat[row], ids.flat[row] = query.numpy(), entries + step
        timed("act", search.changed, row)
        if step % 8 == 0:
            batch = stream[rng.integers(entries, size=32)], k, rng.integers(actions, size=32)
            rows = timed("batch", search.nearest, *batch)[0].numpy().ravel()
            flat[rows] += rng.normal(0, 1e-4, flat[rows].shape)
            timed("move", search.changed, rows)
    return (
        f"query and write {1e6 * sum(spent['act']) / steps:.0f} µs, 32 queries {1e6 * np.mean(spent['batch']):.0f} µs, "
        f"512 moves {1e6 * np.mean(spent['move']):.0f} µs, rebuild {1e3 * spent['rebuild'][0]:.1f} ms, "
        f"a query per entry {1e3 * spent['sweep'][0]:.0f} ms"
    )


def steps() -> None:
    for env_id, actions, key_size in ("CartPole-v1", 2, 8), ("Acrobot-v1", 3, 8), ("LunarLander-v3", 4, 32):
        stream = encode(states(env_id, 101_000), key_size)
        for entries in 1000, 10_000, 100_000:
            print(f"{env_id}, {entries:,} × {key_size}: {time_steps(stream, entries, actions)}")


def beside_faiss() -> None:
    import faiss

    faiss.omp_set_num_threads(1)
    streams = {env_id: encode(states(env_id, 101_024), 64) for env_id in ("CartPole-v1", "LunarLander-v3")}
    streams["Gaussian"] = torch.randn(101_024, 128)
    for name, stream in streams.items():
        keys, queries = stream[:100_000], stream[100_000:][torch.randperm(1024)]
        search, index = full_search(keys[None]), faiss.IndexFlatL2(keys.shape[1])
        index.add(keys.numpy())
        for batch in 1, 32:
            ours = seconds(on_each(partial(search.nearest, k=50), queries, batch), 128 // batch)
            theirs = seconds(on_each(partial(index.search, k=50), queries, batch), 128 // batch)
            print(f"{name}, 100,000 × {keys.shape[1]}, batch {batch}: ", end="")
            print(f"{1e3 * ours:.3f} ms, faiss {1e3 * theirs:.2f} ms, {theirs / ours:.1f}×")


def on_each(work: Callable[[Tensor], object], queries: Tensor, batch: int) -> Callable[[], object]:
    """Each call takes other queries, so that no answer's keys are still in the cache."""
    batches = cycle(queries.split(batch))
    return lambda: work(next(batches))


def cuda() -> None:
    count = 6 * 500_000 + 1024
    streams = {"Gaussian": torch.randn(count, 128, device="cuda")}
    streams["8-dimensional surface"] = encode(torch.randn(count, 8), 128).cuda()
    for name, stream in streams.items():
        search = full_search(stream[1024:].view(6, 500_000, 128))
        for batch, actions in (1, None), (32, None), (32, np.arange(32) % 6):
            took = seconds(on_each(partial(search.nearest, k=50, actions=actions), stream[:1024], batch), 32)
            print(f"{torch.cuda.get_device_name()}, {name}, 6 × 500,000 × 128, batch {batch}, ", end="")
            print(f"{'every action' if actions is None else 'one action each'}: {1e3 * took:.2f} ms")


if __name__ == "__main__":
    torch.set_num_threads(1)
    for part in sys.argv[1:] or ["steps", "faiss"]:
        {"steps": steps, "faiss": beside_faiss, "cuda": cuda}[part]()
