"""Continuous actions beside Stable-Baselines3's SAC and PPO: python -m benchmarks.continuous race|unseen [TASK...]

`race` gives the CPU time that each needs to reach the goals of DQN's cases. `unseen` gives the final scores on tasks in
real units that no default was set on. Tuning on one of those means replacing it with another.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Annotated, Any, NamedTuple

import gymnasium as gym
import numpy as np
import stable_baselines3 as sb3
import torch
import typer
from gymnasium.wrappers import RescaleAction
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.case import Case
from benchmarks.cases.dqn import CASES
from benchmarks.learning import learning_curve
from benchmarks.peer import greedy_return
from benchmarks.real_units import greenhouse, lorry, waterworks
from rlviz.envs import Environment
from rlviz.training.evaluation.episodes import Stage, score_of
from rlviz.training.evaluation.references import player_of

app = typer.Typer()
Tasks = Annotated[list[str] | None, typer.Argument()]


class Peer(NamedTuple):
    steps: int
    settings: dict[str, Any]
    envs: int = 1
    normalize: bool = False


def _mujoco_ppo(**settings: Any) -> Peer:
    network = {"log_std_init": -2, "ortho_init": False, "activation_fn": torch.nn.ReLU, "net_arch": [256, 256]}
    return Peer(10**6, settings | {"n_steps": 512, "policy_kwargs": network}, normalize=True)


_MUJOCO_SAC = Peer(10**6, {"learning_starts": 10_000})
# fmt: off
ZOO = {
    "pendulum": {
        "SAC": Peer(20_000, {"learning_rate": 1e-3}),
        "PPO": Peer(100_000, {"n_steps": 1_024, "gamma": 0.9, "learning_rate": 1e-3, "use_sde": True,
                              "sde_sample_freq": 4}, envs=4),
    },
    "lunarlander-continuous": {
        "SAC": Peer(500_000, {"learning_rate": lambda left: 7.3e-4 * left, "tau": 0.01, "learning_starts": 10_000,
                              "policy_kwargs": {"net_arch": [400, 300]}}),
        "PPO": Peer(10**6, {"n_steps": 1_024, "gae_lambda": 0.98, "gamma": 0.999, "n_epochs": 4, "ent_coef": 0.01},
                    envs=16),
    },
    "hopper": {
        "SAC": _MUJOCO_SAC,
        "PPO": _mujoco_ppo(batch_size=32, gamma=0.999, learning_rate=9.80828e-5, ent_coef=0.00229519, n_epochs=5,
                           gae_lambda=0.99, max_grad_norm=0.7, vf_coef=0.835671),
    },
    "halfcheetah": {
        "SAC": _MUJOCO_SAC,
        "PPO": _mujoco_ppo(gamma=0.98, learning_rate=2.0633e-5, ent_coef=0.000401762, clip_range=0.1, n_epochs=20,
                           gae_lambda=0.92, max_grad_norm=0.8, vf_coef=0.58096),
    },
}
"""rl-baselines3-zoo's settings, where they are not the defaults. Most were set on earlier versions of the tasks."""
# fmt: on
CHECKS = 20
"""How many times DQN is scored over a case's steps. A peer is scored whenever it has used half of DQN's time again."""
UNSEEN = {"greenhouse": greenhouse, "lorry": lorry, "waterworks": waterworks}
EPISODES = 20


def build(kind: str, peer: Peer, make: Callable[[], gym.Env], seed: int) -> BaseAlgorithm:
    envs = make_vec_env(make, peer.envs, seed)
    if peer.normalize:
        envs = VecNormalize(envs, gamma=peer.settings.get("gamma", 0.99))
    return getattr(sb3, kind)("MlpPolicy", envs, seed=seed, device="cpu", **peer.settings)


class Race(BaseCallback):
    """Scores the model after each `every` CPU seconds of training, until it reaches the goal or has had `most`."""

    def __init__(self, case: Case, seed: int, every: float, most: float) -> None:
        super().__init__()
        self._case, self._seed, self._every, self._most, self._env = case, seed, every, most, gym.make(case.env)
        self.seconds, self.score, self._since = 0.0, -np.inf, time.process_time()

    def _on_step(self) -> bool:
        if (spent := time.process_time() - self._since) < self._every:
            return True
        self.seconds += spent
        self.score = greedy_return(self.model, self._env, self._case.episodes, self._seed)
        self._since = time.process_time()
        return self.score < self._case.goal and self.seconds < self._most


@app.command()
def race(tasks: Tasks = None, seeds: str = "200,201,202", patience: float = 20) -> None:
    """A peer is stopped once it has used `patience` times DQN's time."""
    # Neither side's imports are timed. A peer makes its own as it is built, and DQN some only as it first trains.
    next(learning_curve(Case("dqn", "Pendulum-v1", 4_000, checks=1, episodes=1), seed=0))
    for task in tasks or ZOO:
        case = replace(CASES[task], checks=CHECKS)
        for seed in map(int, seeds.split(",")):
            ours = next((check.seconds for check in learning_curve(case, seed) if check.score >= case.goal), None)
            print(f"{task} seed {seed}, DQN: {f'{ours:.1f} s' if ours else 'never'} to {case.goal:g}", flush=True)
            for kind, peer in ZOO[task].items() if ours else ():
                model = build(kind, peer, partial(gym.make, case.env), seed)
                model.learn(peer.steps, timed := Race(case, seed, ours / 2, patience * ours))
                time_taken = f"{'more than ' * (timed.score < case.goal)}{timed.seconds:.1f} s"
                print(f"  {kind}: {time_taken}, with {timed.score:.4g} at step {model.num_timesteps:,}", flush=True)


def final_score(player: str, task: str, seed: int, steps: int, most_seconds: float) -> float:
    """On the same episodes for every player. A peer gets actions rescaled to ±1, and `VecNormalize`."""
    module, title = UNSEEN[task], task.capitalize()
    name = f"benchmarks/real_units/{task}.py:{title}"
    if player in ("random", "rule"):
        policy, seeds = player_of(getattr(module, player, player)), range(1_000 * seed, 1_000 * seed + EPISODES)
        return score_of(Stage(Environment(name, {})).series(policy, seeds)).mean
    if not player.startswith("sb3-"):
        return next(learning_curve(Case(player, name, steps, checks=1, episodes=EPISODES), seed)).score

    def make() -> gym.Env:
        return RescaleAction(getattr(module, title)(), np.float32(-1), np.float32(1))

    model = build(player.removeprefix("sb3-").upper(), Peer(steps, {}, normalize=True), make, seed)
    deadline = time.process_time() + most_seconds
    model.learn(steps, lambda *_: time.process_time() < deadline)
    if model.num_timesteps < steps:
        print(f"  {player} was stopped at step {model.num_timesteps:,} on seed {seed}")
    return greedy_return(model, make(), EPISODES, seed)


@app.command()
def unseen(
    tasks: Tasks = None,
    seeds: str = "100,101,102",
    players: str = "random,rule,dqn,pg,sb3-ppo,sb3-sac",
    steps: int = 30_000,
    most_seconds: float = np.inf,
) -> None:
    """A peer is stopped once it has used `most_seconds` of CPU time."""
    for task in tasks or UNSEEN:
        for player in players.split(","):
            started = time.process_time()
            scores = [final_score(player, task, int(seed), steps, most_seconds) for seed in seeds.split(",")]
            seconds = (time.process_time() - started) / len(scores)
            spread = f"({min(scores):.4g} to {max(scores):.4g})"
            print(f"{task}, {player}: {median(scores):.4g} {spread}, {seconds:.0f} CPU s a seed", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    app()
