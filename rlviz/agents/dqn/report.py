"""DQN's data for the dashboard: how much prioritization changes sampling, and which transitions it favours."""

import numpy as np
import torch

from rlviz.agents.attribution import leaders
from rlviz.agents.dqn.agent import DQN
from rlviz.agents.dqn.influence import influences
from rlviz.agents.report import Report, sample_rows
from rlviz.agents.values import value_ceiling
from rlviz.core.errors import RlvizError
from rlviz.core.tree import Tree
from rlviz.memory.priorities import concentration, profile, rank_correlation, rewarding

PROFILE_BINS = 100
GALLERY = 6
GALLERY_CANDIDATES = 2_000
SAMPLE, IMAGE_SAMPLE = 256, 64


class DQNReport(Report[DQN]):
    def gauges(self) -> dict[str, float]:
        replay, layers = self.agent.replay, self.agent.network.noisy_layers
        gauges = {"transitions": float(len(held := replay.held()))}
        if layers:
            sigmas = torch.cat([layer.weight_sigma.detach().flatten() for layer in layers])
            gauges["sigma"] = sigmas.abs().mean().item()
        if replay.evicted:
            gauges["evicted_unseen"] = replay.evicted_unseen / replay.evicted
        if not len(held):
            return gauges
        probabilities = replay.probabilities()[held]
        rows = {name: replay.rows[name][held] for name in ("reward", "rewards", "discount", "terminal")}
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
        replay, table = self.agent.replay, self._table(self.agent.replay.held())
        return {
            "table": table,
            "alpha": replay.alpha,
            "capacity": replay.ring.capacity,
            "added": replay.ring.added,
            "profile": profile(replay.rows["priority"] * ~replay.rows["forgotten"], PROFILE_BINS).astype(np.float32),
            "fresh": self._fresh_errors(),
            "gallery": self._gallery(),
        }

    def ids(self) -> np.ndarray:
        return self.agent.replay.ring.ids[self.agent.replay.held()]

    def transition(self, id: int) -> Tree:
        """One transition's row of the table, with its observations before and after, in the layout of `_gallery`."""
        rows, slots = self.agent.replay.rows, np.array([self._slot(id)])
        before, after = (self.agent.store[rows[name][slots]] for name in ("observation", "next_observation"))
        return self._table(slots) | {"before": before, "after": after, "stored": rows["step"][slots]}

    def episode(self, id: int, most: int) -> Tree:
        """Rebuild up to `most` steps of the training episode around a transition, laid out like a recorded episode.

        Its Q values come from the current network, and "t" is the transition's index among those steps.
        """
        slots, t = self.agent.replay.episode_of(self._slot(id), most)
        rows = self.agent.replay.take(slots)
        observations, masks = self.agent.store[rows["observation"]], rows["mask"].copy()
        return {
            "t": t,
            "step": int(rows["step"][t]),
            "return": float(rows["reward"].sum()),
            "length": len(rows),
            "terminated": bool(rows["terminal"][-1] and rows["span"][-1] <= 1),
            "observations": observations,
            "masks": masks,
            "actions": rows["action"].copy(),
            "rewards": rows["reward"].astype(np.float64),
            "reasons": {"q": self.agent.policy().scores(observations)[0]},
        }

    def explain(
        self,
        observation: np.ndarray,
        mask: np.ndarray,
        pair: list[int] | None = None,
        most: int | None = None,
        dimension: int | None = None,
    ) -> Tree:
        """Rank the replay's transitions by their influence on the choice between two actions.

        `pair` is the action and its rival, by default the best two in `dimension`. With `most`, only that many of the
        most supporting transitions, and that many of the most opposing ones, are returned.
        """
        replay = self.agent.replay
        if not len(slots := replay.held()):
            raise RlvizError("The replay is empty, so no transition has taught the agent anything.")
        q = self.agent.policy().scores(observation[None])[0][0]
        action, rival = pair or leaders(q, self.agent.choices.rivals(q, mask, dimension))
        influence, ids = influences(self.agent, observation, action, rival), replay.ring.ids
        slots = slots[np.lexsort((ids[slots], -influence[slots]))]
        if most:
            slots = np.concatenate([slots[influence[slots] > 0][:most], slots[influence[slots] < 0][-most:]])
        table = {"id": ids[slots], "action": replay.rows["action"][slots], "reward": replay.rows["reward"][slots]}
        return {"table": table | {"influence": influence[slots]}, "step": self.context.step}

    def observations(self) -> np.ndarray:
        return self.agent.store[self._uniform_sample()["observation"]]

    def _slot(self, id: int) -> int:
        if (slot := self.agent.replay.slot_of(id)) is None:
            if 0 <= id < self.agent.replay.ring.added:
                raise RlvizError(f"Transition {id} is not in the replay. It has been overwritten or forgotten.")
            raise RlvizError(f"Transition {id} is not in the replay. There has been none with that id.")
        return slot

    def _table(self, slots: np.ndarray) -> Tree:
        """The table's columns for these slots. The TD error and the weight date from a transition's last sampling."""
        replay = self.agent.replay
        columns = replay.ring.columns
        renamed = {"td_error": "error", "weight": "weight", "n_step_reward": "rewards"}
        return {
            "id": replay.ring.ids[slots],
            "action": columns["action"][slots].astype(np.int32),
            **{name: columns[name][slots] for name in ("reward", "priority", "samples", "terminal")},
            "probability": replay.probabilities()[slots],
            "age": self.context.step - columns["step"][slots],
            "slot": slots.astype(np.min_scalar_type(-replay.ring.capacity)),
            **{name: columns[column][slots] for name, column in renamed.items()},
        }

    def _uniform_sample(self) -> np.ndarray:
        context, held = self.context, self.agent.replay.held()
        some = sample_rows(len(held), IMAGE_SAMPLE if context.spaces.is_image else SAMPLE, context.step)
        return self.agent.replay.take(held[some])

    @torch.no_grad()
    def _fresh_errors(self) -> Tree:
        """For a uniform sample of transitions, their stored priorities and their current TD errors, without noise."""
        agent, rows = self.agent, self._uniform_sample()
        batch = self.context.tensors(agent.batch(rows, rows["weight"]))
        scores = agent.network(batch.observation)
        errors = agent.targets(batch, scores) - agent.q_of(scores, batch.action)
        return {"priority": rows["priority"].copy(), "error": errors.numpy(force=True), "drawn": rows["samples"] > 0}

    def _gallery(self) -> Tree:
        """The distinct transitions with the highest priorities, with their observations before and after.

        Transitions that were never sampled are left out, since they have the highest priority only because they are
        new.
        """
        rows = self.agent.replay.rows
        slots = np.flatnonzero((rows["samples"] > 0) & ~rows["forgotten"])
        if len(slots) > GALLERY_CANDIDATES:
            slots = slots[np.argpartition(-rows["priority"][slots], GALLERY_CANDIDATES)[:GALLERY_CANDIDATES]]
        distinct: dict[tuple[int, bytes, int], int] = {}
        for slot in slots[np.argsort(-rows["priority"][slots], kind="stable")]:
            row = rows[slot]
            distinct.setdefault((row["observation"], row["action"].tobytes(), row["next_observation"]), slot)
            if len(distinct) == GALLERY:
                break
        slots = np.array(list(distinct.values()), np.int64)
        return {
            **self._table(slots),
            "before": self._newest_frames(rows["observation"][slots]),
            "after": self._newest_frames(rows["next_observation"][slots]),
        }

    def _newest_frames(self, handles: np.ndarray) -> np.ndarray:
        """The observations behind these handles. Of a frame stack, only the newest frame is kept."""
        observations = self.agent.store[handles]
        return observations[:, -1:].copy() if self.context.spaces.frames > 1 else observations
