"""A sweep in a process of its own, which outlives the dashboard that started it."""

from dataclasses import asdict
from pathlib import Path

from rlviz.errors import RlvizError
from rlviz.sweep.plan import Plan
from rlviz.sweep.record import Place, Sweep, open_sweep
from rlviz.training.launch import spawn


def start_detached(
    root: Path, plan: Plan, name: str | None = None, place: Place | None = None, *, new: bool = False
) -> Sweep:
    """Returns in a few seconds, once the trials have passed their check. Like the command, it trains what is missing.

    So `start_detached(sweep.root, sweep.plan, sweep.name, sweep.place)` finishes a sweep. A `new` one continues none.
    """
    request = {"root": str(root), "plan": asdict(plan), "name": name, "place": asdict((place or Place()).checked())}
    return open_sweep(root, spawn("sweep", "rlviz.sweep.child", new=new, **request))


def stop_sweep(sweep: Sweep) -> None:
    """Ask a sweep to stop, whichever process runs it. Its trials take a checkpoint first."""
    try:
        sweep.stop_path.touch()
    except OSError as error:
        raise RlvizError(f"Cannot stop the sweep {sweep.name!r}: {error.strerror}.") from error
