"""Times environments in one process and in several: `python -m benchmarks.environments`. Pong needs `[atari]`."""

import time
from contextlib import ExitStack, closing
from functools import partial
from statistics import median

import gymnasium as gym
import numpy as np

from rlviz.envs import EnvBatch, Environment
from rlviz.envs.vector.cores import free_cores
from rlviz.envs.vector.subprocess_envs import SubprocessEnvs, spread

COPIES = 8
ROUNDS = 5
SECONDS = 0.5


class Slow(gym.Env):
    """A simulator that computes for 2 ms a step."""

    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: None = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        return 0, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        until = time.thread_time() + 0.002
        while time.thread_time() < until:
            pass
        return action, 0.0, False, False, {}


def steps_per_second(batch: EnvBatch | SubprocessEnvs) -> float:
    steps, rng, started = 0, np.random.default_rng(0), time.perf_counter()
    while (seconds := time.perf_counter() - started) < SECONDS:
        for actions in rng.integers(batch.spaces.actions, size=(10, COPIES)):
            batch.step(actions)
            steps += COPIES
    return steps / seconds


def compare_processes(label: str, name: str, cores: int) -> None:
    make = partial(Environment, name, {})
    with ExitStack() as stack:
        auto, *fixed = (stack.enter_context(closing(spread(name, make, COPIES, 0, n))) for n in ("auto", 1, cores))
        rounds = [[steps_per_second(batch) for batch in (*fixed, auto)] for _ in range(ROUNDS)]
    alone, shared, chosen = map(median, zip(*rounds, strict=True))
    print(f"| {label} | {alone:,.0f} | {shared:,.0f} | {chosen:,.0f} | {getattr(auto, 'processes', 1)} |", flush=True)


def gymnasiums(name: str) -> gym.Env:
    if not name.startswith("ALE/"):
        return gym.make(name)
    return gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(gym.make(name, frameskip=1)), 4)


def compare_with_gymnasium(name: str, steps: int) -> None:
    """Resets count too. Only rlviz seeds each one, which an exact resume needs."""
    with closing(EnvBatch(partial(Environment, name, {}), 1, 0)) as batch, gymnasiums(name) as env:
        actions, rounds = np.random.default_rng(0).integers(batch.spaces.actions, size=(steps, 1)), []
        env.reset(seed=0)
        for _ in range(ROUNDS):
            started = time.thread_time()
            for action in actions[:, 0].tolist():
                if any(env.step(action)[2:4]):
                    env.reset()
            between = time.thread_time()
            for row in actions:
                batch.step(row)
            rounds.append((between - started, time.thread_time() - between))
    theirs, ours = (1e6 * median(times) / steps for times in zip(*rounds, strict=True))
    print(f"| {name} | {theirs:,.1f} | {ours:,.1f} |", flush=True)


if __name__ == "__main__":
    print("| One copy, random actions, µs of CPU a step | Gymnasium | rlviz |\n|---|---|---|")
    compare_with_gymnasium("CartPole-v1", 10_000)
    compare_with_gymnasium("ALE/Pong-v5", 1_000)
    cores = min(max(free_cores(), 2), COPIES)
    print(
        f"\n| {COPIES} copies, steps/s | 1 process | {cores} processes | auto | auto's processes |\n" + "|---" * 5 + "|"
    )
    compare_processes("CartPole-v1", "CartPole-v1", cores)
    compare_processes("ALE/Pong-v5", "ALE/Pong-v5", cores)
    compare_processes("2 ms a step", f"{__file__}:Slow", cores)
