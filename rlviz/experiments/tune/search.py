"""What Optuna decides: which values to try next, and whether to stop a trial early.

Each question gets a new study, filled from the stored trials. So there is no second record to keep in step, and a
tuning that was stopped goes on as it would have.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.trial import TrialState, create_trial

from rlviz.experiments.tune.space import Choices, Dimension
from rlviz.experiments.tune.trials import SearchTrial

SPREAD_TRIALS = 8
"""The first trials are spread evenly over each setting's range, as a Latin hypercube. TPE chooses the rest."""
FEWEST_RIVALS = 4
"""A trial is stopped early only once this many others have a score in the same stage."""
STATES = {"complete": TrialState.COMPLETE, "unfinished": TrialState.RUNNING}
"""Any other trial counts as pruned. One that failed does too, so that TPE keeps away from its values."""


def next_values(space: Sequence[Dimension], trials: Sequence[SearchTrial], seed: int) -> dict[str, Any]:
    """The values for a new trial, after those in `trials`, which do not include the defaults."""
    if len(trials) < SPREAD_TRIALS:
        rng = np.random.default_rng(seed)
        point = [(int(rng.permutation(SPREAD_TRIALS)[len(trials)]) + 0.5) / SPREAD_TRIALS for _ in space]
        sizes = [len(one.choices) if isinstance(one, Choices) else 1 for one in space]
        return {one.name: one.value(share * size) for one, share, size in zip(space, point, sizes, strict=True)}
    distributions = {one.name: _distribution(one) for one in space}
    own_seed = int(np.random.SeedSequence([seed, len(trials)]).generate_state(1)[0])
    with _study(optuna.samplers.TPESampler(n_startup_trials=1, seed=own_seed)) as study:
        for trial in trials:
            state = STATES.get(trial.outcome, TrialState.PRUNED)
            study.add_trial(
                create_trial(
                    state=state,
                    params={one.name: one.position(trial.values[one.name]) for one in space},
                    distributions=distributions,
                    value=trial.score if state == TrialState.COMPLETE else None,
                    intermediate_values={} if trial.outcome == "failed" else _by_stage(trial),
                )
            )
        positions = study.ask(distributions).params
    return {one.name: one.value(positions[one.name]) for one in space}


def is_poor(trial: SearchTrial, others: Sequence[SearchTrial]) -> bool:
    """Whether the trial's score in its latest stage is below the median of the others' scores in that stage."""
    stage, score = len(trial.scores) - 1, trial.scores[-1]
    rivals = [scores[stage] for one in others if stage in (scores := _by_stage(one))]
    if score is None:
        return False
    with _study() as study:
        study.add_trials([create_trial(value=one, intermediate_values={stage: one}) for one in rivals])
        own = create_trial(state=TrialState.RUNNING, intermediate_values={stage: score})
        return bool(optuna.pruners.MedianPruner(FEWEST_RIVALS).prune(study, own))


def _distribution(dimension: Dimension) -> BaseDistribution:
    if isinstance(dimension, Choices):
        return CategoricalDistribution(range(len(dimension.choices)))
    return FloatDistribution(0, 1)


def _by_stage(trial: SearchTrial) -> dict[int, float]:
    return {stage: score for stage, score in enumerate(trial.scores) if score is not None}


@contextmanager
def _study(sampler: optuna.samplers.BaseSampler | None = None) -> Iterator[optuna.Study]:
    """An empty study that prints nothing. Optuna is as talkative afterwards as the user's program had it."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield optuna.create_study(direction="maximize", sampler=sampler)
    finally:
        optuna.logging.set_verbosity(verbosity)
