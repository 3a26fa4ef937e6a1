"""The `rlviz` command."""

import re
import sys
import traceback
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from rlviz import __version__
from rlviz.cli import doctor, reading, sweep, training, tune
from rlviz.cli.options import Runs, error_console
from rlviz.core.errors import RlvizError
from rlviz.core.garbage import spare_imports

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

Port = Annotated[int | None, typer.Option(min=1, max=65_535, help="The port. By default 8501, or the next free one.")]
Host = Annotated[
    str, typer.Option(help="The address to listen on. Except on loopback, visitors need the link that rlviz prints.")
]
Public = Annotated[bool, typer.Option("--public", help="Make it read-only, and let anyone who reaches it look.")]
NoBrowser = Annotated[bool, typer.Option("--no-browser", help="Do not open a browser.")]
Version = Annotated[bool, typer.Option("--version", help="Print the version of rlviz, and exit.")]


@app.callback(invoke_without_command=True)
@app.command(help="Open the dashboard.")
def ui(
    context: typer.Context,
    runs: Runs = Path("runs"),
    port: Port = None,
    host: Host = "127.0.0.1",
    no_browser: NoBrowser = False,
    public: Public = False,
    version: Version = False,
) -> None:
    """A live lab for reinforcement-learning agents that remember. With no command, opens the dashboard."""
    if version:
        print(f"rlviz {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        from rlviz.ui.server import serve

        serve(runs, port, host, open_browser=not no_browser, public=public)
    elif (runs, port, host, no_browser, public) != (Path("runs"), None, "127.0.0.1", False, False):
        raise RlvizError(f"Options go after the command: rlviz {context.invoked_subcommand} [OPTIONS].")


app.command()(doctor.check)
app.command()(training.train)
app.command()(training.resume)
app.command()(training.fork)
app.command()(training.reproduce)
app.command()(training.imitate)
app.command()(sweep.sweep)
app.command()(tune.tune)
app.command()(doctor.doctor)
app.command("eval")(reading.evaluate)
app.command("ls")(reading.list_them)
app.command()(reading.compare)
app.command()(reading.export)
app.command("import")(reading.import_logs)


def _show_warning(message: Warning | str, *where: Any, **more: Any) -> None:
    uncoloured = re.sub(r"\x1b\[[\d;]*m", "", str(message))  # Gymnasium colours its warnings.
    error_console.print(f"Warning: {uncoloured}")


def _show_traceback(*exception: Any) -> None:
    error_console.print("".join(traceback.format_exception(*exception)), end="")


def main() -> None:
    spare_imports()
    warnings.showwarning = _show_warning
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # Not every encoding has α or →.
    try:
        app(prog_name="rlviz")
    except RlvizError as error:
        error_console.print(f"Error: {error}")
        sys.exit(2)
    except Exception:
        sys.excepthook = _show_traceback  # Its message may quote a user's text.
        raise
