"""The commands that read runs and change nothing."""

from pathlib import Path
from typing import Annotated

import typer

from rlviz.cli.options import MovedEnv, RunPath, Runs, console, print_table
from rlviz.store.folder import RunFolder, RunState
from rlviz.store.runs import find_run, list_runs
from rlviz.training.stored import StoredAgent


def evaluate(
    run: RunPath,
    episodes: Annotated[int, typer.Option(metavar="N", help="How many to play.")] = 10,
    seed: Annotated[int, typer.Option(help="Of the environment.")] = 0,
    env: MovedEnv = None,
) -> None:
    """Play greedy episodes with a run's last checkpoint."""
    score = StoredAgent(find_run(run)).evaluate(episodes, seed, env)
    console.print(f"Mean return {score}, from {min(score.returns):.6g} to {max(score.returns):.6g}.")


def list_them(runs: Runs = Path("runs")) -> None:
    """List the runs, newest first."""
    listing = list_runs(runs)
    if listing.runs:
        headings = "name", "agent", "environment", "status", "step", "recent return"
        print_table(headings, (_row(runs / name, state) for name, state in listing.runs.items()))
    else:
        console.print(f"No runs in {runs}.")
    for name, reason in listing.unreadable.items():
        typer.echo(f"Skipped {name!r}. {reason}", err=True)


def _row(path: Path, state: RunState) -> tuple[str, ...]:
    recent = RunFolder(path).log.recent_return()
    shown = "" if recent is None else f"{recent:.4g}"
    return path.name, state.config.agent, state.config.env, state.status, f"{state.step:,}", shown
