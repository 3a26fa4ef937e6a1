"""The commands that exchange files with other programs."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from rlviz.cli.options import RunPath, console
from rlviz.export import export_onnx
from rlviz.store.runs import find_run


def export(
    run: RunPath,
    format: Annotated[Literal["onnx"], typer.Option(help="onnx is the greedy policy, with its preprocessing.")],
    out: Annotated[Path, typer.Option(metavar="PATH", help="A file that does not exist yet.")],
) -> None:
    """Write a run's last checkpoint in a form that other programs read."""
    step = export_onnx(find_run(run), out)
    console.print(f"Wrote the policy at step {step:,} to {out}.")
