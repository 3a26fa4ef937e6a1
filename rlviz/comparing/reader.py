"""The records of the runs that are compared, kept up to date at the cost of what is new in them."""

from collections.abc import Sequence
from pathlib import Path

from rlviz.analysis.groups import distinct
from rlviz.comparing.record import Record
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
        sweeps = [sweep for root in {path.parent for path in paths} for sweep in list_sweeps(root)]
        sweep_of = {sweep.root / name: sweep for sweep in sweeps for name in sweep.runs}
        failures = {sweep.root / name: why for sweep in sweeps for name, why in sweep.news().failures.items()}
        self._records = {path: self._record(path, sweep_of.get(path)) for path in paths}
        for (path, record), name in zip(self._records.items(), distinct([path.name for path in paths]), strict=True):
            record.name, sweep = name, sweep_of.get(path)
            record.sweep, record.trial_steps = (sweep.name, sweep.trials[path.name].steps) if sweep else ("", 0)
            if record.state is None:
                record.status, record.error = ("failed", failures[path]) if path in failures else ("queued", "")
        return list(self._records.values())

    def _record(self, path: Path, sweep: Sweep | None) -> Record:
        known = self._records.get(path)
        if sweep and not path.exists():
            return known if known and not known.state else Record(path.name, sweep.plan.recipe(sweep.trials[path.name]))
        state = current_state(path)
        record = known or Record(path.name, state.recipe)
        record.read(path, state)
        return record
