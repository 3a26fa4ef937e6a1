"""The command that trains a grid of settings times seeds."""

import glob
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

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
    task_of,
)
from rlviz.core.config.text import parse_pairs, read_config
from rlviz.core.errors import RlvizError
from rlviz.core.system import command_line
from rlviz.experiments.sweep import Place, Sweep, make_plan
from rlviz.experiments.sweep.plan import parse_grid, split
from rlviz.experiments.sweep.runner import Outcome, Statuses, run_sweep, stop_on_signals

Grid = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KEY=V1,V2",
        help="The values to try for a setting, or with env.NAME for an argument of the environment. May be repeated.",
    ),
]
Jobs = Annotated[
    int | None, typer.Option(metavar="N", help="How many trials run at once. By default, one for each core.")
]
Ray = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Ray cluster. The address local starts one here.")
]


def sweep(
    agent: Agent,
    env: Env,
    seeds: Annotated[int, typer.Option(metavar="N", help="How many seeds to train for each combination of values.")],
    grid: Grid = None,
    jobs: Jobs = None,
    ray: Ray = None,
    steps: Steps = None,
    seed: Annotated[int, typer.Option(help="The first seed.")] = 0,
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
    name: Annotated[str | None, typer.Option(help="The sweep's name, which starts the names of its runs.")] = None,
) -> None:
    """Train a run for every combination of values and every seed. Repeat the command to finish what is missing."""
    swept, fixed = parse_grid(grid or ()), parse_pairs(sets or ())
    task = task_of(env_arg, test_env, test_env_arg, references, start_from)
    if both := sorted(swept.keys() & fixed.keys()):
        raise RlvizError(f"{both[0]} is in both --grid and --set. Keep one of them.")
    if both := sorted(split(swept)[1].keys() & task["env_kwargs"].keys()):
        raise RlvizError(f"{both[0]} is in both --grid and --env-arg. Keep one of them.")
    settings = (read_config(config_file) if config_file else {}) | fixed
    plan = make_plan(agent, env, swept, seeds, seed=seed, steps=steps, preset=preset, settings=settings, **task)
    stop_on_signals()
    with _Display() as display:
        outcome = run_sweep(runs, plan, name, Place(device, jobs, ray), display.watch)
    _report(outcome)
    _suggest_comparing(outcome, runs)
    if outcome.stopped_by:
        raise typer.Exit(128 + outcome.stopped_by)
    if any(one.status != "done" for one in outcome.statuses.values()):
        raise typer.Exit(1)


class _Display(Progress):
    """A progress bar for the whole sweep.

    It also prints a line as each trial ends, even if the output is no terminal.
    """

    def __init__(self) -> None:
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
        super().__init__(*columns, TimeRemainingColumn(), console=console, transient=True, refresh_per_second=4)
        self.disable = not console.is_terminal
        self._bar = self.add_task("Checking the trials", total=None)
        self._open: set[str] | None = None

    def watch(self, sweep: Sweep, statuses: Statuses) -> None:
        ended = {name for name, one in statuses.items() if one.status in ("done", "failed")}
        total = sum(sweep.trials[name].steps for name in statuses)
        completed = sum(sweep.trials[name].steps if name in ended else one.step for name, one in statuses.items())
        if self._open is None:
            console.print(f"Sweep {sweep.name}: training {len(statuses) - len(ended):,} of {len(statuses):,} trials.")
            self.reset(self._bar, total=total, completed=completed)  # So that earlier work does not count as speed.
        for number, name in enumerate(just := sorted(ended & (self._open or set())), len(ended) - len(just) + 1):
            console.print(f"[{number}/{len(statuses)}] {statuses[name].status}: {name}")
        self._open = statuses.keys() - ended
        self.update(self._bar, description=_tally(statuses), completed=completed)


def _tally(statuses: Statuses) -> str:
    counts = Counter(one.status for one in statuses.values())
    others = (f", {counts[status]:,} {status}" for status in ("running", "failed") if counts[status])
    return f"{counts['done']:,} of {len(statuses):,} trials done{''.join(others)}"


def _report(outcome: Outcome) -> None:
    sweep, statuses = outcome.sweep, outcome.statuses
    done = {name: one.step for name, one in statuses.items() if one.status == "done"}
    for name, one in statuses.items():
        if one.status == "failed":
            console.print(f"Failed: {name}. {one.cause}")
        elif one.status != "done" and not outcome.stopped_by:
            console.print(f"Unfinished: {name}. It was stopped at step {one.step:,}.")
    ending = "" if outcome.trained else " Nothing was missing."
    if len(done) < len(statuses):
        ending = " The same command finishes what is missing."
    console.print(f"Sweep {sweep.name}{' stopped' if outcome.stopped_by else ''}: {_tally(statuses)}.{ending}")
    if longer := sum(_overshoots(sweep, name, step) for name, step in done.items()):
        console.print(f"{longer:,} of them had already trained for longer than was asked, and stay as they are.")


def _overshoots(sweep: Sweep, name: str, step: int) -> bool:
    """Whether a trial has trained past its steps, by more than rounding up to a multiple of `num_envs` explains."""
    trial = sweep.trials[name]
    return step >= trial.steps + sweep.plan.settings(trial)["num_envs"]


def _suggest_comparing(outcome: Outcome, runs: Path) -> None:
    """Print the command that compares the sweep's runs.

    It includes failed and unfinished trials, so that the comparison names them instead of using only the survivors.
    """
    if any(one.status == "done" for one in outcome.statuses.values()):
        names = [name for name in outcome.statuses if (runs / name).exists()]
        grouping = "".join(f" --by {key}" for key in outcome.sweep.plan.keys)
        console.print(f"Compare them with:\n  rlviz compare {_shell_words(runs, outcome.sweep, names)}{grouping}")


def _shell_words(runs: Path, sweep: Sweep, names: list[str]) -> str:
    """The runs as shell arguments: one glob pattern if it matches exactly these runs, and otherwise each path."""
    runs = runs.absolute() if str(runs / sweep.name).startswith("-") else runs  # Or they would read as options.
    if {path.name for path in runs.glob(f"{glob.escape(sweep.name)}-*")} == set(names):
        return f"{command_line(runs / sweep.name)}-*"
    return command_line(*(runs / name for name in names))
