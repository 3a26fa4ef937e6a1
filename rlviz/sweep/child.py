"""The program that `start_detached` starts."""

from functools import cache
from pathlib import Path
from typing import Any

from rlviz.sweep.plan import Plan
from rlviz.sweep.record import Place
from rlviz.sweep.runner import run_sweep, stop_on_signals
from rlviz.training.child import reply, serve


def sweep(root: str, plan: dict[str, Any], name: str | None, place: dict[str, Any]) -> None:
    stop_on_signals()
    reply_once = cache(reply)
    outcome = run_sweep(
        Path(root), Plan.from_json(plan), name, Place(**place), lambda one, _: reply_once(one.name, one.output_path)
    )
    reply_once(outcome.sweep.name, outcome.sweep.output_path)


if __name__ == "__main__":
    serve({"sweep": sweep})
