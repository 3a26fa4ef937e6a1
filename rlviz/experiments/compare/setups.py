"""Turns a run's config and changes into a `Setup`, the text values by which runs are grouped."""

import json
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any, NamedTuple

from rlviz.agents.user_functions import IDENTITY, stored_function
from rlviz.core.config.run_config import RunConfig
from rlviz.core.privacy import redacted, redacted_names, told_apart
from rlviz.experiments.compare.groups import AGENT, ENV, LONGEST_VALUE, START, TEST, Setup, gathered, is_of_task
from rlviz.experiments.sweep.plan import ARGUMENT
from rlviz.runs.store.log import Change

BOOKKEEPING = ("checkpoint_every", "checkpoint_budget", "watch_modules")
"""Settings that do not affect results. They split runs into groups only if the user groups by them."""
EVALUATION = ("eval_every", "eval_episodes", "eval_env", TEST)
"""The evaluation settings. A run without them trains like one with them, so their absence is no difference."""
UNSET = "unset"


class EnvSource(NamedTuple):
    """An environment, and a digest of each version of its source that a run trained on."""

    env: str
    digests: tuple[str, ...] = ()

    @property
    def identity(self) -> str:
        """A key for the environment's code, which stays the same if its file has moved."""
        return f"{self.env.rpartition(':')[2]} {' '.join(self.digests)}" if self.digests else self.env


def with_digests(sources: Sequence[EnvSource]) -> list[EnvSource]:
    """Fill in the source digests that old and imported runs lack, if the other runs on that environment agree."""
    known = gathered({one for one in sources if one.digests}, lambda one: one.env)
    sole = {same[0].env: same[0] for same in known if len(same) == 1}
    return [sole.get(one.env, one) for one in sources]


def env_names(sources: Sequence[EnvSource]) -> dict[EnvSource, str]:
    """A display name for each environment, without its folder. Different ones of one name get a digest or a number."""
    names: dict[str, str] = {}
    alike = gathered(sorted(set(sources)), lambda one: one.identity)
    for namesakes in gathered(alike, lambda same: PurePath(same[0].env).name):
        for same in namesakes:
            env, digests = same[0]
            mark = f" #{'→'.join(digest[:6] for digest in digests)}" if digests and len(namesakes) > 1 else ""
            names[same[0].identity] = redacted(env) + mark
    names = told_apart(names)
    return {source: names[source.identity] for source in sources}


def own_setup(name: str, config: RunConfig, changes: Sequence[Change], sweep: str, source: EnvSource) -> Setup:
    """Build the `Setup` of a run that was not imported.

    A setting that was changed during the run has its history as its value, so the run is not pooled with unchanged
    ones.
    """
    settings = {key: spelled(value) for key, value in config.settings.items()}
    interventions = [change for change in changes if change.name not in settings]
    for own in gathered((change for change in changes if change.name in settings), lambda change: change.name):
        settings[own[0].name] = _history(settings[own[0].name], own)
    tags = {key: settings.pop(key) for key in BOOKKEEPING if key in settings}
    arguments = {ARGUMENT + key: spelled(value) for key, value in config.env_kwargs.items()}
    traits = {AGENT: config.agent, ENV: source.env, **arguments, **_test_traits(config), **settings}
    traits |= {START: config.start_source} if config.start_source else {}
    traits["interventions"] = _interventions(interventions)
    tags |= {"run": name, "name": stem(name), "seed": str(config.seed), "sweep": sweep}
    functions = frozenset(key for key, value in settings.items() if IDENTITY.search(value))
    return Setup(name, str(config.seed), traits, tags, source.identity if source.digests else "", functions=functions)


def _test_traits(config: RunConfig) -> dict[str, str]:
    """The test environment and its arguments in one value, as the user gave them. Empty if the run has no test."""
    arguments = [f"{key}={spelled(value)}" for key, value in sorted(config.test_env_kwargs.items())]
    return {TEST: " ".join(filter(None, [config.test_env, *arguments]))} if config.test else {}


