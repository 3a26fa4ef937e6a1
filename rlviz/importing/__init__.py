"""Other programs' logs as view-only runs."""

import re
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np

from rlviz.errors import RlvizError, require_extra
from rlviz.importing.record import Episodes, Record
from rlviz.importing.tables import read_table
from rlviz.spec.imported import IMPORTED
from rlviz.spec.recipe import Recipe
from rlviz.store.folder import RunFolder
from rlviz.store.runs import check_name, publish, staged

LARGEST_MEGABYTES = 25
"""For all the files of one run. `.streamlit/config.toml` repeats it."""
_LOG_FILE = re.compile(r".*monitor\.csv|progress\.csv|.*tfevents.*", re.IGNORECASE)
_RANKED_MONITOR = re.compile(r"\d+\.monitor\.csv", re.IGNORECASE)


def import_path(path: Path, root: Path, name: str | None = None) -> RunFolder:
    """A new run from a file, or from the logs that lie in a folder."""
    try:
        paths = _logs_in(path) if path.is_dir() else [path]
        check_size(one.stat().st_size for one in paths)
        if not paths[0].is_file():
            raise RlvizError(f"{path} is neither a file nor a folder.")
        files = {one.name: one.read_bytes() for one in paths}
    except OSError as error:
        raise RlvizError(f"Cannot read {error.filename or path}: {error.strerror}.") from None
    place = path.resolve()
    stem = place.parent.name if place.is_file() and _LOG_FILE.fullmatch(place.name) else place.stem
    return import_files(files, root, name, f"{IMPORTED}-{stem}")


def import_files(files: Mapping[str, bytes], root: Path, name: str | None = None, stem: str = IMPORTED) -> RunFolder:
    """A new run from the files of one run, by name. Nothing is written unless all of them can be read."""
    if name is not None:
        check_name(root, name)
    check_size(map(len, files.values()))
    record = _read(files)
    if not record.signals and not (record.episodes and len(record.episodes.steps)):
        raise RlvizError(" ".join([f"There is no episode or scalar in {record.source}.", *record.notes]))
    with staged(root) as folder:
        _store(record, folder)
        return publish(folder, name, stem)


def check_size(sizes: Iterable[int]) -> None:
    if (total := sum(sizes)) > LARGEST_MEGABYTES * 1e6:
        raise RlvizError(f"That is {total / 1e6:,.1f} MB, and the limit for an import is {LARGEST_MEGABYTES} MB.")


def _logs_in(folder: Path) -> list[Path]:
    def logs(pattern: str) -> list[Path]:
        found = (one for one in folder.glob(pattern) if _LOG_FILE.fullmatch(one.name) and one.is_file())
        return sorted(one for one in found if not one.name.startswith("."))

    if found := logs("*"):
        return found
    hint = "".join(f" Import a folder that does, such as {one.parent}." for one in logs("*/*")[:1])
    raise RlvizError(f"{folder} holds no monitor.csv, progress.csv or TensorBoard event file.{hint}")


def _read(files: Mapping[str, bytes]) -> Record:
    """Episodes come from the monitor files, and signals from progress.csv or else from the event files."""
    events = {source: content for source, content in files.items() if "tfevents" in source.lower()}
    tables = [read_table(source, content) for source, content in sorted(files.items()) if source not in events]
    monitors = [one for one in tables if one.episodes and not one.signals]
    logs = [one for one in tables if one.signals or not one.episodes]
    notes = []
    if len(logs) > 1:
        raise RlvizError(f"{logs[0].source} and {logs[1].source} are of two runs. Import one at a time.")
    if events and any(one.signals for one in logs):
        notes.append(f"The event files were not read, since {logs[0].source} holds the same scalars.")
    elif events:
        require_extra("tensorboard", "Reading TensorBoard's event files")
        from rlviz.importing.events import read_events

        logs = [read_events(events)]
    parts = [*monitors, *logs]
    episodes = _joined(monitors) if monitors else logs[0].episodes
    signals = dict(logs[0].signals) if logs else {}
    if episodes and len(episodes.steps):
        signals.pop("return", None)  # A running mean, of episodes that are all here.
    return Record(
        ", ".join(one.source for one in parts),
        episodes,
        signals,
        env=monitors[0].env if monitors else "",
        seconds=max([0, *(one.seconds for one in parts), *(episodes.seconds[-1:] if episodes else [])]),
        notes=[*notes, *(note for one in parts for note in one.notes)],
    )


def _joined(monitors: Sequence[Record]) -> Episodes | None:
    """The episodes of environments that stepped together, in the order in which they ended."""
    if len(monitors) == 1:
        return monitors[0].episodes
    parts = []
    for one in monitors:
        if not _RANKED_MONITOR.fullmatch(one.source):
            raise RlvizError(
                f"{one.source} is one of several monitor files. Only those of one run's parallel environments "
                "(0.monitor.csv, 1.monitor.csv, ...) are joined. Import the others one at a time."
            )
        if one.started is None:
            raise RlvizError(f"{one.source} has lost its first line, whose t_start places it among the others.")
        parts.append(np.array(one.episodes) + np.array([[0], [0], [0], [one.started]]))
    _, returns, lengths, ends = np.hstack(parts)
    order, first = np.argsort(ends, kind="stable"), min(one.started or 0 for one in monitors)
    return Episodes(np.cumsum(lengths[order]), returns[order], lengths[order], ends[order] - first)


def _store(record: Record, folder: RunFolder) -> None:
    ended = zip(*(column.tolist() for column in record.episodes or ()), strict=True)
    episodes = [(index, int(step), total, int(length), at) for index, (step, total, length, at) in enumerate(ended)]
    metrics = [
        (int(step), name, value)
        for name, series in record.signals.items()
        for step, value in zip(series.steps.tolist(), series.values.tolist(), strict=True)
    ]
    metrics.sort(key=lambda row: row[0])
    last = max([*(row[1] for row in episodes[-1:]), *(row[0] for row in metrics[-1:])])
    notes = [f"Imported from {record.source}.", *record.notes]
    if "return" in record.signals:
        notes.append("It has no single episodes: its return is the running mean that was logged, and lags behind them.")
    facts = {
        "recipe": asdict(Recipe(IMPORTED, record.env, {}, 0, "", {})),
        "spaces": {},
        "modules": [],
        "created": time.time(),
        "settings": {},
        "device": "",
        "target": last,
        "status": IMPORTED,
        "step": last,
        "seconds": float(record.seconds),
        "notes": notes,
        "epoch": uuid.uuid4().hex,
    }
    folder.log.create(facts)
    folder.log.update({}, episodes, metrics)
