"""`rlviz compare`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from rlviz.cli.options import console, print_table
from rlviz.store.runs import find_run

RunPaths = Annotated[list[Path], typer.Argument(metavar="RUN", help="The runs' folders.")]
By = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KEY",
        help="Group by agent, env, env.ARGUMENT, a setting, interventions, sweep, name, run or seed. May be repeated. "
        "By default, by all that differs but the seed.",
    ),
]
SignalName = Annotated[
    str | None, typer.Option(metavar="NAME", help="By default eval_return if every run has it, or else return.")
]
Baseline = Annotated[
    str | None,
    typer.Option(metavar="GROUP", help="Its label, or the name of one of its runs. By default, the first group."),
]
Threshold = Annotated[
    float | None, typer.Option(metavar="X", help="By default, 90% of the way from the worst return to the best.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def compare(
    runs: RunPaths,
    by: By = None,
    signal: SignalName = None,
    baseline: Baseline = None,
    threshold: Threshold = None,
    as_json: AsJson = False,
) -> None:
    """Compare groups of runs over their seeds, and say who learns sooner and who ends higher."""
    paths = [find_run(run).path for run in runs]
    # SciPy takes a second to import, which the other commands need not wait for.
    from rlviz.compare import Reader, compare_records, tables, verdicts
    from rlviz.compare.reader import with_missing_trials

    records = Reader().read(with_missing_trials(paths))
    found = compare_records(records, by=by or (), signal=signal, baseline=baseline, threshold=threshold)
    if as_json:
        typer.echo(json.dumps(tables.as_json(found), indent=2, allow_nan=False))
        return
    console.print(f"{found.signal.title} ({found.signal.name})\n")
    columns = tables.score_columns(found)
    print_table([heading.name for heading in columns], zip(*columns.values(), strict=True))
    if differences := tables.differences(found):
        console.print()
        print_table(["differs", *found.grouping.groups], [(key, *cells) for key, cells in differences.items()])
    console.print(f"\n{verdicts.verdict(found)}\n{verdicts.basis(found)}".rstrip())
    for caution in verdicts.cautions(found):
        console.print(f"Warning: {caution}")
