"""Policy gradient's greedy play."""

import numpy as np

from rlviz.agents.base import Decision, best_allowed
from rlviz.agents.pg.config import PGSettings
from rlviz.agents.pg.network import PolicyNetwork

SHOWN_UNITS = 64
"""How many hidden units a decision shows."""


class GreedyPolicy:
    def __init__(self, network: PolicyNetwork, settings: PGSettings) -> None:
        self.network, self.settings = network, settings
        self.reset()

    def reset(self) -> None:
        self.state = self.network.initial_state(1).numpy(force=True)

    def decide(self, observation: np.ndarray, mask: np.ndarray) -> Decision:
        network = self.network
        logits, hidden, self.state = network.infer(observation[None], self.state)
        action = int(best_allowed(logits[0], mask))
        odds = np.exp(np.where(mask, logits[0] - logits[0, action], -np.inf))
        reasons = {"probabilities": odds / odds.sum(), "hidden": hidden[0, :SHOWN_UNITS].copy()}
        if self.settings.baseline == "value":
            reasons["value"] = network.value.returns(hidden).reshape(())
        return Decision(action, reasons)
