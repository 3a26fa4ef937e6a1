"""The command that searches for better settings."""

from pathlib import Path
from typing import Annotated, Any

import typer

from rlviz.cli.options import (
    Agent,
    Config,
    Device,
    Env,
    EnvArgs,
    Preset,
    References,
    Runs,
    Sets,
    StartFrom,
    Steps,
    TestEnv,
    TestEnvArgs,
    console,
    print_table,
    task_of,
)
from rlviz.cli.sweep import Jobs, Ray
from rlviz.core.config.text import parse_pairs, read_config
from rlviz.core.system import command_line
from rlviz.experiments.sweep import Place
from rlviz.experiments.sweep.runner import stop_on_signals
from rlviz.experiments.tune.plan import FRESH_SEEDS, TRIALS, make_tuning
from rlviz.experiments.tune.progress import Printer
from rlviz.experiments.tune.runner import run_tuning
from rlviz.experiments.tune.space import parse_space

Space = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KEY=LOW:HIGH",
        help="A setting to tune and its range, or its choices as KEY=V1,V2. May be repeated. By default, the agent's "
        "own few settings, less those in --set.",
    ),
]
FreshSeeds = Annotated[
    int, typer.Option(metavar="N", help="On how many fresh seeds the best trial is checked against the defaults.")
]


def tune(
    agent: Agent,
    env: Env,
    trials: Annotated[int, typer.Option(metavar="N", help="How many sets of values to try.")] = TRIALS,
    space: Space = None,
    seeds: FreshSeeds = FRESH_SEEDS,
    jobs: Jobs = None,
    ray: Ray = None,
    steps: Steps = None,
    seed: Annotated[int, typer.Option(help="The seed of the search. The fresh seeds follow it.")] = 0,
    device: Device = "auto",
    preset: Preset = None,
    config_file: Config = None,
    sets: Sets = None,
    env_arg: EnvArgs = None,
    test_env: TestEnv = None,
    test_env_arg: TestEnvArgs = None,
    references: References = None,
    start_from: StartFrom = None,
    runs: Runs = Path("runs"),
    name: Annotated[str | None, typer.Option(help="The tuning's name, which starts the names of its runs.")] = None,
) -> None:
    """Search for better settings, and check the gain on fresh seeds. Repeat the command to go on after a stop."""
    from rlviz.experiments.tune.conclusion import conclusion_of
    from rlviz.experiments.tune.report import shown_columns, train_command, trial_rows

    given: dict[str, Any] = {
        "fixed": parse_pairs(sets or ()),
        "settings": read_config(config_file) if config_file else {},
    }
    task = task_of(env_arg, test_env, test_env_arg, references, start_from)
    given["preset"] = preset
    plan = make_tuning(agent, env, parse_space(space or ()), trials, seeds, seed=seed, steps=steps, **given, **task)
    stop_on_signals()
    sweep, stopped_by = run_tuning(runs, plan, name, Place(device, jobs, ray), Printer(console).watch)
    if not (conclusion := conclusion_of(sweep)):
        console.print(f"Tuning {sweep.name} stopped. The same command goes on with it.")
        raise typer.Exit(128 + stopped_by if stopped_by else 1)
    columns = shown_columns(trial_rows(sweep, conclusion.trials))
    console.print()
    print_table(list(columns), zip(*columns.values(), strict=True))
    console.print(f"\n{conclusion.verdict}\n")
    if not conclusion.runs:
        raise typer.Exit(1)
    console.print(f"The run {command_line(runs / conclusion.runs[0])} has these settings. To train it again:")
    console.print(f"  {train_command(conclusion)}")
