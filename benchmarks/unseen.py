"""The defaults on tasks that none was set on, beside Stable-Baselines3's: python -m benchmarks.unseen [TASK...]

It needs MinAtar, as the doctor's benchmark does. Tuning on a task here means replacing it with another.
"""

from statistics import median
from typing import Annotated

import gymnasium as gym
import stable_baselines3 as sb3
import torch
import typer
from gymnasium.wrappers import FlattenObservation
from minatar.gym import register_envs
from minigrid.wrappers import ImgObsWrapper

from benchmarks.case import Case
from benchmarks.learning import learning_curve
from benchmarks.peer import greedy_return
from benchmarks.scheduling import Scheduling
from benchmarks.stock import StockControl

STEPS, EPISODES = 30_000, 50
CLIFF, GAP = "CliffWalkingSlippery-v1", "MiniGrid-LavaGapS5-v0"
LIMITS = {"cliff": 200, "breakout": 2_500}
"""Steps in an episode, where the task sets no limit."""
TASKS = {
    "stock": ("benchmarks/stock.py:StockControl", StockControl),
    "scheduling": ("benchmarks/scheduling.py:Scheduling", Scheduling),
    "cliff": (CLIFF, lambda: gym.make(CLIFF, max_episode_steps=LIMITS["cliff"])),
    "gap": (f"minigrid:{GAP}", lambda: FlattenObservation(ImgObsWrapper(gym.make(GAP)))),
    "breakout": ("MinAtar/Breakout-v1", lambda: gym.make("MinAtar/Breakout-v1", max_episode_steps=LIMITS["breakout"])),
}
"""Each by the name that we take, and as the peer needs it."""


def score(player: str, task: str, seed: int) -> float:
    name, make = TASKS[task]
    if player.startswith("sb3"):
        kind = sb3.PPO if player == "sb3-ppo" else sb3.DQN
        return greedy_return(kind("MlpPolicy", make(), seed=seed, device="cpu").learn(STEPS), make(), EPISODES, seed)
    limit = {"max_episode_steps": LIMITS[task]} if task in LIMITS else {}
    return next(learning_curve(Case(player, name, STEPS, settings=limit, checks=1, episodes=EPISODES), seed)).score


def random_play(env: gym.Env, episodes: int = 500) -> float:
    env.action_space.seed(0)
    total = 0.0
    for episode in range(episodes):
        env.reset(seed=episode)
        over = False
        while not over:
            _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            total, over = total + float(reward), terminated or truncated
    return total / episodes


def main(
    tasks: Annotated[list[str] | None, typer.Argument()] = None,
    seeds: str = "100,101,102",
    players: str = "nec,dqn,pg,sb3-dqn,sb3-ppo",
) -> None:
    torch.set_num_threads(1)
    register_envs()
    for task in tasks or TASKS:
        print(f"{task}, random play: {random_play(TASKS[task][1]()):.4g}")
        for player in players.split(","):
            scores = [score(player, task, int(seed)) for seed in seeds.split(",")]
            print(f"{task}, {player}: {median(scores):.4g} ({min(scores):.4g} to {max(scores):.4g})", flush=True)


if __name__ == "__main__":
    typer.run(main)
