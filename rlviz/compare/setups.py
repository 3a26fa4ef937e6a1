"""A run's config and changes as the text that it is grouped by."""

import json
import re
import zlib
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from rlviz.compare.groups import AGENT, ARGUMENT, ENV, LONGEST_VALUE, Setup, gathered
from rlviz.config.run import RunConfig
from rlviz.store.log import Change

BOOKKEEPING = ("checkpoint_every", "checkpoint_budget", "watch_modules")
"""Settings that move no curve, and so part runs only on request."""


class Source(NamedTuple):
    """An environment, and a digest of each version of its source that a run trained on."""

    env: str
    digests: tuple[str, ...] = ()

    @property
    def identity(self) -> str:
        """The same for a file that has moved."""
        return f"{self.env.rpartition(':')[2]} {' '.join(self.digests)}" if self.digests else self.env


def with_digests(sources: Sequence[Source]) -> list[Source]:
    """An old or imported run has none. It counts as on the same source as the others, if they agree on one."""
    known = gathered({one for one in sources if one.digests}, lambda one: one.env)
    sole = {same[0].env: same[0] for same in known if len(same) == 1}
    return [sole.get(one.env, one) for one in sources]


def env_names(sources: Sequence[Source]) -> dict[Source, str]:
    """One name for each environment. It has a digest only where another of them is called the same."""
    names: dict[Source, str] = {}
    alike = gathered(sorted(set(sources)), lambda one: one.identity)
    for namesakes in gathered(alike, lambda same: PurePath(same[0].env).name):
        for same in namesakes:
            env, digests = same[0]
            mark = f" #{'→'.join(digest[:6] for digest in digests)}" if digests and len(namesakes) > 1 else ""
            names |= dict.fromkeys(same, env + mark)
    return names


def own_setup(name: str, config: RunConfig, changes: Sequence[Change], sweep: str, source: Source) -> Setup:
    """A setting that was changed has its history as its value, so the run is not pooled with unchanged ones."""
    settings = {key: spelled(value) for key, value in config.settings.items()}
    interventions = [change for change in changes if change.name not in settings]
    for own in gathered((change for change in changes if change.name in settings), lambda change: change.name):
        settings[own[0].name] = _history(settings[own[0].name], own)
    tags = {key: settings.pop(key) for key in BOOKKEEPING if key in settings}
    arguments = {ARGUMENT + key: spelled(value) for key, value in config.env_kwargs.items()}
    traits = {AGENT: config.agent, ENV: source.env, **arguments, **settings}
    traits["interventions"] = _interventions(interventions)
    tags |= {"run": name, "name": stem(name), "seed": str(config.seed), "sweep": sweep}
    return Setup(name, str(config.seed), traits, tags, source.identity if source.digests else "")


def bare_setup(name: str, config: RunConfig, seed: str) -> Setup:
    """With no settings to go by, its name stands for its agent. The number in an automatic name tells of no kinship."""
    automatic = name.startswith(f"{config.agent}-")
    agent = name if automatic else f"{stem(name)} ({config.agent})"
    traits = {AGENT: agent} | ({ENV: config.env} if config.env else {})
    return Setup(name, seed, traits, {"run": name, "name": name if automatic else stem(name), "seed": "", "sweep": ""})


def stem(name: str) -> str:
    """A name without its last number: "ppo" for "ppo-3" and "ppo_seed3". "td3", "alpha=0.6" and "lr=3e-4" have none."""
    return re.sub(r"(?:[-_ ]?seed[-_= ]?|(?<!\de)-s?|[_ ]s?)\d+$", "", name) or name


def spelled(value: Any) -> str:
    """As for `--set`, with every digit kept."""
    if isinstance(value, str) and value:
        return value
    return json.dumps(value, sort_keys=True, ensure_ascii=False).removesuffix(".0")


def _history(first: str, changes: Sequence[Change]) -> str:
    """A long one is summed up, with a digest that keeps it apart from every other."""
    first = [first, *(spelled(change.new) for change in changes if not change.step)][-1]
    later = [f"{spelled(change.new)} at step {change.step:,}" for change in changes if change.step]
    whole = " → ".join([first, *later])
    if len(later) < 2 or len(whole) <= LONGEST_VALUE:
        return whole
    return f"{first} → {spelled(changes[-1].new)} in {len(later):,} changes {_digest(whole)}"


def _interventions(changes: Sequence[Change]) -> str:
    whole = "; ".join(f"{_intervention(change)} at step {change.step:,}" for change in changes)
    if len(changes) < 2 or len(whole) <= LONGEST_VALUE:
        return whole or "none"
    return f"{len(changes):,} from step {changes[0].step:,} {_digest(whole)}"


def _digest(text: str) -> str:
    return f"#{zlib.crc32(text.encode()):08x}"


def _intervention(change: Change) -> str:
    if change.new is None:
        return change.name
    return f"{change.name} {_digest(spelled(change.new))}"  # Its argument may be thousands of ids.
