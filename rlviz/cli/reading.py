"""The commands that train nothing: they read runs, or exchange files with other programs."""

import json
import math
from pathlib import Path
from typing import Annotated, Literal

import typer

from rlviz.api.export import export_curves, export_figure, export_onnx, export_shown
from rlviz.cli.options import AsJson, At, MovedEnv, Name, RunPath, Runs, console, error_console, print_table
from rlviz.core.config.text import parse_pairs
from rlviz.core.errors import RlvizError
from rlviz.core.paths import expanded
from rlviz.runs.importing import import_path
from rlviz.runs.store.folder import RunFolder
from rlviz.runs.store.runs import find_run, list_runs
from rlviz.training.stored import StoredAgent

RunPaths = Annotated[
    list[Path], typer.Argument(metavar="RUN", help="The runs' folders, a folder of runs, or a sweep as DIR/NAME.")
]
By = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KEY",
        help="Group by agent, env, env.ARGUMENT, a setting, interventions, sweep, name, run or seed. May be repeated. "
        "By default, by everything that differs except the seed.",
    ),
]
SignalName = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="The signal to compare. By default eval_return if all runs have it, else return."
    ),
]
Baseline = Annotated[
    str | None,
    typer.Option(
        metavar="GROUP", help="The group to test against, by its label or a run's name. By default, the first."
    ),
]
Threshold = Annotated[
    float | None,
    typer.Option(metavar="X", help="Report when groups reach X. By default, 90% from the worst return to the best."),
]


def evaluate(
    run: RunPath,
    episodes: Annotated[int, typer.Option(metavar="N", help="How many episodes to play.")] = 10,
    seed: Annotated[int, typer.Option(help="The environment's seed for the first episode.")] = 0,
    at: At = None,
    policy: Annotated[
        str | None, typer.Option(metavar="random|FILE.py:FUNCTION", help="A policy to play instead of the agent.")
    ] = None,
    env: MovedEnv = None,
    env_arg: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Change an argument of the environment. May be repeated."),
    ] = None,
) -> None:
    """Play greedy episodes with one of a run's checkpoints."""
    stored = StoredAgent(find_run(run), at)
    score = stored.evaluate(episodes, seed, env, policy, parse_pairs(env_arg or ()))
    if at is not None:
        console.print(f"The checkpoint is that of step {stored.current().context.step:,}.")
    console.print(f"Mean return {score}, from {min(score.returns):.6g} to {max(score.returns):.6g}.")
    if "success_rate" in score.info:
        console.print(f"Success in {score.info['success_rate']:.0%} of them.")
    if keys := [name for name in score.info if name.startswith("info/") and not name.endswith("/last")]:
        levels, rows = set(score.levels) - stored.folder.state().reward_terms.keys(), []
        for name in keys:
            key, last = name.removeprefix("info/"), score.info.get(f"{name}/last", math.nan)
            value, kind = (score.per_step(name), "mean") if key in levels else (score.info[name], "sum")
            rows.append((key, f"{value:.6g} ({kind})", f"{last:.6g}"))
        print_table(["info", "over an episode", "last value"], rows)


def list_them(runs: Runs = Path("runs")) -> None:
    """List the runs, newest first."""
    listing = list_runs(runs)
    rows = []
    for name, state in listing.runs.items():
        recent = RunFolder(runs / name).log.recent_return()
        shown = "" if recent is None else f"{recent:.4g}"
        rows.append((name, state.config.agent, state.config.env, state.status, f"{state.step:,}", shown))
    rows += [
        (name, "", "", f"training on {away.host}", f"{away.step:,}", "") for name, away in listing.elsewhere.items()
    ]
    if rows:
        print_table(["name", "agent", "environment", "status", "step", "recent return"], rows)
    else:
        console.print(f"No runs in {runs}.")
    for away in listing.elsewhere.values():
        console.print(str(away))
    for name, reason in listing.unreadable.items():
        error_console.print(f"Skipped {name!r}. {reason}")


def compare(
    runs: RunPaths,
    by: By = None,
    signal: SignalName = None,
    baseline: Baseline = None,
    threshold: Threshold = None,
    as_json: AsJson = False,
) -> None:
    """Compare groups of runs over their seeds, and say who learns sooner and who ends higher."""
    # SciPy takes a second to import, which the other commands need not wait for.
    from rlviz.experiments.compare import Reader, compare_records, tables, verdicts
    from rlviz.experiments.compare.finding import run_paths

    records = Reader().read(run_paths(runs))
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


def export(
    run: RunPath,
    format: Annotated[
        Literal["csv", "tensorboard", "monitor", "onnx", "gif", "html", "pdf", "svg", "png"],
        typer.Option(
            help="monitor is Stable-Baselines3's table of episodes, onnx the greedy policy, gif an episode, html a "
            "report, and pdf, svg and png a figure."
        ),
    ],
    out: Annotated[
        Path, typer.Option(metavar="PATH", parser=expanded, help="A new file, or for tensorboard a folder.")
    ],
    at: At = None,
    figure: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="For pdf, svg and png: a signal, or a chart such as memory/map. By default, return."
        ),
    ] = None,
) -> None:
    """Write a run's curves, its policy, a figure, an episode or a report to a file."""
    folder, image = find_run(run), format in ("pdf", "svg", "png")
    if figure and not image:
        raise RlvizError(f"--figure picks the chart for pdf, svg and png, not for {format}.")
    if format == "onnx":
        console.print(f"Wrote the policy at step {export_onnx(folder, out, at):,} to {out}.")
        return
    if format in ("gif", "html"):
        export_shown(folder, format, out, at)
        console.print(f"Wrote the {'episode' if format == 'gif' else 'report'} to {out}.")
        return
    if at is not None:
        raise RlvizError(f"--at picks the policy for onnx, gif and html. The format {format} holds the whole run.")
    if image:
        export_figure(folder, figure or "return", format, out)
        console.print(f"Wrote the figure to {out}.")
        return
    written = export_curves(folder, format, out)
    console.print(f"Wrote the {'episodes' if format == 'monitor' else 'episodes and signals'} to {written}.")
    if format == "monitor" and not out.name.endswith("monitor.csv"):
        console.print("Stable-Baselines3 finds only files whose names end in monitor.csv.")


def import_logs(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A file, or the folder that holds one run's files.")],
    runs: Runs = Path("runs"),
    name: Name = None,
    env: Annotated[
        str, typer.Option("--env", metavar="ENV", help="The environment that it trained on, for Compare.")
    ] = "",
) -> None:
    """Make a view-only run from the logs of Stable-Baselines3 or CleanRL, or from any TensorBoard event files."""
    folder = import_path(path, runs, name, env)
    state, episodes = folder.state(), folder.log.marks()["episodes"] + 1
    for note in state.notes:
        console.print(note)
    console.print(f"{state.step:,} steps and {episodes:,} episodes: {folder.path}")
