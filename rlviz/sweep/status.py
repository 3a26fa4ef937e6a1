"""How far each trial of a sweep has got. Its run's folder is the truth, and the sweep's news fill in the rest."""

from typing import Literal, NamedTuple

from rlviz.errors import RlvizError
from rlviz.store.folder import RunState
from rlviz.store.runs import current_state
from rlviz.sweep.plan import Plan, Trial
from rlviz.sweep.record import News, Sweep


class TrialStatus(NamedTuple):
    status: Literal["done", "running", "failed", "unfinished"]
    step: int
    cause: str = ""


def trial_statuses(sweep: Sweep) -> dict[str, TrialStatus]:
    """By the name of the trial's run."""
    news = sweep.news() if sweep.live else News(failures=sweep.news().failures)
    return {name: trial_status(sweep, name, news) for name in sweep.trials}


def is_run_of(plan: Plan, trial: Trial, state: RunState) -> bool:
    """Whether a run began as this trial does. A name alone proves nothing."""
    config, base = state.config, plan.base
    return (
        state.parent is None
        and (config.agent, config.env, config.env_kwargs) == (base.agent, base.env, base.env_kwargs)
        and config.seed == trial.seed
        and all(config.settings.get(name, value) == value for name, value in plan.settings(trial).items())
    )


def trial_status(sweep: Sweep, name: str, news: News) -> TrialStatus:
    if name in news.running:
        return TrialStatus("running", news.running[name])
    trial, step, failure = sweep.trials[name], 0, news.failures.get(name, "")
    if (sweep.root / name).exists():
        try:
            state = current_state(sweep.root / name)
        except (RlvizError, OSError, ValueError) as error:
            return TrialStatus("failed", 0, str(error))
        if not is_run_of(sweep.plan, trial, state):
            return TrialStatus("failed", 0, "Another run has taken its name.")
        if state.step >= trial.steps and (state.status == "finished" or state.target > trial.steps):
            return TrialStatus("done", state.step)
        if state.live:
            return TrialStatus("running", state.step)
        step = state.step
    return TrialStatus("failed" if failure else "unfinished", step, failure)
