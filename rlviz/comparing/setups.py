"""A run's recipe and changes as the text that it is grouped by."""

import json
import re
import zlib
from collections.abc import Sequence
from typing import Any

from rlviz.analysis.groups import AGENT, ARGUMENT, ENV, Setup
from rlviz.spec.imported import IMPORTED
from rlviz.spec.recipe import Recipe
from rlviz.store.log import Change

BOOKKEEPING = ("checkpoint_every", "checkpoint_budget", "watch_modules")
"""Settings that move no curve, and so part runs only on request."""


def own_setup(name: str, recipe: Recipe, changes: Sequence[Change], sweep: str) -> Setup:
    """A setting that was changed has its whole history as its value, so the run is not pooled with unchanged ones."""
    settings = {key: spelled(value) for key, value in recipe.settings.items()}
    interventions = []
    for change in changes:
        if change.name not in settings:
            interventions.append(f"{_intervention(change)} at step {change.step:,}")
        elif change.step:
            settings[change.name] += f" → {spelled(change.new)} at step {change.step:,}"
        else:
            settings[change.name] = spelled(change.new)
    tags = {key: settings.pop(key) for key in BOOKKEEPING}
    arguments = {ARGUMENT + key: spelled(value) for key, value in recipe.env_kwargs.items()}
    traits = {AGENT: recipe.agent, ENV: recipe.env, **arguments, **settings}
    traits["interventions"] = "; ".join(interventions) or "none"
    tags |= {"run": name, "name": stem(name), "seed": str(recipe.seed), "sweep": sweep}
    return Setup(name, str(recipe.seed), traits, tags)


def imported_setup(name: str, recipe: Recipe, seed: str) -> Setup:
    """With no settings to go by, its name stands for its agent. The number in an automatic name tells of no kinship."""
    automatic = name.startswith(f"{IMPORTED}-")
    traits = {AGENT: name if automatic else f"{stem(name)} (imported)"} | ({ENV: recipe.env} if recipe.env else {})
    return Setup(name, seed, traits, {"run": name, "name": name if automatic else stem(name), "seed": "", "sweep": ""})


def stem(name: str) -> str:
    """A name without its last number: "ppo" for "ppo-3" and "ppo_seed3". "td3", "alpha=0.6" and "lr=3e-4" have none."""
    return re.sub(r"(?:[-_ ]?seed[-_= ]?|(?<!\de)-s?|[_ ]s?)\d+$", "", name) or name


def spelled(value: Any) -> str:
    """As for `--set`, with every digit kept."""
    if isinstance(value, str) and value:
        return value
    return json.dumps(value, sort_keys=True, ensure_ascii=False).removesuffix(".0")


def _intervention(change: Change) -> str:
    if change.new is None:
        return change.name
    return f"{change.name} #{zlib.crc32(spelled(change.new).encode()):08x}"  # Its argument may be thousands of ids.
