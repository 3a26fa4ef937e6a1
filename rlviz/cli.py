"""The `rlviz` command."""

import signal
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

import rlviz
from rlviz.errors import RlvizError
from rlviz.export import export_onnx
from rlviz.spec import agent_kind
from rlviz.spec.pg import IMITATION_STEPS
from rlviz.spec.recipe import make_recipe
from rlviz.spec.text import parse_pairs, read_config
from rlviz.store import forks
from rlviz.store.folder import RunFolder
from rlviz.store.runs import find_run, list_runs
from rlviz.training import lifecycle
from rlviz.training.students import create_student

if TYPE_CHECKING:
    from rlviz.training.trainer import Trainer

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
# Names and messages are the user's text, so none of it is read as markup.
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)

RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.")]
Runs = Annotated[Path, typer.Option(metavar="DIR", help="The folder that holds the runs.")]
Name = Annotated[str | None, typer.Option(help="The new run's name. By default, an unused one.")]
Sets = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting. May be repeated.")]
Port = Annotated[int | None, typer.Option(min=1, max=65_535, help="By default 8501, or the next free one.")]
Host = Annotated[str, typer.Option(help="On any address but loopback, the dashboard is read-only.")]
NoBrowser = Annotated[bool, typer.Option("--no-browser", help="Do not open a browser.")]


@app.callback(invoke_without_command=True)
def dashboard_by_default(
    context: typer.Context,
    runs: Runs = Path("runs"),
    port: Port = None,
    host: Host = "127.0.0.1",
    no_browser: NoBrowser = False,
) -> None:
    """A live lab for reinforcement-learning agents that remember. With no command, opens the dashboard."""
    if context.invoked_subcommand is None:
        ui(runs, port, host, no_browser)
    elif (runs, port, host, no_browser) != (Path("runs"), None, "127.0.0.1", False):
        raise RlvizError(f"Options go after the command: rlviz {context.invoked_subcommand} [OPTIONS].")


@app.command()
def ui(runs: Runs = Path("runs"), port: Port = None, host: Host = "127.0.0.1", no_browser: NoBrowser = False) -> None:
    """Open the dashboard."""
    from rlviz.ui.server import serve

    serve(runs, port, host, open_browser=not no_browser)


@app.command()
def train(
    agent: Annotated[str, typer.Argument(help="nec, dqn or pg.")],
    env: Annotated[str, typer.Argument(help="A Gymnasium id, module:Id, or file.py:ClassOrFactory.")],
    steps: Annotated[int | None, typer.Option(help="By default, what the preset suggests.")] = None,
    seed: int = 0,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
    preset: Annotated[str | None, typer.Option(help="By default, the one shipped for this environment.")] = None,
    config: Annotated[Path | None, typer.Option(help="A flat TOML file of settings.")] = None,
    sets: Sets = None,
    env_arg: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="For the environment.")] = None,
    runs: Runs = Path("runs"),
    name: Name = None,
) -> None:
    """Train a new run. Later wins: defaults, preset, config file, --set."""
    settings = (read_config(config) if config else {}) | parse_pairs(sets or ())
    recipe = make_recipe(agent, env, seed=seed, preset=preset, settings=settings, env_kwargs=parse_pairs(env_arg or ()))
    steps = agent_kind(agent).preset(recipe.preset).steps if steps is None else steps
    folder, trainer = lifecycle.create(recipe, runs, name, steps, device)
    _work(folder, steps, trainer=trainer)


@app.command()
def resume(
    run: RunPath,
    steps: Annotated[int | None, typer.Option(metavar="TOTAL", help="By default, the run's last target.")] = None,
    device: Annotated[str | None, typer.Option(help="auto, cpu or cuda. By default, the run's own.")] = None,
) -> None:
    """Go on training a run from its last checkpoint."""
    _work(find_run(run), steps, device)


@app.command()
def fork(
    run: RunPath,
    name: Annotated[str, typer.Option(help="The fork's name.")],
    at: Annotated[int | None, typer.Option(metavar="STEP", help="Start from the last checkpoint by then.")] = None,
    sets: Sets = None,
) -> None:
    """Make a stopped copy of a run as it was at a checkpoint, with changed settings."""
    child = forks.fork(find_run(run), name, at, parse_pairs(sets or ()))
    console.print(
        f"Forked at step {child.state().step:,} into {child.path}. Train it with `rlviz resume RUN --steps TOTAL`."
    )


@app.command()
def reproduce(run: RunPath, name: Name = None) -> None:
    """Train a run again from its seed, making its logged changes at their steps."""
    original = find_run(run)
    _work(forks.reproduction(original, name), original.state().step)


@app.command()
def imitate(
    run: RunPath,
    steps: Annotated[int, typer.Option(help="How long the new run trains.")] = IMITATION_STEPS,
    sets: Sets = None,
    name: Name = None,
) -> None:
    """Train a new policy-gradient run on a run's greedy actions. Resumed, it goes on from reward."""
    folder, trainer = create_student(find_run(run), name, steps, parse_pairs(sets or ()))
    _work(folder, steps, trainer=trainer)


@app.command("eval")
def evaluate(run: RunPath, episodes: int = 10, seed: int = 0) -> None:
    """Play greedy episodes with a run's last checkpoint."""
    returns = rlviz.open_run(run).evaluate(episodes, seed)
    console.print(
        f"Mean return {returns.mean():.6g} over {len(returns)} episodes "
        f"(deviation {returns.std():.3g}, from {returns.min():.6g} to {returns.max():.6g})."
    )


@app.command()
def export(
    run: RunPath,
    format: Annotated[Literal["onnx"], typer.Option(help="onnx is the greedy policy, with its preprocessing.")],
    out: Annotated[Path, typer.Option(metavar="PATH", help="A file that does not exist yet.")],
) -> None:
    """Write a run's last checkpoint in a form that other programs read."""
    step = export_onnx(find_run(run), out)
    console.print(f"Wrote the policy at step {step:,} to {out}.")


@app.command("ls")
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


def _work(folder: RunFolder, steps: int | None, device: str | None = None, trainer: "Trainer | None" = None) -> None:
    """Train in the foreground, behind a progress bar."""
    before = folder.state()
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=console)
    task = bar.add_task(folder.name, total=steps or before.target, completed=before.step)

    def progress(step: int) -> None:
        bar.start()
        bar.update(task, completed=step)

    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        lifecycle.work(folder, steps, device, trainer=trainer, own_process=True, progress=progress)
    finally:
        if bar.live.is_started:
            bar.stop()
            state = folder.state()
            for note in state.notes[0 if trainer else len(before.notes) :]:
                console.print(note)
            console.print(f"{state.status.capitalize()} at step {state.step:,}: {folder.path}")


def _show_warning(message: Warning | str, *where: Any, **more: Any) -> None:
    typer.echo(f"Warning: {message}", err=True)


def main() -> None:
    warnings.showwarning = _show_warning
    try:
        app(prog_name="rlviz")
    except RlvizError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)
