"""The methods of a `Run` that look inside its agent: its values, its memory and the reasons for a decision."""

import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rlviz.agents.attribution import part_names
from rlviz.core.config.run_config import whole
from rlviz.core.errors import RlvizError
from rlviz.figures.base import how_many
from rlviz.memory.eviction_record import MOST_ROWS
from rlviz.memory.table_queries import ENTRY_COLUMNS
from rlviz.runs.store import mailbox, tables
from rlviz.runs.store.migrations import read_snapshot
from rlviz.runs.store.runs import find_run
from rlviz.runs.store.treefile import peek
from rlviz.training.stored import StoredAgent

EVICTION_COLUMNS = ["id", "action", "value", "step", "age", "idle", "hits", "weight"]
REPLAY_COLUMNS = ["id", "action", "reward", "priority", "probability", "age", "samples"]
MET = 64
"""How many observations of the latest episode `attribute` offers as other values for a feature."""


class Insides:
    """The half of `Run` that puts questions to the agent. None of them changes the run."""

    def __init__(self, path: str | Path) -> None:
        self._folder = find_run(path)
        self._stored = StoredAgent(self._folder)

    def q_values(self, observation: Any) -> np.ndarray:
        """The Q value of each action for an observation, in the environment's reward units.

        Where DQN has a head for each of several dimensions, it is [dimension, choice], padded with −∞. An action's Q is
        then the mean over the dimensions of its choices' values.
        """
        described = self._folder.require("checkpoints").description
        if "q" not in described.signals:
            raise RlvizError(f"The run {self._folder.name!r} ({described.title}) has no action values.")
        choices, q = self._folder.spaces.choices, self._decide(observation, None)["reasons"]["q"]
        return choices.by_head(q, -np.inf) if choices.encoded_shape else q

    def weights(self) -> dict[str, np.ndarray]:
        """The network's parameters and buffers, by their PyTorch names."""
        self._folder.require("checkpoints")
        return self._ask("weights")

    def memory(self, at: int | str | None = None) -> pd.DataFrame:
        """A row for each entry of the episodic memory: now, at the last checkpoint by step `at`, or at the "best".

        `age` and `idle` are the steps since its creation and its last use. `hits` counts how often it has been a
        neighbour in acting, and `weight` sums the kernel weights that it had then.
        """
        self._folder.require("memory")
        if at is not None:
            self._folder.require("checkpoints")
            return tables.by_id(self._stored_at(at).answer("memory", {}), ENTRY_COLUMNS)
        return tables.by_id(self._kept("table") or self._ask("memory"), ENTRY_COLUMNS)

    def evictions(self) -> pd.DataFrame:
        """A row for each evicted entry, in order: its `id`, `action` and `value`, the `step` at which it left, and its
        `age`, `idle`, `hits` and `weight` then.

        `attrs["evicted"]` is how many there were in all. If the table lacks some, `attrs["sample"]` is true, and this
        warns: past 20,000 evictions it is a random sample.
        """
        self._folder.require("memory")
        evicted = self._kept("evicted") or self._ask("evictions")
        table = tables.by_id(evicted["table"], EVICTION_COLUMNS).sort_values("step", kind="stable", ignore_index=True)
        table.attrs = {"evicted": evicted["rows"], "sample": len(table) < evicted["rows"]}
        if table.attrs["sample"]:
            how = (
                "They are a random sample." if len(table) == MOST_ROWS else "The run's earlier ones were not recorded."
            )
            warnings.warn(f"The table holds {len(table):,} of {evicted['rows']:,} evictions. {how}", stacklevel=2)
        return table

    def ablate(
        self, by: str | Sequence[str], keep: float | Sequence[float] = (0.3, 0.1), episodes: int = 10
    ) -> pd.DataFrame:
        """Play greedy episodes with only a part of the last checkpoint's memory. The run does not change.

        `keep` are the shares of entries to keep: those highest in the column `by` of `memory`, or the lowest with a
        minus sign, as in "-age", or any with "random". Returns a row for each order and share: `by`, `keep`, the mean
        `return` and its standard `error`. All play the episodes that `evaluate` plays.
        """
        found = self._stored.ablate(by, keep, episodes)
        rows = [(order, share, score.mean, score.error) for order, share, score, _ in found]
        return pd.DataFrame(rows, columns=["by", "keep", "return", "error"])

    def entry(self, id: int) -> dict[str, Any]:
        """One row of `memory`, with its `step`, its `key` and its `observation` (None if it was not kept)."""
        self._folder.require("memory")
        entry = self._ask("entry", id=whole("An entry's id", id, low=0))
        if entry["observation"] is not None:
            entry["observation"] = self._folder.spaces.decode(entry["observation"])
        return {name: entry[name] for name in [*ENTRY_COLUMNS, "step", "key", "observation"]}

    def explain(self, observation: Any, mask: Any = None, dimension: int | str | None = None) -> pd.DataFrame:
        """The experiences behind a decision.

        NEC: a row for each neighbour behind each Q. For an action, weight × value sums to Q. The prior has id −1.
        Once a critic has joined, each `value` is the entry's `own_value` plus the critic's `shift`.
        DQN: a row for each transition, by its estimated `influence` on the chosen action's lead over the next best.
        That lead is in one `dimension` of the action, given by name or index. By default it is the first.
        """
        state, picked = self._folder.require("explain"), self._picked(dimension)
        # NEC's table has every action's neighbours, so it serves for every dimension.
        asked = self._encoded(observation, mask) | ({} if state.offers("memory") else picked)
        table = tables.as_frame(self._ask("explain", **asked)["table"])
        return table.astype({"reward": float}) if "influence" in table else table

    def attribute(
        self, observation: Any, mask: Any = None, earlier: Iterable[Any] = (), dimension: int | str | None = None
    ) -> pd.DataFrame:
        """Measure how much each feature, or each region of a picture, favours the chosen action over the next best.

        Returns a row for each, largest `effect` first. The effect is how far the chosen action's lead moves, on
        average, when that feature alone takes other values that the agent has met. It is positive if the actual value
        favours the action. A recurrent run also takes the episode's `earlier` observations, oldest first, and gives
        each a row. If over 2,048 features vary, the 1,024 that seem strongest are measured, and the rest get NaN.

        `dimension`, a name or an index, asks about one dimension of the action. For a real number, the effect is how
        far that number moves. Without it, an agent with a head for each dimension answers for the first, and one with
        real numbers for the distance that the whole action moves.
        """
        self._folder.require("episode")
        spaces, latest = self._folder.spaces, self._folder.episode_paths["latest"]
        context = {"earlier": np.array([spaces.encode(one) for one in earlier])}
        context["met"] = peek(latest, "observations")[:MET] if latest.exists() else np.zeros(0)
        told = self._ask("attribute", **self._encoded(observation, mask), **context, **self._picked(dimension))
        lags = told.get("earlier", np.zeros(0))
        names = part_names(spaces.shape, spaces.feature_names)
        names += [f"{how_many(lag, 'step')} earlier" for lag in range(1, len(lags) + 1)]
        table = pd.DataFrame({"feature": names, "effect": np.append(told["effects"], lags)})
        if "lead" in told:
            table.attrs = {one: spaces.action_names[told[one]] for one in ("action", "rival")} | {"lead": told["lead"]}
        return table.sort_values("effect", key=abs, ascending=False, kind="stable", ignore_index=True)

    def transition(self, id: int) -> dict[str, Any]:
        """One row of `replay`, with its `observation`, `n_step_reward`, and the `next_observation` n steps later."""
        self._folder.require("replay")
        told = self._ask("transition", id=whole("A transition's id", id, low=0))
        columns = {name: told[name] for name in [*REPLAY_COLUMNS, "n_step_reward", "terminal"]}
        (row,) = tables.as_frame(columns).to_dict("records")
        before, after = (self._folder.spaces.decode(told[name][0]) for name in ("before", "after"))
        return row | {"step": told["stored"].item(), "observation": before, "next_observation": after}

    def replay(self) -> pd.DataFrame:
        """A row for each transition in DQN's replay buffer.

        `priority` is the raw one, before it is raised to the power α. `action` is an index into `q_values`. With a head
        for each of several dimensions, it is a tuple of each one's index.
        """
        self._folder.require("replay")
        return tables.by_id(self._ask("snapshot")["table"], REPLAY_COLUMNS)

    def _kept(self, part: str) -> Any:
        """A part of the last snapshot of a run that can no longer be asked. None for any other run."""
        kept = not self._folder.state().steerable and self._folder.snapshot_path.exists()
        return read_snapshot(self._folder.snapshot_path)[part] if kept else None

    def _stored_at(self, at: int | str | None) -> StoredAgent:
        return self._stored if at is None else StoredAgent(self._folder, at)

    def _decide(self, observation: Any, mask: Any) -> dict[str, Any]:
        return self._ask("decide", **self._encoded(observation, mask))

    def _picked(self, dimension: int | str | None) -> dict[str, Any]:
        return {} if dimension is None else {"dimension": self._folder.spaces.action_space.dimension(dimension)}

    def _encoded(self, observation: Any, mask: Any) -> dict[str, np.ndarray]:
        return {"observation": self._folder.spaces.encode(observation), "mask": self._folder.spaces.encode_mask(mask)}

    def _ask(self, question: str, **arguments: Any) -> Any:
        """Put a question to the agent. The worker answers for a live run, and the last checkpoint for any other."""
        if not self._folder.is_locked("worker"):
            return self._stored.answer(question, arguments)

        def keep_served() -> None:
            if not self._folder.is_locked("worker"):
                mailbox.serve(self._folder, self._stored.answer)

        return mailbox.ask(self._folder, question, arguments, keep_served)
