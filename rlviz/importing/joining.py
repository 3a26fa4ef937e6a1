"""One run from the files that its processes wrote, however often it was stopped and taken up again.

A monitor file holds no steps. Where training went on from a checkpoint, only the log beside it tells from which.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, zip_longest
from typing import NamedTuple

import numpy as np

from rlviz.errors import RlvizError
from rlviz.importing.record import Episodes, Record, Series, falls
from rlviz.store.imported import EPISODE_COUNT_TAG, ITERATION_TAG, ON_POLICY_TAG, SB3_TAGS, SB3_WINDOW, UPDATES_TAG

FRAME_SKIP = 4
_RANKED = re.compile(r"\d+\.monitor\.csv", re.IGNORECASE)


class Part(NamedTuple):
    """The episodes that one process wrote, with steps and seconds that count from its own start."""

    episodes: Episodes
    ends: np.ndarray
    """The steps that all the environments had taken together whenever an episode ended."""
    started: float | None = None


NO_PART = Part(Episodes.chained(), np.empty(0))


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


def parts_of(monitors: Sequence[Record]) -> list[Part]:
    """A monitor that appends to a file starts its clock again. Parallel ones are joined as their episodes ended."""
    for one in monitors:
        if len(monitors) > 1 and not _RANKED.fullmatch(one.source):
            raise RlvizError(
                f"{one.source} is one of several monitor files. Only those of one run's parallel environments "
                "(0.monitor.csv, 1.monitor.csv, ...) are joined. Import the others one at a time."
            )
    # Parallel monitors start within moments of each other, so one with no time of its own takes the first's.
    first = min((one.started for one in monitors if one.started is not None), default=None)
    files = []
    for one in monitors:
        episodes = one.episodes.later(0, 0 if first is None or one.started is None else one.started - first)
        edges = [0, *np.flatnonzero(falls(episodes.seconds)), None]
        files.append([episodes.where(slice(*edge)) for edge in pairwise(edges)])
    parts: list[Part] = []
    for pieces in zip_longest(*files, fillvalue=Episodes.chained()):
        episodes = Episodes.chained(pieces)
        episodes = episodes.where(np.argsort(episodes.seconds, kind="stable"))
        ends = np.sort(np.hstack([len(pieces) * np.cumsum(one.lengths) for one in pieces]))
        parts.append(Part(episodes._replace(steps=np.cumsum(episodes.lengths)), ends, None if parts else first))
    return [part for part in parts if len(part.ends)]


def frames_per_step(env: str, parts: Sequence[Part], logs: Sequence[Record]) -> float:
    """`make_atari_env` puts its monitor inside the wrapper that skips frames, and the no-ops of a reset count too."""
    if not parts or not re.search(r"NoFrameskip|^ALE/", env):
        return 1
    if not logs:
        return FRAME_SKIP if "NoFrameskip" in env else 1
    steps = sum(log.last_step - start_of(log, NO_PART, 0) for log in logs)
    ratio = sum(part.episodes.steps[-1] for part in parts[-len(logs) :]) / max(steps, 1)
    return max(FRAME_SKIP, ratio) if ratio > FRAME_SKIP / 2 else 1


def start_of(log: Record, part: Part, previous: float) -> float:
    """The step from which a log's process trained, given the episodes it wrote and where the log before it ends."""
    reports = log.signals.get("steps_per_second") or log.signals.get("return")
    steps = np.unique(reports.steps) if reports else np.empty(0)
    counted = log.signals[EPISODE_COUNT_TAG].values if EPISODE_COUNT_TAG in log.signals else np.empty(0)
    if not len(steps):
        return previous if previous <= log.first_step else 0
    if len(counted) > 1 and counted[1] == 2 * counted[0]:
        return 0
    if len(steps) > 1 and {ITERATION_TAG, ON_POLICY_TAG} & set(log.signals):
        return max(0, 2 * steps[0] - steps[1])  # It reports after every so many rollouts.

    if log.reported is not None and part.started is not None:
        before = part.episodes.lengths[part.started + part.episodes.seconds <= log.reported].sum()
    else:
        before = steps[1] - steps[0] if len(steps) > 1 else part.episodes.lengths.sum()
    guess = max(0, steps[0] - before)
    # An off-policy algorithm reports at the very step at which an episode ends.
    starts = steps[0] - part.ends[part.ends <= steps[0]][:1_000]
    starts = starts[np.isin(steps[:5] - starts[:, None], part.ends).all(axis=1)]
    if len(steps) > 2 and len(starts):
        return starts[np.abs(starts - guess).argmin()]
    if _first_mean_is_of(log, part.episodes.returns):
        return 0
    return max(guess, previous) if previous < steps[0] else guess


def _first_mean_is_of(log: Record, returns: np.ndarray) -> bool:
    """A checkpoint carries the latest episodes, so only a fresh count's first mean is of these returns alone."""
    if "return" not in log.signals or not len(returns):
        return False
    sums = np.convolve(returns, np.ones(SB3_WINDOW))[: len(returns)]
    means = sums / np.minimum(np.arange(1, len(returns) + 1), SB3_WINDOW)
    return bool(np.isclose(means, log.signals["return"].values[0], rtol=1e-6, atol=1e-6, equal_nan=True).any())
