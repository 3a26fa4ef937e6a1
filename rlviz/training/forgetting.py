"""Putting an explanation to the test: a fork forgets what it blames, and a control forgets as much at random."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from rlviz.errors import RlvizError
from rlviz.store import forks
from rlviz.store.folder import RunFolder
from rlviz.store.mailbox import PATIENCE
from rlviz.store.runs import unused_name
from rlviz.store.treefile import write_tree
from rlviz.training import launch


class Probe(NamedTuple):
    """A decision. A run that has one records the action's lead over its rival as the signal `margin`."""

    observation: np.ndarray
    action: int
    rival: int


def fork_pair(parent: RunFolder, probe: Probe, ids: Sequence[int], at: int | None = None) -> list[RunFolder]:
    """The fork and its control, stopped: from the checkpoint at a step, or else from where the run stands."""
    if at is None:
        _checkpoint_now(parent)
    file = parent.checkpoints.files()[-1] if at is None else forks.checkpoint_at(parent, at).file
    held = launch.ask(parent, "ids", at=file.step if parent.state().live else at)
    if not len(chosen := np.intersect1d(ids, held)):
        raise RlvizError("The agent no longer holds any of these.")
    others = np.setdiff1d(held, chosen)
    if len(others) < len(chosen):
        raise RlvizError(
            f"A control needs {len(chosen):,} others to forget, and there are {len(others):,}. Take fewer."
        )
    pair = []
    for stem, doomed in {"forgets": chosen, "control": np.random.default_rng(file.step).permutation(others)}.items():
        name = unused_name(parent.path.parent, f"{parent.name[:30]}-{stem}")
        pair.append(forks.fork(parent, name, file.step, changes=file.changes, warn=lambda text: None))
        write_tree(pair[-1].probe_path, probe._asdict(), durable=True)
        pair[-1].log.send({"forget": doomed[: len(chosen)].tolist()})
    return pair


def train_on(pair: Sequence[RunFolder], steps: int) -> None:
    with ThreadPoolExecutor(len(pair)) as threads:
        list(threads.map(lambda one: launch.resume_run(one, one.state().step + steps), pair))


def _checkpoint_now(run: RunFolder) -> None:
    """The last one may be older than what is to be forgotten."""
    step, deadline = run.state().step, time.monotonic() + PATIENCE
    if run.state().live:
        run.log.send({"checkpoint": None})
    while run.state().live and run.checkpoints.files()[-1].step < step:
        if time.monotonic() > deadline:
            raise RlvizError(f"The run {run.name!r} took no checkpoint within {PATIENCE:.0f} seconds.")
        time.sleep(0.05)
