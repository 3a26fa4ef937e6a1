"""CPU time until the greedy policy reaches a task's goal, beside Stable-Baselines3's DQN as the zoo tunes it."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf
from statistics import median

import gymnasium as gym
import stable_baselines3 as sb3

from benchmarks.case import Case
from benchmarks.learning import learning_curve
from benchmarks.peer import ZOO, ZOO_SHARED, Checks
from benchmarks.speed.timing import Row

SEEDS = range(100, 103)
EPISODES = 10
TASKS = {
    "CartPole-v1": (475, 1_000),
    "Acrobot-v1": (-100, 2_000),
    "MountainCar-v0": (-115, 4_000),
    "LunarLander-v3": (200, 10_000),
}
"""The goal, and the steps between checks. Every agent may take the zoo's steps."""


def rows() -> Iterator[Row]:
    for env, (goal, every) in TASKS.items():
        steps = ZOO[env][0]
        case = Case("dqn", env, steps, goal, checks=steps // every, episodes=EPISODES)
        agents = ["dqn"] if env == "LunarLander-v3" else ["dqn", "nec"]  # NEC is nowhere near that goal.
        times = [[*(ours(replace(case, agent=one), seed) for one in agents), theirs(case, seed)] for seed in SEEDS]
        print(f"Seconds by seed for {', '.join(agents)} and the peer:", [[round(t, 1) for t in row] for row in times])
        *own, peer = map(median, zip(*times, strict=True))
        for agent, seconds in zip(agents, own, strict=True):
            yield Row(f"{agent} to {goal} on {env}", seconds, peer, 5)


def ours(case: Case, seed: int) -> float:
    return next((check.seconds for check in learning_curve(case, seed) if check.score >= case.goal), inf)


def theirs(case: Case, seed: int) -> float:
    """A seed that never gets there counts with its whole budget's time, which is in its favour."""
    model = sb3.DQN("MlpPolicy", case.env, seed=seed, device="cpu", **ZOO_SHARED | ZOO[case.env][1])
    checks = Checks(gym.make(case.env), case.steps // case.checks, case.episodes, seed, case.goal)
    model.learn(case.steps, checks)
    return checks.curve[-1].seconds
