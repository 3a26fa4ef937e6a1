"""One run from the files that its processes wrote, however often it was stopped and taken up again."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from rlviz.errors import RlvizError
from rlviz.importing.monitors import NO_PART, Part, frames_per_step, parts_of, start_of
from rlviz.importing.record import Episodes, Record, Series
from rlviz.store.imported import SB3_TAGS, UPDATES_TAG


def joined(monitors: Sequence[Record], table: Record | None, events: Sequence[Record]) -> Record:
    files = [*monitors, *([table] if table else []), *events]
    for one, other in pairwise(events):
        if one.seed and other.seed and (one.env, one.seed) != (other.env, other.seed):
            raise RlvizError(f"{one.source} and {other.source} are of two runs. Import one at a time.")
    run = Record(", ".join(one.source for one in files), env=next((one.env for one in files if one.env), ""))
    run.notes = [note for one in files for note in one.notes]
    parts = parts_of(monitors)
    paired = _paired(_logs(table, events), parts)
    frames = frames_per_step(run.env, parts, [log for log, part in paired if log and part])
    if frames != 1:
        run.notes.append(f"The monitor counted Atari's frames, so its steps were divided by {frames:.3g}.")
    if len(parts) > 1:
        run.notes.append(f"The monitor was started {len(parts):,} times, and its parts were read in order.")

    episodes, offset = Episodes.chained(), 0.0
    for log, part in paired:
        reached = max([run.last_step, *episodes.steps[-1:]])
        start, seconds = (episodes.steps[-1], episodes.seconds[-1]) if len(episodes.steps) else (reached, run.seconds)
        if log:
            start = start_of(log, part or NO_PART, max(0, reached - offset))
            if reached and not start and ((part and len(parts) > 1) or _was_trained_before(log)):
                offset = reached
                run.notes.append(f"The steps in {log.source} start again, so they count on from {reached:,.0f}.")
            start += offset
            _extend(run, log, offset)
        if part:
            own = part.episodes._replace(steps=np.round(part.episodes.steps / frames))
            if start and not len(episodes.steps):
                if log and len(paired) == 1 and _is_older(own, log, start):
                    start = 0
                else:
                    run.notes.append(f"The monitor begins at step {start:,.0f}: it holds no episode from before that.")
            episodes = _continued(episodes, own.later(start, seconds), run)
    run.episodes = episodes if parts else run.episodes
    run.seconds = max([run.seconds, *run.episodes.seconds[-1:]])
    return _tidied(run)


def _logs(table: Record | None, events: Sequence[Record]) -> list[Record]:
    """In the order in which they were written. A progress.csv repeats one event file, with more digits and columns."""
    logs = sorted((one for one in events if not one.empty), key=lambda one: (one.started, one.source))
    if table is None or table.empty:
        return logs
    for index, log in reversed(list(enumerate(logs))):
        if log.first_step == table.first_step:
            signals, names = dict(log.signals), {name.lower(): name for name in log.signals}
            for column, series in table.signals.items():
                name = names.get(column, column)
                signals[name] = max(series, signals.get(name, series), key=lambda one: len(one.steps))
            return [*logs[:index], replace(log, signals=signals), *logs[index + 1 :]]
    return [table, *logs] if logs and table.first_step < logs[0].first_step else [*logs, table]


def _paired(logs: Sequence[Record], parts: Sequence[Part]) -> list[tuple[Record | None, Part | None]]:
    """The logs and the monitor's parts in order, each with the other that began with it, if there is one."""
    if not logs or not parts:
        return [*((log, None) for log in logs), *((None, part) for part in parts)]
    began = parts[0].started or 0
    earlier = [log for log in logs if log.started is not None and log.started + log.seconds < began]
    logs = logs[len(earlier) :]
    own: list[Record | None] = [*logs]
    theirs: list[Part | None] = [*parts]
    if len(logs) > len(parts):  # Each call of `learn` may open an event file, while the monitor goes on.
        own, theirs = own + [None] * (len(parts) - 1), [parts[0], *[None] * (len(logs) - 1), *parts[1:]]
    elif logs and (logs[0].started is None or logs[0].started > began + parts[0].episodes.seconds[-1] > began > 0):
        own = [*[None] * (len(parts) - len(logs)), *logs]  # The earlier parts' logs were overwritten.
    else:
        own += [None] * (len(parts) - len(logs))
    return [*((log, None) for log in earlier), *zip(own, theirs, strict=True)]


def _is_older(episodes: Episodes, log: Record, start: float) -> bool:
    """Whether there are far too many steps in them to have begun with the log, as when only that was overwritten."""
    return start + episodes.steps[-1] - log.last_step > max(start / 2, 2 * (log.first_step - start))


def _was_trained_before(log: Record) -> bool:
    """Whether it begins with more updates than its own steps can have made: a loaded model, and not a new one."""
    if UPDATES_TAG not in log.signals:
        return False
    steps, updates = log.signals[UPDATES_TAG]
    rates = np.diff(updates) / np.maximum(np.diff(steps), 1)
    return bool(len(rates) and updates[0] > rates.max() * steps[0])


def _extend(run: Record, log: Record, offset: float) -> None:
    """The later log wins from its first step on, unless it records other things altogether."""
    first, replaced = log.first_step + offset, 0
    if set(run.signals) & set(log.signals):
        for name, (steps, values) in list(run.signals.items()):
            kept = steps < min([first, *(log.signals[name].steps[:1] + offset if name in log.signals else ())])
            run.signals[name], replaced = Series(steps[kept], values[kept]), replaced + (~kept).sum()
    if replaced:
        run.notes.append(f"{log.source} takes over at step {first:,.0f}, in place of {replaced:,} earlier points.")
    for name, (steps, values) in log.signals.items():
        run.signals[name] = Series(*np.hstack([run.signals.get(name, np.empty((2, 0))), [steps + offset, values]]))
    run.signals = {name: series for name, series in run.signals.items() if len(series.steps)}
    run.episodes = _continued(run.episodes, log.episodes.later(offset, run.seconds), run)
    run.seconds += log.seconds


def _continued(earlier: Episodes, later: Episodes, run: Record) -> Episodes:
    kept = earlier.steps < later.steps.min(initial=np.inf)
    if undone := (~kept).sum():
        run.notes.append(f"Left out the episodes from step {later.steps[0]:,.0f} on that a restart undid: {undone:,}.")
    return Episodes.chained([earlier.where(kept), later])


def _tidied(run: Record) -> Record:
    """With episodes, the running mean is not the return. It stays, under its tag, if it reaches further back."""
    first = run.episodes.steps[:1]
    finite = np.isfinite(run.episodes.returns)
    if not finite.all():
        run.episodes = run.episodes.where(finite)
        run.notes.append(f"Left out the episodes whose return is NaN or infinite: {(~finite).sum():,}.")
    if finite.any() and (mean := run.signals.pop("return", None)) and mean.steps[0] < first[0]:
        run.signals[SB3_TAGS["return"]] = mean
        run.notes.append(f"The mean return before the first episode is in {SB3_TAGS['return']}.")
    return run
