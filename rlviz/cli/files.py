"""The commands that exchange files with other programs."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from rlviz.cli.options import Name, RunPath, Runs, console
from rlviz.export import export_onnx
from rlviz.importing import import_path
from rlviz.store.runs import find_run


def export(
    run: RunPath,
    format: Annotated[Literal["onnx"], typer.Option(help="onnx is the greedy policy, with its preprocessing.")],
    out: Annotated[Path, typer.Option(metavar="PATH", help="A file that does not exist yet.")],
) -> None:
    """Write a run's last checkpoint in a form that other programs read."""
    step = export_onnx(find_run(run), out)
    console.print(f"Wrote the policy at step {step:,} to {out}.")


def import_logs(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A file, or the folder that holds one run's files.")],
    runs: Runs = Path("runs"),
    name: Name = None,
) -> None:
    """Make a view-only run from Stable-Baselines3's monitor.csv or progress.csv, or from TensorBoard's events."""
    folder = import_path(path, runs, name)
    state, episodes = folder.state(), folder.log.marks()["episodes"] + 1
    for note in state.notes:
        console.print(note)
    console.print(f"{state.step:,} steps and {episodes:,} episodes: {folder.path}")
