"""The episodes in Stable-Baselines3's monitor files, and the steps at which they belong.

A monitor file holds no steps. Where training went on from a checkpoint, only the log beside it tells from which.
"""

import re
from collections.abc import Sequence
from itertools import pairwise, zip_longest
from typing import NamedTuple

import numpy as np

from rlviz.errors import RlvizError
from rlviz.importing.record import Episodes, Record, falls
from rlviz.store.imported import EPISODE_COUNT_TAG, ITERATION_TAG, ON_POLICY_TAG, SB3_WINDOW

FRAME_SKIP = 4
_RANKED = re.compile(r"\d+\.monitor\.csv", re.IGNORECASE)


class Part(NamedTuple):
    """The episodes that one process wrote, with steps and seconds that count from its own start."""

    episodes: Episodes
    ends: np.ndarray
    """The steps that all the environments had taken together whenever an episode ended."""
    started: float | None = None


NO_PART = Part(Episodes.chained(), np.empty(0))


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
