"""The records of the runs that are compared, kept up to date at the cost of what is new in them."""

from collections.abc import Sequence
from pathlib import Path

from rlviz.compare.groups import distinct
from rlviz.compare.record import Record
from rlviz.compare.setups import Source, env_names
from rlviz.errors import RlvizError
from rlviz.store.runs import current_state
from rlviz.sweep import Sweep, list_sweeps

MOST_RUNS = 1_000


class Reader:
    """It keeps only the runs that it was last asked for."""

    def __init__(self) -> None:
        self._records: dict[Path, Record] = {}

    def read(self, paths: Sequence[Path]) -> list[Record]:
        """A record for each run, once. A sweep's trial gets one even without a folder, so that none goes missing."""
        paths = list(dict.fromkeys(paths))
        if len(paths) > MOST_RUNS:
            raise RlvizError(f"That is {len(paths):,} runs, and a comparison takes at most {MOST_RUNS:,}.")
        sweeps = _sweeps_beside(paths)
        sweep_of = {sweep.root / name: sweep for sweep in sweeps for name in sweep.runs}
        failures = {sweep.root / name: why for sweep in sweeps for name, why in sweep.news().failures.items()}
        self._records = {path: self._record(path, sweep_of.get(path)) for path in paths}
        for (path, record), name in zip(self._records.items(), distinct([path.name for path in paths]), strict=True):
            record.name, sweep = name, sweep_of.get(path)
            record.sweep, record.trial_steps = (sweep.name, sweep.trials[path.name].steps) if sweep else ("", 0)
            if record.state is None:
                record.status, record.error = ("failed", failures[path]) if path in failures else ("queued", "")
        records = list(self._records.values())
        _name_environments(records)
        return records

    def _record(self, path: Path, sweep: Sweep | None) -> Record:
        known = self._records.get(path)
        if sweep and not path.exists():
            return known if known and not known.state else Record(path.name, sweep.plan.config(sweep.trials[path.name]))
        state = current_state(path)
        record = known or Record(path.name, state.config)
        record.read(path, state)
        return record


def with_missing_trials(paths: Sequence[Path]) -> list[Path]:
    """The runs, and the trials beside them that have no folder for a user to name.

    Those are all of a sweep's if its other trials are all here, and otherwise the failed seeds of the values that are.
    """
    found, given = list(paths), set(paths)
    for sweep in _sweeps_beside(paths):
        missing = [name for name in sweep.runs if not (sweep.root / name).exists()]
        values = [trial.values for name, trial in sweep.trials.items() if sweep.root / name in given]
        if not values or len(values) + len(missing) < len(sweep.runs):
            failures = sweep.news().failures
            missing = [name for name in missing if name in failures and sweep.trials[name].values in values]
        found += [sweep.root / name for name in missing]
    return found


def _sweeps_beside(paths: Sequence[Path]) -> list[Sweep]:
    return [sweep for root in {path.parent for path in paths} for sweep in list_sweeps(root)]


def _name_environments(records: Sequence[Record]) -> None:
    """A trial that has not started will have the source of those that have."""
    of_sweep = {one.sweep: one.state.env_digests for one in records if one.sweep and one.state}
    sources = [
        Source(one.config.env, tuple(one.state.env_digests if one.state else of_sweep.get(one.sweep, ())))
        for one in records
    ]
    names = env_names(sources)
    for record, source in zip(records, sources, strict=True):
        record.source = source._replace(env=names[source])
