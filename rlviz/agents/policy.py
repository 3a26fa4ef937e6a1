"""The greedy policy of any agent whose network gives a score for each action."""

import numpy as np

from rlviz.agents.base import Decision, Policy, best_allowed
from rlviz.nn.network import Network


class GreedyPolicy(Policy):
    def __init__(self, network: Network) -> None:
        self._network = network

    def decide(self, observation: np.ndarray, mask: np.ndarray) -> Decision:
        q = self._network.infer(observation[None])[0]
        return Decision(int(best_allowed(q, mask)), {"q": q})

    def module(self) -> Network:
        return self._network
