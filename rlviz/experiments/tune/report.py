"""A tuning as people read it: its table of trials, and the command that trains with what it chose."""

from collections.abc import Sequence
from typing import Any

from rlviz.agents import user_functions
from rlviz.agents.registry import make_config
from rlviz.core.config.run_config import RunConfig
from rlviz.core.config.text import as_typed
from rlviz.core.system import command_line
from rlviz.core.wording import about
from rlviz.envs import notebook_envs
from rlviz.experiments.sweep.plan import Trial
from rlviz.experiments.sweep.record import Sweep
from rlviz.experiments.tune.conclusion import Conclusion
from rlviz.experiments.tune.plan import fresh_trials, search_of, stage_ends
from rlviz.experiments.tune.trials import SearchTrial


def trial_rows(sweep: Sweep, trials: Sequence[SearchTrial]) -> list[dict[str, Any]]:
    """A row for each trial. Those that trained longest come first, and among them the highest scores."""
    ends, seed = [0, *stage_ends(sweep.plan)], search_of(sweep.plan).seed
    ranked = sorted(trials, key=lambda one: (one.outcome == "failed", -len(one.scores), -(one.score or 0)))
    return [
        {"trial": one.label, **one.values, "score": one.score, "steps": ends[len(one.scores)], "outcome": one.outcome}
        | {"run": sweep.run_name(Trial({}, seed, 0, one.label))}
        for one in ranked
    ]


def shown_columns(rows: Sequence[dict[str, Any]]) -> dict[str, list[str]]:
    """The rows as columns of text, for a terminal or a page."""
    spell = {"score": lambda score: "" if score is None else f"{score:.5g}", "steps": about, "outcome": str}
    return {key: [spell.get(key, as_typed)(row[key]) for row in rows] for key in rows[0] if key != "run"}


def own_settings(config: RunConfig) -> dict[str, Any]:
    """The settings that a user has to give to get this config, besides its preset and the rule that it starts from."""
    usual = make_config(config.agent, config.env, preset=config.preset, start_from=config.start_from).settings
    return {name: value for name, value in config.settings.items() if name in usual and value != usual[name]}


def train_command(conclusion: Conclusion) -> str:
    """The command that trains with the chosen settings, on the first fresh seed.

    If the run needs something that a command line cannot name, this is the arguments for `rlviz.train` instead.
    """
    plan, chosen = conclusion.sweep.plan, conclusion.chosen
    trial = fresh_trials(search_of(plan), chosen.label, chosen.values)[0]
    config = plan.config(trial)
    settings = own_settings(config)
    held = user_functions.held(settings) or any(map(notebook_envs.is_held, config.sources))
    if held or None in [*config.env_kwargs.values(), *config.test_env_kwargs.values()]:
        return f"rlviz.train(..., steps={trial.steps}, seed={trial.seed}, settings={settings!r})"
    words: list[object] = ["rlviz", "train", config.agent, config.env, "--steps", trial.steps, "--seed", trial.seed]
    words += ["--preset", config.preset] * (config.preset != make_config(config.agent, config.env).preset)
    options = {
        "--env-arg": _pairs(config.env_kwargs),
        "--test-env": [config.test_env] if config.test_env else [],
        "--test-env-arg": _pairs(config.test_env_kwargs),
        "--reference": [source for source in config.references.values() if source != config.start_source],
        "--start-from": [config.start_source] if config.start_source else [],
        "--set": _pairs(settings),
    }
    return command_line(*words, *(word for flag, values in options.items() for one in values for word in (flag, one)))


def _pairs(values: dict[str, Any]) -> list[str]:
    return [f"{name}={as_typed(value)}" for name, value in values.items()]
