"""How far each trial of a sweep has got. Its run's folder is the truth, and the sweep's news fill in the rest."""

from typing import Literal, NamedTuple

from rlviz.store.folder import RunState
from rlviz.store.runs import list_runs
from rlviz.sweep.plan import Plan, Trial
from rlviz.sweep.record import News, Sweep


class Standing(NamedTuple):
    status: Literal["done", "running", "failed", "unfinished"]
    step: int
    cause: str = ""


def standings(sweep: Sweep) -> dict[str, Standing]:
    """By the name of the trial's run."""
    news = sweep.news() if sweep.live else News(failures=sweep.news().failures)
    states, unreadable = list_runs(sweep.root)
    found = {}
    for name, trial in sweep.trials.items():
        state = states.get(name)
        if name in news.running:
            found[name] = Standing("running", news.running[name])
        elif name in unreadable or (state and not is_run_of(sweep.plan, trial, state)):
            found[name] = Standing("failed", 0, unreadable.get(name, "Another run has taken its name."))
        else:
            found[name] = _standing(trial, state, news.failures.get(name, ""))
    return found


def is_run_of(plan: Plan, trial: Trial, state: RunState) -> bool:
    """Whether a run began as this trial does. A name alone proves nothing."""
    recipe, base = state.recipe, plan.base
    settings = base.settings | trial.values
    return (
        state.parent is None
        and (recipe.agent, recipe.env, recipe.env_kwargs) == (base.agent, base.env, base.env_kwargs)
        and recipe.seed == trial.seed
        and all(recipe.settings.get(name, value) == value for name, value in settings.items())
    )


def is_done(trial: Trial, state: RunState) -> bool:
    return state.step >= trial.steps and (state.status == "finished" or state.target > trial.steps)


def _standing(trial: Trial, state: RunState | None, failure: str) -> Standing:
    if state is None:
        return Standing("failed" if failure else "unfinished", 0, failure)
    if is_done(trial, state):
        return Standing("done", state.step)
    if state.live:
        return Standing("running", state.step)
    return Standing("failed" if failure else "unfinished", state.step, failure)
