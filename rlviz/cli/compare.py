"""`rlviz compare`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from rlviz.cli.options import console
from rlviz.store.runs import find_run

RunPaths = Annotated[
    list[Path], typer.Argument(metavar="RUN...", help="The runs' folders. The first one's group is the baseline.")
]
By = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KEY",
        help="Group by agent, env, env.ARGUMENT, a setting, sweep, name or run. May be repeated. "
        "By default, by all that differs but the seed.",
    ),
]
SignalName = Annotated[
    str | None, typer.Option(metavar="NAME", help="By default eval_return if every run has it, or else return.")
]
Threshold = Annotated[float | None, typer.Option(help="By default, 90% of the way from the worst return to the best.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def compare(
    runs: RunPaths, by: By = None, signal: SignalName = None, threshold: Threshold = None, as_json: AsJson = False
) -> None:
    """Compare groups of runs over their seeds, and say whether they differ."""
    paths = [find_run(run).path for run in runs]
    # SciPy takes a second to import, which the other commands need not wait for.
    from rlviz.analysis import verdicts
    from rlviz.comparing import Reader, compare_records, tables

    records = Reader().read(paths)
    found = compare_records(records, by=by or (), signal=signal, baseline=records[0].name, threshold=threshold)
    if as_json:
        typer.echo(json.dumps(tables.as_json(found), indent=2, allow_nan=False))
        return
    console.print(f"{found.signal.title} ({found.signal.name})\n")
    columns = tables.score_columns(found)
    _print_table([heading.name for heading in columns], list(zip(*columns.values(), strict=True)))
    if differences := tables.differences(found):
        _print_table(["differs", *found.grouping.groups], [(key, *cells) for key, cells in differences.items()])
    console.print(f"{verdicts.verdict(found)}\n{verdicts.basis(found)}".strip())
    for caution in verdicts.cautions(found):
        console.print(f"Warning: {caution}")


def _print_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(*headings, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, width=10_000).print(table, "")
