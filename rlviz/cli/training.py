"""The commands that make a run or train one."""

import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from rlviz.agents.pg.config import IMITATION_STEPS
from rlviz.agents.registry import make_config
from rlviz.cli.doctor import print_diagnosis
from rlviz.cli.options import (
    Agent,
    At,
    Config,
    Device,
    Env,
    EnvArgs,
    MovedEnv,
    Name,
    Preset,
    References,
    RunPath,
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
from rlviz.core.system import command_line
from rlviz.runs.store import forks
from rlviz.runs.store.best import best_checkpoint
from rlviz.runs.store.folder import RunFolder
from rlviz.runs.store.runs import find_run
from rlviz.training import lifecycle
from rlviz.training.imitation import create_student
from rlviz.training.progress import ProgressBar
from rlviz.training.user_rules import tried


def train(
    agent: Agent,
    env: Env,
    steps: Steps = None,
    seed: Annotated[int, typer.Option(help="The seed of the agent and its environment.")] = 0,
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
    name: Name = None,
) -> None:
    """Train a new run. For each setting, --set overrides the config file, which overrides the preset."""
    settings = (read_config(config_file) if config_file else {}) | parse_pairs(sets or ())
    task = task_of(env_arg, test_env, test_env_arg, references, start_from)
    config = make_config(agent, env, seed=seed, preset=preset, settings=settings, **task)
    folder, trainer = lifecycle.create(config, runs, name, steps, device)
    _work(folder, trainer=trainer)


def resume(
    run: RunPath,
    steps: Annotated[
        int | None, typer.Option(metavar="TOTAL", help="The step to train up to. By default, the run's last target.")
    ] = None,
    device: Annotated[str | None, typer.Option(help="auto, cpu or cuda. By default, the run's own.")] = None,
    env: MovedEnv = None,
) -> None:
    """Go on training a run from its last checkpoint."""
    _work(find_run(run), steps=steps, device=device, env=env)


def fork(
    run: RunPath,
    name: Annotated[str, typer.Option(help="The fork's name.")],
    at: At = None,
    sets: Sets = None,
) -> None:
    """Make a stopped copy of a run as it was at a checkpoint, with changed settings."""
    parent = find_run(run)
    child = forks.fork(parent, name, at, tried(parent, parse_pairs(sets or ())))
    console.print(f"Forked at step {child.state().step:,}. Train it with:")
    console.print(f"  rlviz resume {command_line(child.path)} --steps TOTAL")


def reproduce(run: RunPath, name: Name = None) -> None:
    """Train a run again from its seed, making its logged changes at their steps."""
    original = find_run(run)
    _work(forks.reproduction(original, name), steps=original.state().step)


def imitate(
    run: RunPath,
    steps: Annotated[int, typer.Option(help="How many steps the new run trains for.")] = IMITATION_STEPS,
    sets: Sets = None,
    name: Name = None,
) -> None:
    """Train a new policy-gradient run to imitate a run's greedy actions. If resumed, it learns from reward."""
    folder, trainer = create_student(find_run(run), name, steps, parse_pairs(sets or ()))
    _work(folder, trainer=trainer)


def _work(folder: RunFolder, **options: Any) -> None:
    """`lifecycle.work` in the foreground, behind a progress bar."""
    before, bar = folder.state(), ProgressBar(folder, console)
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        lifecycle.work(folder, own_process=True, progress=bar.update, **options)
    finally:
        bar.close()
        if bar.shown:
            state = folder.state()
            for note in state.notes:
                if "trainer" in options or note not in before.notes:
                    console.print(note)
            if state.score:
                success = state.score.info.get("success_rate")
                console.print(
                    f"Greedy return {state.score}{'' if success is None else f', with {success:.0%} success'}."
                )
            if state.test and state.test.final:
                console.print(f"On the test environment it returns {state.test.score}.")
            if state.best_score and (best := best_checkpoint(folder)) and best.step != state.step:
                console.print(f"The best checkpoint, of step {best.step:,}, returns {state.best_score}.")
            console.print(f"{state.status.capitalize()} at step {state.step:,}: {folder.path}")
            print_diagnosis(folder)
