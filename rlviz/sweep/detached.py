"""A sweep in a process of its own, which outlives the dashboard that started it."""

from functools import cache, partial
from pathlib import Path

from rlviz.errors import RlvizError
from rlviz.processes import Channel, detach, run_detached
from rlviz.sweep.plan import Plan
from rlviz.sweep.record import Place, Sweep, open_sweep
from rlviz.sweep.runner import run_sweep, stop_on_signals


def start_detached(
    root: Path, plan: Plan, name: str | None = None, place: Place | None = None, *, new: bool = False
) -> Sweep:
    """Returns in a few seconds, once the trials have passed their check. Like the command, it trains what is missing.

    So `start_detached(sweep.root, sweep.plan, sweep.name, sweep.place)` finishes a sweep. A `new` one continues none.
    """
    return open_sweep(root, run_detached(_sweep, root, plan, name, (place or Place()).checked(), new))


def _sweep(parent: Channel, root: Path, plan: Plan, name: str | None, place: Place, new: bool) -> None:
    stop_on_signals()
    detach_once = cache(partial(detach, parent))

    def started(sweep: Sweep, *_: object) -> None:
        detach_once(sweep.name, sweep.output_path)

    started(run_sweep(root, plan, name, place, started, new=new).sweep)


def stop_sweep(sweep: Sweep) -> None:
    """Ask a sweep to stop, whichever process runs it. Its trials take a checkpoint first."""
    try:
        sweep.stop_path.touch()
    except OSError as error:
        raise RlvizError(f"Cannot stop the sweep {sweep.name!r}: {error.strerror}.") from error
