"""Converts what earlier releases stored to today's layout, so that no other code has to know about old formats.

`RunFolder` applies these functions as it reads facts and checkpoints. Nothing is written back. A migration looks for
the missing key and never at the format version, because a run that has trained on holds files of several versions.

A new fact or field whose default is right for old runs needs no migration. These things cannot be reconstructed, so
they are marked as unknown, and their readers handle the mark:

- An environment's `attributes` in a checkpoint is None (format 1). A wrapper's statistics then start anew.
- A replay row's `span` is 0 (format 1). Forgetting it then also forgets the n-step returns that may include it.
- The fact `unjudged` is None beside a `checked` (format 2). The check then plays again.
- A memory entry's `weight` is NaN, and the record of evictions is empty (format 2). A checkpoint's memory gets these
  from `memory.entries.Entries`, which also loads the state of a user's own DND.
- A recorded episode has no `seed` or `info` (format 1), and no `amounts` (format 2). Nor has one that is put together
  from a replay buffer.
"""

import json
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from rlviz.agents.registry import AGENTS, agent_spec
from rlviz.core.config.description import Description
from rlviz.core.tree import Tree
from rlviz.envs.actions import unnamed
from rlviz.envs.copies import SLOW_SECONDS
from rlviz.memory.eviction_record import EvictionRecord
from rlviz.runs.store.imported import IMPORTED, describe_imported
from rlviz.runs.store.log import Log
from rlviz.runs.store.state import RunState
from rlviz.runs.store.treefile import read_tree

_parsed = lru_cache(maxsize=64)(Description.model_validate_json)
"""Parses a description. Runs whose descriptions are the same share one object."""


def current_facts(stored: Mapping[str, Any], log: Log) -> dict[str, Any]:
    """A run's facts in today's layout, with `description` parsed. The settings include any that were added since."""
    recipe, description = stored["recipe"], _description(stored, log)
    facts = {
        **stored,
        "description": description,
        "recipe": recipe | {"settings": description.completed(recipe["settings"])},
        "settings": description.completed(stored.get("settings", recipe["settings"])),
    }
    if evaluation := facts.get("evaluation"):  # Format 2 stored only whether the environment is slow.
        facts["evaluation"] = {"seconds": SLOW_SECONDS * evaluation["slow"]} | evaluation
    if "choices" in facts.get("spaces", {}):
        facts["spaces"] = _with_action_space(**facts["spaces"])
    return facts


def _with_action_space(choices: Tree, action_names: list[str], vector_actions: bool = False, **spaces: Any) -> Tree:
    """Format 2 listed every combination of an action's values, and such a run keeps them.

    Of a callback's action that was not `Discrete`, it stored only the names of the dimensions.
    """
    if vector_actions:
        unbounded = [None] * len(action_names)
        layout = {"names": action_names, "shape": [len(action_names)], "dtype": "float32"}
        return spaces | {"action_space": layout | {"low": unbounded, "high": unbounded}}
    # Where the dimensions had names, a combination's label was like "main engine -1, side engines 0".
    names, count = [part.rpartition(" ")[0] for part in action_names[0].split(", ")], len(choices["values"])
    if not len(names) == len(set(names) - {""}) == count or not all(one.startswith(names[0]) for one in action_names):
        names = list(map(unnamed, range(count)))
    names = ["action"] if choices["shape"] is None else names
    return spaces | {"action_space": choices | {"names": names, "joint": True, "given_labels": action_names}}


def _description(facts: Mapping[str, Any], log: Log) -> Description:
    """A run that today's code can resume gets today's description of its agent. Format 1 stored no description."""
    agent = facts["recipe"]["agent"]
    if "description" in facts:
        stored = _parsed(json.dumps(facts["description"]))
        return AGENTS[agent].description if agent in AGENTS and "checkpoints" in stored.offers else stored
    if agent == IMPORTED:
        return describe_imported(has_episodes=bool(log.episodes(most=1)))
    return agent_spec(agent).description


def parent_created(fork: RunState, relatives: Mapping[str, float]) -> float | None:
    """When a fork's parent was created, which identifies it even after a rename. None if that cannot be told.

    Format 1 stored only the parent's name. The run of that name among `relatives`, which maps names to creation times,
    is then taken for the parent if it is older than the fork.
    """
    parent = fork.parent or {}
    if "created" in parent:
        return parent["created"]
    created = relatives.get(parent["name"], fork.created)
    return created if created < fork.created else None


def read_snapshot(path: Path) -> Tree:
    """Read a snapshot, in today's layout."""
    snapshot = read_tree(path)
    if "turnover" in snapshot and "evicted" not in snapshot:  # A memory of format 2 or earlier.
        snapshot["table"]["weight"] = np.full(len(snapshot["table"]["id"]), np.nan, np.float32)
        snapshot["evicted"] = {"table": EvictionRecord().table(), "rows": sum(snapshot["turnover"]["eviction"])}
    return snapshot


def upgrade_checkpoint(checkpoint: Tree, state: RunState) -> Tree:
    """Bring a freshly read checkpoint of the run whose facts are `state` to today's layout, in place, and return it."""
    checkpoint.setdefault("evaluation_paid", 0)
    trainer = checkpoint["trainer"]
    trainer["settings"] = state.description.completed(trainer["settings"])
    trainer.setdefault("info_keys", [])
    for episode in trainer["envs"]["episodes"]:
        episode.setdefault("attributes", None)
        for record in filter(None, [episode["current"], episode["previous"]]):
            record.setdefault("carried", {})
    _upgrade_agent(state.config.agent, trainer["agent"])
    return checkpoint


def _upgrade_agent(kind: str, agent: Tree) -> None:
    """Add what format 1 lacks to the state of an agent of that kind."""
    if kind not in ("nec", "dqn", "pg"):  # A user's own agent stores whatever it likes.
        return
    learner = agent["learner"]
    learner.setdefault("counts", learner["updates"])  # One count of updates serves for all the parameters.
    if kind in ("dqn", "pg"):
        agent.setdefault("average", learner["weights"])
    if kind in ("dqn", "nec"):
        zeros = [0] * len(agent["windows"])
        agent.setdefault("explorer", {"held": zeros, "steps_left": zeros, "rewards": []})
    if kind == "dqn":
        _upgrade_dqn(agent)
    if kind == "nec":
        origin = agent["memory"]["origin"]
        origin.setdefault("baseline", np.zeros(len(origin["kept"]), np.float32))
    if kind == "pg" and agent["imitation"] and (teacher := agent["imitation"]["teacher"]):  # A rule is not stored.
        teacher["settings"] = agent_spec(teacher["kind"]).description.completed(teacher["settings"])
        _upgrade_agent(teacher["kind"], teacher["agent"])


def _upgrade_dqn(agent: Tree) -> None:
    """Format 1 had no unit of value, no action masks, and no links between the steps of an episode."""
    agent.setdefault("unit", 0.0)
    agent.setdefault("latest", [None] * len(agent["windows"]))
    rows = agent["replay"]["ring"]["rows"]
    count, actions = rows["next_mask"].shape
    for name, dtype in {"span": np.int32, "back": np.int32, "forgotten": bool}.items():
        rows.setdefault(name, np.zeros(count, dtype))
    # Only the action taken is known to have been allowed. Format 2 gave such rows a mask that allows nothing.
    if rows["action"].ndim == 1:  # Neither format had several heads.
        rows["mask"] = rows.get("mask", False) | (rows["action"][:, None] == np.arange(actions))
    for window in agent["windows"]:  # An item is [observation, action, *mask].
        window["items"] = [item if len(item) > 2 else [*item, *[True] * actions] for item in window["items"]]
