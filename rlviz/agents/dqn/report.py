"""What there is to see in prioritized DQN: whether prioritization is doing anything, and to which transitions."""

import numpy as np
import torch

from rlviz.agents.dqn.agent import DQN
from rlviz.agents.losses import select
from rlviz.agents.report import Report, sample_rows
from rlviz.analysis.priorities import concentration, profile, rank_correlation, rewarding
from rlviz.analysis.values import value_ceiling
from rlviz.errors import RlvizError
from rlviz.tree import Tree

PROFILE_BINS = 100
GALLERY = 6
GALLERY_CANDIDATES = 2_000
SAMPLE, IMAGE_SAMPLE = 256, 64


class DQNReport(Report[DQN]):
    def gauges(self) -> dict[str, float]:
        replay, layers = self.agent.replay, self.agent.network.noisy_layers
        gauges = {"transitions": float(len(replay))}
        if layers:
            sigmas = torch.cat([layer.weight_sigma.detach().flatten() for layer in layers])
            gauges["sigma"] = sigmas.abs().mean().item()
        if replay.evicted:
            gauges["evicted_unseen"] = replay.evicted_unseen / replay.evicted
        if not len(replay):
            return gauges
        probabilities, rows = replay.probabilities(), replay.rows
        gauges["effective_sample_size"], gauges["top_1_share"], gauges["top_10_share"] = concentration(probabilities)
        for kind, among in {"rewarding": rewarding(rows["reward"]), "terminal": rows["terminal"]}.items():
            gauges[f"{kind}_stored"] = float(among.mean())
            gauges[f"{kind}_drawn"] = float(probabilities[among].sum())
        if np.isfinite(ceiling := value_ceiling(rows["rewards"], rows["discount"])):
            gauges["q_ceiling"] = ceiling
        fresh = self._fresh_errors()
        if (agreement := rank_correlation(fresh["priority"], np.abs(fresh["error"]))) is not None:
            gauges["priority_staleness"] = agreement
        return gauges

    def snapshot(self) -> Tree:
        replay, table = self.agent.replay, self._table()
        return {
            "table": table,
            "alpha": replay.alpha,
            "capacity": replay.ring.capacity,
            "added": replay.ring.added,
            "profile": profile(replay.rows["priority"], PROFILE_BINS).astype(np.float32),
            "fresh": self._fresh_errors(),
            "gallery": self._gallery(table),
        }

    def transition(self, id: int) -> Tree:
        """One row of the table with its observations, laid out as a gallery of one."""
        replay = self.agent.replay
        if not replay.evicted <= id < replay.ring.added:
            raise RlvizError(f"Transition {id} is not in the replay. It may have been overwritten.")
        return self._exhibits(self._table(), np.array([id % replay.ring.capacity]))

    def observations(self) -> np.ndarray:
        return self.agent.store[self._uniform_sample()["observation"]]

    def _table(self) -> Tree:
        """A row for each transition, by slot. The TD error and the weight are those of its last draw."""
        replay = self.agent.replay
        rows = replay.rows
        return {
            "id": replay.ring.ids,
            "action": rows["action"].astype(np.int32),
            "reward": rows["reward"].copy(),
            "priority": rows["priority"].copy(),
            "probability": replay.probabilities(),
            "age": self.context.step - rows["step"],
            "samples": rows["samples"].copy(),
            "slot": np.arange(len(rows), dtype=np.min_scalar_type(-replay.ring.capacity)),
            "td_error": rows["error"].copy(),
            "weight": rows["weight"].copy(),
            "n_step_reward": rows["rewards"].copy(),
            "terminal": rows["terminal"].copy(),
        }

    def _uniform_sample(self) -> np.ndarray:
        context, rows = self.context, self.agent.replay.rows
        return rows[sample_rows(len(rows), IMAGE_SAMPLE if context.spaces.is_image else SAMPLE, context.step)]

    @torch.no_grad()
    def _fresh_errors(self) -> Tree:
        """Stored priorities beside the TD errors that the networks give now, without noise."""
        agent, rows = self.agent, self._uniform_sample()
        batch = self.context.tensors(agent.batch(rows, rows["weight"]))
        errors = agent.targets(batch) - select(agent.network(batch.observation), batch.action)
        return {"priority": rows["priority"].copy(), "error": errors.numpy(force=True), "drawn": rows["samples"] > 0}

    def _gallery(self, table: Tree) -> Tree:
        """The distinct transitions of highest priority.

        Those never drawn are left out: each holds the largest priority only because it is new.
        """
        rows = self.agent.replay.rows
        slots = np.flatnonzero(rows["samples"])
        if len(slots) > GALLERY_CANDIDATES:
            slots = slots[np.argpartition(-rows["priority"][slots], GALLERY_CANDIDATES)[:GALLERY_CANDIDATES]]
        distinct: dict[tuple[int, int, int], int] = {}
        for slot in slots[np.argsort(-rows["priority"][slots], kind="stable")]:
            distinct.setdefault(rows[["observation", "action", "next_observation"]][slot].item(), slot)
            if len(distinct) == GALLERY:
                break
        return self._exhibits(table, np.array(list(distinct.values()), np.int64))

    def _exhibits(self, table: Tree, slots: np.ndarray) -> Tree:
        rows = self.agent.replay.rows
        return {
            **{name: column[slots] for name, column in table.items()},
            "before": self._newest_frames(rows["observation"][slots]),
            "after": self._newest_frames(rows["next_observation"][slots]),
        }

    def _newest_frames(self, handles: np.ndarray) -> np.ndarray:
        """Observations, with a stack of frames cut to its newest."""
        observations = self.agent.store[handles]
        return observations[:, -1:].copy() if self.context.spaces.frames > 1 else observations
