"""NEC's greedy play."""

import numpy as np

from rlviz.accel.arrays import on_host
from rlviz.agents.base import Decision, best_allowed
from rlviz.agents.nec.memory import EpisodicMemory


class RecallPolicy:
    def __init__(self, memory: EpisodicMemory) -> None:
        self._memory = memory

    def reset(self) -> None:
        """It remembers nothing between decisions."""

    def decide(self, observation: np.ndarray, mask: np.ndarray) -> Decision:
        recall = self._memory.recall(observation[None])
        rows = recall.rows[0]
        reasons = {
            "q": recall.q[0],
            "key": on_host(recall.keys)[0],
            "ids": np.where(rows >= 0, self._memory.metadata.ids[rows], -1),
            "distances": recall.distances[0],
            "weights": recall.weights[0],
            "values": recall.values[0],
            "has_prior": np.array(self._memory.settings.prior_weight > 0),
        }
        return Decision(int(best_allowed(recall.q[0], mask)), reasons)
