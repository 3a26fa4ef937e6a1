"""The CSV files: Stable-Baselines3's monitor.csv and progress.csv, and the table that `rlviz export` writes."""

import re
from collections import defaultdict

import numpy as np

from rlviz.errors import RlvizError
from rlviz.importing.record import Episodes, Record, Series, signal_name
from rlviz.importing.sheet import Sheet, read_sheet
from rlviz.spec.imported import EXPORTED_COLUMNS, STEP_COLUMN

TIMESTEPS, ELAPSED = "time/total_timesteps", "time/time_elapsed"
MONITOR = ("r", "l", "t")
# A spreadsheet splits the monitor's JSON line into cells and doubles its quotes, so it is searched and not parsed.
_ENV_ID = re.compile(r'env_id"*\s*:\s*"+([^"\n]{1,200})"', re.IGNORECASE)
_STARTED = re.compile(r't_start"*\s*:\s*(\d+(?:[.,]\d+)?)', re.IGNORECASE)


def read_table(source: str, content: bytes) -> Record:
    readers = {MONITOR: _monitor, (TIMESTEPS,): _progress, EXPORTED_COLUMNS: _exported}
    sheet = read_sheet(source, content, list(readers))
    if sheet is None:
        raise RlvizError(
            f"{source} has no header that rlviz knows. A monitor.csv has the columns r, l and t, and a progress.csv "
            f"has {TIMESTEPS}, in UTF-8, with commas, semicolons or tabs between the columns. "
            "An event file has tfevents in its name."
        )
    return next(read for columns, read in readers.items() if set(columns) <= set(sheet.header))(sheet)


def _monitor(sheet: Sheet) -> Record:
    if sheet.rows and not _ends_whole(sheet):
        sheet.skip_last()
    returns, lengths, seconds = sheet.numbers("r"), sheet.counts("l"), sheet.numbers("t")
    sheet.require_order("t", seconds)
    steps = sheet.counts(STEP_COLUMN) if STEP_COLUMN in sheet.header else np.cumsum(lengths)
    sheet.require_order(STEP_COLUMN, steps)
    env, started = _ENV_ID.search(sheet.preamble), _STARTED.search(sheet.preamble)
    return Record(
        sheet.source,
        Episodes(steps, returns, lengths, seconds),
        env=env[1] if env and env[1] != "None" else "",
        started=float(started[1].replace(",", ".")) if started else None,
        notes=sheet.notes,
    )


def _ends_whole(sheet: Sheet) -> bool:
    """Whether the last episode is all there. Digits missing from the end of its time alone would not change it."""
    if not all(sheet.cells(column)[-1] for column in MONITOR):
        return False
    if not sheet.open_ended:
        return True
    if sheet.header[-1] != "t":
        return False
    seconds = sheet.numbers("t")
    return bool(seconds[-1] == seconds.max())


def _progress(sheet: Sheet) -> Record:
    if sheet.open_ended:
        sheet.skip_last()
    steps = sheet.counts(TIMESTEPS, gaps=True)
    sheet.require_order(TIMESTEPS, steps)
    if stepless := int(np.isnan(steps).sum()):
        sheet.notes.append(f"Skipped the rows of {sheet.source} that have no {TIMESTEPS}: {stepless:,}.")
    signals = {}
    for column in filter(None, sheet.header):
        name, filled = signal_name(column), np.array(sheet.cells(column), object) != ""
        if column == TIMESTEPS or not (kept := filled & ~np.isnan(steps)).any():
            continue
        if name != column or sheet.holds_numbers(column):
            signals[name] = Series(steps[kept], sheet.numbers(column, gaps=True)[kept])
        else:
            sheet.notes.append(f"Left out the column {column!r} of {sheet.source}, which holds no numbers.")
    seconds = np.nan_to_num(signals[ELAPSED].values[-1], posinf=0) if ELAPSED in signals else 0
    return Record(sheet.source, signals=signals, seconds=float(seconds), notes=sheet.notes)


def _exported(sheet: Sheet) -> Record:
    if sheet.open_ended:
        sheet.skip_last()
    runs = sheet.cells("run")
    for row, run in enumerate(runs):
        if run != runs[0]:
            raise sheet.fault(row, f"run changes from {runs[0][:40]!r} to {run[:40]!r}. Split the file there.")
    names = np.array([name.removeprefix("'").lower() for name in sheet.cells("name")], object)
    steps, values = sheet.counts("step"), sheet.numbers("value", gaps=True)
    sheet.require(names != "", "name is empty.")
    sheet.require_order("step", steps)
    lengths, seconds = sheet.counts("length", gaps=True), sheet.numbers("seconds", gaps=True)
    ended = ~np.isnan(lengths)
    sheet.require(~ended | np.isfinite(values + seconds), "an episode needs its value and its seconds.")
    episodes = Episodes(steps[ended], values[ended], lengths[ended], seconds[ended]) if ended.any() else None
    rows = defaultdict(list)
    for row in np.flatnonzero(~ended).tolist():
        rows[names[row]].append(row)
    signals = {name: Series(steps[own], values[own]) for name, own in rows.items()}
    return Record(sheet.source, episodes, signals, notes=sheet.notes)
