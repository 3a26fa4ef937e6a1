"""A tuning as people read it: its table of trials, and the command that trains with what it chose."""

from collections.abc import Sequence
from typing import Any

from rlviz.core.config.text import as_typed
from rlviz.core.wording import about
from rlviz.experiments.sweep.plan import Trial
from rlviz.experiments.sweep.record import Sweep
from rlviz.experiments.tune.commands import command_for, own_settings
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


def train_command(conclusion: Conclusion) -> str:
    """The command that trains with the chosen settings, on the first fresh seed.

    If the run needs something that a command line cannot name, this is the arguments for `rlviz.train` instead.
    """
    plan, chosen = conclusion.sweep.plan, conclusion.chosen
    trial = fresh_trials(search_of(plan), chosen.label, chosen.values)[0]
    config = plan.config(trial)
    settings = own_settings(config)
    in_python = f"rlviz.train(..., steps={trial.steps}, seed={trial.seed}, settings={settings!r})"
    return command_for("train", config, trial.steps, settings) or in_python
