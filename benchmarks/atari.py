"""NEC's defaults on five Atari games without sticky actions: python -m benchmarks.atari [--seeds 100,101]"""

import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import typer

import rlviz

# A random player's score and a human's, from Wang et al. 2016.
GAMES = {
    "Pong": (-20.7, 14.6),
    "MsPacman": (307.3, 6951.6),
    "Boxing": (0.1, 12.1),
    "Qbert": (163.9, 13455.0),
    "Frostbite": (65.2, 4334.7),
}


def play(game: str, seed: int, runs: Path) -> tuple[float, float]:
    """The mean of ten greedy episodes after 100,000 steps, and the whole run's CPU minutes."""
    started, sticky = time.process_time(), {"repeat_action_probability": 0.0}
    run = rlviz.train("nec", f"ALE/{game}-v5", seed=seed, env_kwargs=sticky, device="cpu", runs=runs)
    scores = run.metrics().query("name == 'eval_return'")["value"]
    return float(scores.iloc[-1]), (time.process_time() - started) / 60


def main(seeds: str = "100", keep_in: Path | None = None) -> None:
    normalized = []
    for game, (random, human) in GAMES.items():
        shares = []
        for seed in map(int, seeds.split(",")):
            with TemporaryDirectory() as runs:
                score, minutes = play(game, seed, keep_in or Path(runs))
            shares.append((score - random) / (human - random))
            print(f"{game} seed {seed}: {score:.1f}, {shares[-1]:.2f} of a human's, {minutes:.1f} min", flush=True)
        normalized.append(median(shares))
    print(f"Median human-normalised score: {median(normalized):.2f}")


if __name__ == "__main__":
    typer.run(main)
