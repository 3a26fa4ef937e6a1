"""Finds the run folders that a user's arguments to `rlviz.compare` or `rlviz compare` stand for."""

import glob
from collections.abc import Iterable, Sequence
from pathlib import Path

from rlviz.core.errors import RlvizError
from rlviz.core.paths import expanded
from rlviz.experiments.compare.record import sweeps_beside
from rlviz.experiments.sweep import list_sweeps
from rlviz.runs.store.folder import DATABASE, RunFolder
from rlviz.runs.store.runs import find_run


def run_paths(given: Iterable[str | Path]) -> list[Path]:
    """The folders of the runs to compare.

    Each path is a run, a folder of runs, a sweep as DIR/NAME, or a pattern such as "runs/nec-*".
    """
    if not (paths := [RunFolder(path).path for one in given for path in _runs_at(expanded(one))]):
        raise RlvizError("There are no runs to compare.")
    return _with_missing_trials(paths)


def _runs_at(path: Path) -> list[Path]:
    if (path / DATABASE).exists():
        return [find_run(path).path]
    for sweep in list_sweeps(path.parent):
        if sweep.name == path.name:
            return [sweep.root / name for name in sweep.compared]
    within = path.glob("[!.]*") if path.is_dir() else map(Path, glob.glob(str(path)))  # noqa: PTH207 (it may be absolute)
    return sorted(one for one in within if (one / DATABASE).exists()) or [find_run(path).path]


def _with_missing_trials(paths: Sequence[Path]) -> list[Path]:
    """Return the paths, plus those of related sweep trials that have no folder, which a user could not have named.

    If all of a sweep's existing runs are given, all of its missing trials are added. Otherwise only the failed trials
    are added whose swept values match a given run's.
    """
    found, given = list(paths), set(paths)
    for sweep in sweeps_beside(paths):
        missing = [name for name in sweep.compared if not (sweep.root / name).exists()]
        values = [trial.values for name, trial in sweep.trials.items() if sweep.root / name in given]
        if not values or len(values) + len(missing) < len(sweep.compared):
            failures = sweep.news().failures
            missing = [name for name in missing if name in failures and sweep.trials[name].values in values]
        found += [sweep.root / name for name in missing]
    return found
