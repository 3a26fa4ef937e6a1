"""The commands that read runs and change nothing."""

from pathlib import Path

import typer
from rich.console import Console
from rich.table import Table

import rlviz
from rlviz.cli.options import RunPath, Runs, console
from rlviz.store.folder import RunFolder
from rlviz.store.runs import list_runs


def evaluate(run: RunPath, episodes: int = 10, seed: int = 0) -> None:
    """Play greedy episodes with a run's last checkpoint."""
    returns = rlviz.open_run(run).evaluate(episodes, seed)
    console.print(
        f"Mean return {returns.mean():.6g} over {len(returns)} episodes "
        f"(deviation {returns.std():.3g}, from {returns.min():.6g} to {returns.max():.6g})."
    )


def list_them(runs: Runs = Path("runs")) -> None:
    """List the runs, newest first."""
    listing = list_runs(runs)
    table = Table("name", "agent", "environment", "status", "step", "recent return", box=None, pad_edge=False)
    for name, state in listing.runs.items():
        recent = RunFolder(runs / name).log.recent_return()
        cells = state.recipe.agent, state.recipe.env, state.status, f"{state.step:,}"
        table.add_row(name, *cells, "" if recent is None else f"{recent:.4g}")
    # Wide enough that no name is ever cut short.
    Console(markup=False, emoji=False, width=10_000).print(table if listing.runs else f"No runs in {runs}.")
    for name, reason in listing.unreadable.items():
        typer.echo(f"Skipped {name!r}. {reason}", err=True)
