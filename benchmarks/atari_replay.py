"""The memory that a replay of 100,000 Atari steps takes: python -m benchmarks.atari_replay [GAME]"""

import psutil
import typer

from rlviz.agents.registry import make_config
from rlviz.training.trainer import Trainer

STEPS = 100_000


def main(game: str = typer.Argument("ALE/Pong-v5")) -> None:
    """Random play with a linear network, which is quicker and stores the same. A quarter more than the replay
    holds is played, since overwritten frames are freed only once the store has grown by that much."""
    settings = {"replay_capacity": STEPS, "warmup": 10**9, "epsilon": 1.0, "layers": [{"type": "flatten"}]}
    trainer, process = Trainer(make_config("dqn", game, settings=settings)), psutil.Process()
    before = process.memory_info().rss
    for steps in STEPS, STEPS // 4:
        trainer.advance(steps)
        grown = process.memory_info().rss - before
        print(f"After {trainer.step:,} steps, the process has grown by {grown / 1e6:.0f} MB")


typer.run(main)
