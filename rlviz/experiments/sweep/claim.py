"""Finds or creates the sweep that a request belongs to, and locks it so that only one process runs it."""

import re
import shutil
import time
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

from filelock import FileLock

from rlviz.core import system
from rlviz.core.errors import RlvizError
from rlviz.envs.source import source_digest
from rlviz.experiments.sweep.plan import Plan
from rlviz.experiments.sweep.record import HOME, News, Place, Sweep, is_run_of, list_sweeps, open_sweep
from rlviz.runs.store.folder import holding
from rlviz.runs.store.runs import check_name, list_runs

LONGEST_NAME = 64
"""The longest name of a sweep, in bytes. It leaves room in a run's name for the swept values and the seed."""


class RefusedError(RlvizError):
    """A request was found invalid before any trial started. `claimed` then restores the sweep's earlier files."""


@contextmanager
def claimed(root: Path, plan: Plan, name: str | None, place: Place, *, new: bool = False) -> Iterator[Sweep]:
    """Add the plan's trials to a sweep, lock that sweep for the block, and yield it.

    It is the sweep called `name`, or without a name an automatically named one with a matching plan. If there is none,
    or with `new`, a new sweep is created.
    """
    root = root.resolve()
    with ExitStack() as stack:
        with _choosing(root):
            before = None
            if name is not None:
                before = _named(root, plan, name, new=new)
            elif not new:
                before = _unnamed(root, plan)
            if before:
                sweep = replace(before, plan=before.plan.joined(plan), place=place, started=time.time())
            else:
                sweep = Sweep(root, name or _unused_name(root, plan), plan, place, time.time())
            if name and _had_another_source(sweep):
                raise RlvizError(f"{_changed(sweep)} Put it back as it was, or start a sweep under another name.")
            _check_run_names(sweep, plan, new=new)
            stack.enter_context(_locked(sweep))
            sweep.stop_path.unlink(missing_ok=True)
            sweep.tell(News(failures=sweep.news().failures))  # A sweep that was killed left trials as running.
            sweep.save()
        try:
            yield sweep
        except RefusedError:
            if before:
                before.save()
                raise
            with _choosing(root):
                stack.close()  # Windows deletes no lock that is held.
                system.once_free(partial(shutil.rmtree, sweep.path))
            raise


def forget_sweep(sweep: Sweep) -> None:
    """Delete a sweep's plan and progress. Its runs stay."""
    with _choosing(sweep.root):
        with _locked(sweep):
            (sweep.path / "sweep.json").unlink(missing_ok=True)
        system.once_free(partial(shutil.rmtree, sweep.path))


@contextmanager
def _choosing(root: Path) -> Iterator[None]:
    """Lock the folder of sweeps for the block, so that two requests never take the same name."""
    try:
        (root / HOME).mkdir(parents=True, exist_ok=True)
        with FileLock(root / HOME / ".lock"):
            yield
    except OSError as error:
        raise RlvizError(f"Cannot keep a sweep in {root}: {error.strerror or error}.") from error


def _locked(sweep: Sweep) -> AbstractContextManager[None]:
    sweep.path.mkdir(exist_ok=True)
    return holding(sweep.lock(), f"The sweep {sweep.name!r} is already running. Wait for it, or stop it first.")


def _named(root: Path, plan: Plan, name: str, *, new: bool) -> Sweep | None:
    if name not in {path.parent.name for path in (root / HOME).glob("*/sweep.json")}:
        check_name(root / HOME, name)
        if len(name.encode()) > LONGEST_NAME:
            raise RlvizError(f"A sweep's name may take at most {LONGEST_NAME} bytes.")
        return None
    if new:
        raise RlvizError(f"The name {name!r} is taken by another sweep. Choose another, or leave it blank.")
    sweep = open_sweep(root, name)
    if difference := sweep.plan.difference(plan):
        raise RlvizError(f"The name {name!r} is taken by a sweep that differs in its {difference}. Choose another.")
    return sweep


def _unnamed(root: Path, plan: Plan) -> Sweep | None:
    automatic = re.compile(rf"{re.escape(_stem(plan))}\d+")
    alike = [one for one in list_sweeps(root) if automatic.fullmatch(one.name) and not one.plan.difference(plan)]
    found = next((sweep for sweep in alike if not _had_another_source(sweep)), None)
    if alike and not found:
        warnings.warn(f"{_changed(alike[0])} This is a new sweep.", stacklevel=1)
    return found


def _had_another_source(sweep: Sweep) -> bool:
    """Whether any of its runs trained on other code than the environment has now."""
    if not (digest := source_digest(sweep.plan.base.env)):
        return False
    states = list_runs(sweep.root).runs
    return any(one != digest for name in sweep.trials if name in states for one in states[name].env_digests)


def _changed(sweep: Sweep) -> str:
    return f"The source of {sweep.plan.base.env} has changed since the sweep {sweep.name!r} trained on it."


def _stem(plan: Plan) -> str:
    return f"{plan.base.stem}-{'tune' if plan.search else 'sweep'}"


def _unused_name(root: Path, plan: Plan) -> str:
    taken = [f"{path.name}-" for path in (*root.iterdir(), *(root / HOME).iterdir())]
    names = (f"{_stem(plan)}{number}" for number in count(1))
    return next(name for name in names if not any(one.startswith(f"{name}-") for one in taken))


def _check_run_names(sweep: Sweep, plan: Plan, *, new: bool) -> None:
    states = list_runs(sweep.root).runs
    for trial in plan.trials:
        name = sweep.run_name(trial)
        if name in states and (new or not is_run_of(sweep.plan, trial, states[name])):
            raise RlvizError(
                f"{sweep.root / name} has the name of one of this sweep's trials, but is another run. "
                "Rename that run, or give the sweep another name."
            )
