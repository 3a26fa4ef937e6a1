"""What a tuning is asked to do, checked, and the trials that it adds to its sweep."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rlviz.agents.registry import agent_spec, make_config
from rlviz.core.config.run_config import whole
from rlviz.core.errors import RlvizError
from rlviz.experiments.sweep.plan import DEFAULTS, Plan, Search, Trial, make_plan
from rlviz.experiments.tune.space import checked_dimension

TRIALS, MOST_TRIALS = 20, 1_000
FRESH_SEEDS, MOST_FRESH_SEEDS = 5, 100
STAGES, EVALUATIONS_IN_STAGE = 3, 2
MOST_EPISODES = 20


def make_tuning(
    agent: str,
    env: str,
    space: Mapping[str, Any] | None = None,
    trials: int = TRIALS,
    fresh_seeds: int = FRESH_SEEDS,
    *,
    seed: int = 0,
    steps: int | None = None,
    fixed: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    **task: Any,
) -> Plan:
    """Plan a tuning. Its trials are so far only the defaults on the fresh seeds, which it trains whatever it finds.

    `fixed` settings are left out of the agent's own search space. `settings` only replace defaults, and may still be
    tuned. `task` holds the other arguments of `make_config`.
    """
    spec, fixed = agent_spec(agent), {} if fixed is None else fixed
    for name, given in [("space", space or {}), ("settings", fixed)]:
        if not isinstance(given, Mapping):
            raise RlvizError(f"{name} must be a dict, not {given!r}.")
    trials, fresh_seeds = whole("trials", trials, high=MOST_TRIALS), whole("seeds", fresh_seeds, high=MOST_FRESH_SEEDS)
    settings = {**(settings or {}), **fixed}
    plain = make_plan(agent, env, {}, 1 + fresh_seeds, seed=seed, steps=steps, settings=settings, **task)
    usual, first = plain.base.settings, plain.trials[0]
    if usual["final_episodes"] == 0 or (usual["final_episodes"] == "auto" and not usual["eval_every"]):
        raise RlvizError("A tuning is judged by final evaluations. Leave eval_every and final_episodes above 0.")
    if both := sorted((space or {}).keys() & fixed.keys()):
        raise RlvizError(f"{both[0]} is both fixed and in the search space. Keep one of them.")
    if not (space := space or {name: ends for name, ends in spec.space_for(plain.base).items() if name not in fixed}):
        raise RlvizError("Every setting that this agent tunes by default is fixed. Name others in the search space.")
    stored = {name: checked_dimension(spec.settings.declarations(), name, given) for name, given in space.items()}
    for name, dimension in stored.items():
        if "choices" in dimension:
            parsed = [make_config(agent, env, settings={name: one}).settings[name] for one in dimension["choices"]]
            dimension["choices"] = list({json.dumps(one): one for one in parsed}.values())
    search = Search(stored, {name: usual[name] for name in stored}, first.seed, first.steps, trials, fresh_seeds)
    base = replace(plain.base, settings={name: value for name, value in usual.items() if name not in stored})
    return Plan(base, list(stored), fresh_trials(search, DEFAULTS, search.defaults), plain.versions, search)


def search_of(plan: Plan) -> Search:
    assert plan.search
    return plan.search


def fresh_trials(search: Search, label: str, values: dict[str, Any]) -> list[Trial]:
    seeds = range(search.seed + 1, search.seed + 1 + search.fresh_seeds)
    return [Trial(values, seed, search.steps, label) for seed in seeds]


def stage_ends(plan: Plan) -> list[int]:
    """The steps at which a trial is scored. It may be stopped at each but the last.

    A stage that is mostly spent on imitating a rule tells nothing about the settings, so it is joined to the next.
    """
    steps, imitating = search_of(plan).steps, plan.base.settings.get("imitate_steps", 0)
    length = EVALUATIONS_IN_STAGE * _eval_every(steps)
    return [*(end for end in range(length, steps, length)[: STAGES - 1] if end - imitating >= length / 2), steps]


def search_trial(plan: Plan, label: str, values: dict[str, Any], steps: int) -> Trial:
    """A trial of the search, which records only what is needed to score it.

    It plays about as many evaluation episodes as an ordinary run, but in fewer and larger evaluations.
    """
    search, usual = search_of(plan), plan.base.settings
    every = _eval_every(search.steps)
    episodes = min(math.ceil(usual["eval_episodes"] * every / (usual["eval_every"] or 1)), MOST_EPISODES)
    light = {"eval_every": every, "eval_episodes": max(episodes, usual["eval_episodes"]), "final_episodes": 0}
    return Trial(values | light | {"record": "episodes", "checkpoint_every": 0}, search.seed, steps, label)


def _eval_every(steps: int) -> int:
    return max(1, steps // (STAGES * EVALUATIONS_IN_STAGE))
