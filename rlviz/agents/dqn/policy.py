"""DQN's greedy play."""

import numpy as np

from rlviz.agents.base import Decision, best_allowed
from rlviz.agents.dqn.network import QNetwork


class GreedyPolicy:
    def __init__(self, network: QNetwork) -> None:
        self._network = network

    def reset(self) -> None:
        """It remembers nothing between decisions."""

    def decide(self, observation: np.ndarray, mask: np.ndarray) -> Decision:
        q = self._network.infer(observation[None])[0]
        return Decision(int(best_allowed(q, mask)), {"q": q})