def bare_setup(name: str, config: RunConfig, env: str, seed: str) -> Setup:
    """Build the `Setup` of an imported run, whose name stands in for its agent.

    Names such as "ppo-1" and "ppo-2" count as seeds of one agent, unless they were chosen automatically.
    """
    automatic = name.startswith(f"{config.agent}-")
    agent = name if automatic else f"{stem(name)} ({config.agent})"
    traits = {AGENT: agent} | ({ENV: env} if env else {}) | {key: spelled(one) for key, one in config.settings.items()}
    tags = {"run": name, "name": name if automatic else stem(name), "seed": "", "sweep": ""}
    return Setup(name, seed, traits, tags, complete=False)


def comparable(pairs: Sequence[tuple[Setup, Setup]]) -> list[Setup]:
    """From each run's stored and redacted `Setup`, make one that is safe to show but keeps their differences.

    So two runs with different API keys have "[hidden] (1)" and "[hidden] (2)". A setting that a run lacks, although
    another run of its agent has it, is "unset".
    """
    texts: dict[str, dict[str, str]] = defaultdict(dict)
    expected: dict[tuple[str, str, str], dict[str, str]] = defaultdict(dict)
    for stored, shown in pairs:
        for (key, value), text in zip(stored.traits.items(), shown.traits.values(), strict=True):
            texts[key][value] = text
            if stored.complete and key not in EVALUATION and not is_of_task(key):
                owner = _owner(key, stored.traits)
                expected[stored.traits[AGENT], owner, stored.traits[owner]][key] = UNSET
    names, texts = redacted_names(texts), {key: told_apart(_with_short_names(values)) for key, values in texts.items()}
    setups = []
    for stored, shown in pairs:
        traits = {key: texts[key][value] for key, value in stored.traits.items()}
        for owner, value in stored.traits.items() if stored.complete else ():
            traits = expected.get((stored.traits[AGENT], owner, value), {}) | traits
        setups.append(replace(shown, traits={names[key]: value for key, value in traits.items()}))
    return setups


def _with_short_names(texts: dict[str, str]) -> dict[str, str]:
    """Show each user's function by its name alone, unless that name has several versions among these values."""
    versions = Counter(name for name, _ in set(IDENTITY.findall(" ".join(texts.values()))))
    versions.update(texts.values())  # A function may share its name with a built-in one.

    def short(function: re.Match[str]) -> str:
        return function[1] if versions[function[1]] == 1 else f"{function[1]} #{function[2][:6]}"

    return {value: IDENTITY.sub(short, text) for value, text in texts.items()}


def _owner(key: str, traits: dict[str, str]) -> str:
    """The trait that decides whether the setting `key` applies to a run: a wrapper, the list of wrappers, or the agent.

    This keeps a run without VecNormalize from having that wrapper's arguments listed as unset.
    """
    name, dot, _ = key.partition(".")
    if dot and name in traits:
        return name
    return "wrappers" if dot and name in traits.get("wrappers", "") else AGENT


def stem(name: str) -> str:
    """A run's name without its trailing number: "ppo" for "ppo-3" and "ppo_seed3".

    "td3", "alpha=0.6" and "lr=3e-4" stay as they are.
    """
    return re.sub(r"(?:[-_ ]?seed[-_= ]?|(?<!\de)-s?|[_ ]s?)\d+$", "", name) or name


def spelled(value: Any) -> str:
    """Spell a value as it would be typed after `--set`, with every digit kept.

    A user's function loses its file, since its digest identifies it wherever it lies.
    """
    if isinstance(value, str) and value:
        function = stored_function(value)
        return function.identity if function else value
    return json.dumps(value, sort_keys=True, ensure_ascii=False).removesuffix(".0")


def _history(first: str, changes: Sequence[Change]) -> str:
    """Describe a setting's values over a run. A long history is summarised, with a digest that keeps it distinct."""
    before = [first, *(spelled(change.new) for change in changes)]
    # A function that has only moved is spelled as before.
    changes = [change for change, old in zip(changes, before, strict=False) if spelled(change.new) != old]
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
