"""The levels of random play and of the user's reference policies, for drawing beside a comparison's curves."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from rlviz.core.config.signals import TEST_REFERENCE, TEST_RETURN
from rlviz.experiments.compare.groups import TEST
from rlviz.experiments.compare.record import Record
from rlviz.experiments.compare.statistics import interquartile_mean
from rlviz.runs.store.score import RANDOM, Score


def reference_levels(records: Sequence[Record], signal: str) -> dict[str, float]:
    """Each reference policy's mean of the signal. Empty if the runs' tasks differ or references do not measure it."""
    tasks = [(one.source.env, one.config.env_kwargs, one.config.settings.get("max_episode_steps")) for one in records]
    if any(task != tasks[0] for task in tasks):
        return {}
    if signal == TEST_RETURN:
        return _test_levels(records)
    found = defaultdict(list)
    for state in (one.state for one in records if one.state):
        for name, last in state.reference_scores.items():
            score = state.references[name].score or last  # On the same episodes as the curves, where it played those.
            if signal in _signals(score):
                found[name].append(score)
    return {name: _level(name, scores, signal) for name, scores in found.items()}


def _test_levels(records: Sequence[Record]) -> dict[str, float]:
    """The references' means on the episodes of the periodic tests, or of the final one in a run that had no others."""
    if len({one.setup.value(TEST) for one in records} - {""}) != 1:
        return {}
    found = defaultdict(list)
    for record in records:
        for name, last in record.state.test.references.items() if record.state and record.state.test else ():
            periodic = record.log.logged(TEST_REFERENCE + name).values
            found[name].append(periodic[-1] if len(periodic) else last.mean)
    return {name: float(interquartile_mean(np.array(found[name]))) for name in sorted(found, key=RANDOM.__ne__)}


def _level(name: str, scores: list[Score], signal: str) -> float:
    if name != RANDOM:
        return float(interquartile_mean(np.array([_signals(score)[signal] for score in scores])))  # As the curves are.
    # Random play has the same seeds in every run, so a score that is the start of a longer one is a copy of it.
    kept: list[Score] = []
    for score in sorted(scores, key=lambda score: -len(score.returns)):
        if not any(longer.returns[: len(score.returns)] == score.returns for longer in kept):
            kept.append(score)
    return float(np.average([_signals(one)[signal] for one in kept], weights=[len(one.returns) for one in kept]))


def _signals(score: Score) -> dict[str, float]:
    return {"return": score.mean, "eval_return": score.mean} | score.info | score.info_signals()
