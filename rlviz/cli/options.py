"""The arguments and options that several commands share, and where they print."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

from rlviz.core.config.text import parse_pairs
from rlviz.core.paths import expanded
from rlviz.core.terminal import PlainConsole
from rlviz.training.evaluation.references import policies_of

console = PlainConsole(soft_wrap=True)
error_console = PlainConsole(soft_wrap=True, stderr=True)

RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.")]
# A shell leaves the tilde in `--runs=~/runs` as it is, so options that take a path expand it.
Runs = Annotated[Path, typer.Option(metavar="DIR", parser=expanded, help="The folder that holds the runs.")]
Name = Annotated[str | None, typer.Option(help="The new run's name. By default, an unused one.")]
Sets = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Set one setting. May be repeated.")]
Agent = Annotated[str, typer.Argument(metavar="AGENT", help="nec, dqn or pg.")]
Env = Annotated[str, typer.Argument(metavar="ENV", help="A Gymnasium id, module:Id, or file.py:ClassOrFactory.")]
MovedEnv = Annotated[
    str | None, typer.Option("--env", metavar="ENV", help="Where the run's environment is now, if it has moved.")
]
Steps = Annotated[int | None, typer.Option(help="How many environment steps to train for. By default, the preset's.")]
Device = Annotated[str, typer.Option(help="Where to train: auto, cpu or cuda.")]
Preset = Annotated[str | None, typer.Option(help="A named set of settings. By default, the one for this environment.")]
Config = Annotated[
    Path | None, typer.Option("--config", metavar="FILE.toml", parser=expanded, help="A flat TOML file of settings.")
]
EnvArgs = Annotated[
    list[str] | None, typer.Option(metavar="KEY=VALUE", help="An argument for the environment. May be repeated.")
]
References = Annotated[
    list[str] | None,
    typer.Option("--reference", metavar="FILE.py:FUNCTION", help="A policy to compare with. May be repeated."),
]
TestEnv = Annotated[
    str | None,
    typer.Option(metavar="ENV", help="An environment to score the agent on, which it never trains on."),
]
TestEnvArgs = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KEY=VALUE",
        help="An argument for the test environment. Without --test-env, the test is the training environment with "
        "these arguments changed. May be repeated.",
    ),
]
StartFrom = Annotated[
    str | None,
    typer.Option(metavar="FILE.py:FUNCTION", help="A rule that the agent first learns from. It becomes a reference."),
]
At = Annotated[
    str | None,
    typer.Option(metavar="best|STEP", help="The best checkpoint, or the last at or before STEP. By default, the last."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def task_of(
    env_arg: EnvArgs, test_env: TestEnv, test_env_arg: TestEnvArgs, references: References, start_from: StartFrom
) -> dict[str, Any]:
    """What these options say, as arguments of `make_config`."""
    arguments = {"env_kwargs": parse_pairs(env_arg or ()), "test_env_kwargs": parse_pairs(test_env_arg or ())}
    return {"test_env": test_env, **arguments, **policies_of(references, start_from)}


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*headings, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(cell.replace("\n", r"\n") for cell in row))  # Or a name could pass for another row.
    PlainConsole(width=10_000).print(table)  # Wide enough that no name is ever cut short.
