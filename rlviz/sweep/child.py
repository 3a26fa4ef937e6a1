"""The program that `start_detached` starts."""

from functools import cache
from pathlib import Path
from typing import Any

from rlviz.sweep.plan import Plan
from rlviz.sweep.record import Place, Sweep
from rlviz.sweep.runner import run_sweep, stop_on_signals
from rlviz.training.child import reply, serve


def sweep(root: str, plan: dict[str, Any], name: str | None, place: dict[str, Any], new: bool) -> None:
    stop_on_signals()
    reply_once = cache(reply)

    def started(sweep: Sweep, *_: object) -> None:
        reply_once(sweep.name, sweep.output_path)

    started(run_sweep(Path(root), Plan.from_json(plan), name, Place(**place), started, new=new).sweep)


if __name__ == "__main__":
    serve({"sweep": sweep})
