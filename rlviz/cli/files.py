"""The commands that exchange files with other programs."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from rlviz.cli.options import Name, RunPath, Runs, console
from rlviz.export import export_curves, export_onnx
from rlviz.importing import import_path
from rlviz.paths import expanded
from rlviz.store.runs import find_run


def export(
    run: RunPath,
    format: Annotated[
        Literal["csv", "tensorboard", "monitor", "onnx"],
        typer.Option(help="monitor is Stable-Baselines3's table of episodes, and onnx is the greedy policy."),
    ],
    out: Annotated[
        Path, typer.Option(metavar="PATH", parser=expanded, help="A new file, or for tensorboard a folder.")
    ],
) -> None:
    """Write a run's curves or its policy in a form that other programs read."""
    folder = find_run(run)
    if format == "onnx":
        console.print(f"Wrote the policy at step {export_onnx(folder, out):,} to {out}.")
        return
    written = export_curves(folder, format, out)
    console.print(f"Wrote the {'episodes' if format == 'monitor' else 'episodes and signals'} to {written}.")
    if format == "monitor" and not out.name.endswith("monitor.csv"):
        console.print("Stable-Baselines3 finds only files whose names end in monitor.csv.")


def import_logs(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A file, or the folder that holds one run's files.")],
    runs: Runs = Path("runs"),
    name: Name = None,
) -> None:
    """Make a view-only run from the logs of Stable-Baselines3 or CleanRL, or from any TensorBoard event files."""
    folder = import_path(path, runs, name)
    state, episodes = folder.state(), folder.log.marks()["episodes"] + 1
    for note in state.notes:
        console.print(note)
    console.print(f"{state.step:,} steps and {episodes:,} episodes: {folder.path}")
