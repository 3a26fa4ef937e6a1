"""DQN's start from a user's rule: a network that copies the rule, and makes every other action pay a penalty.

DQN then takes the action with the highest Q + τ·log P(the rule takes it), as in KL-regularised control. So it leaves
the rule only where Q promises a gain that stands out from Q's own noise. A margin loss on the rule's transitions, as in
DQfD, would not protect the states that the agent meets later.
"""

from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rlviz.agents.base import Context
from rlviz.agents.dqn.config import DQNSettings
from rlviz.agents.losses import by_head
from rlviz.agents.qnetwork import QNetwork
from rlviz.core.tree import Tree
from rlviz.envs.actions import Choices
from rlviz.memory.observations import ObservationStore
from rlviz.memory.ring import Ring
from rlviz.nn.learner import Learner, replayed
from rlviz.nn.meter import Meter
from rlviz.nn.network import Network, average_into, load_weights, weights_of

OWN_SETTINGS = {"optimizer": "adam", "learning_rate": 3e-3, "frozen": [], "noisy": False, "normalize_values": True}
"""The copy learns alike whatever DQN's settings are. The last of these makes it start with equal probabilities."""
SMOOTHING = 0.01
"""Label smoothing, which keeps the penalty of any action finite."""
REFRESH_EVERY, REFRESH_SHARE = 10, 0.1
"""After this many updates, the copy that is played moves this share of the way to the one that learns."""
CAUTIOUS_STEPS = 20_000
"""A young Q is further from the truth than its TD errors show, so τ is multiplied by 1 + this / the step."""


class Lessons(NamedTuple):
    observation: Tensor
    action: Tensor


class Penalty(Network):
    """For each choice, −τ times how far its log-probability lies below that of its head's likeliest choice."""

    temperature: Tensor
    rivals: Tensor

    def __init__(self, copy: QNetwork, choices: Choices) -> None:
        super().__init__()
        self.copy, self._layout = copy, (len(choices.heads), max(choices.heads))
        places = choices.by_head(np.arange(choices.size), -1)
        rivals = np.maximum(places, choices.starts[:, None]).ravel()  # A shorter head repeats its first choice.
        self.register_buffer("rivals", torch.from_numpy(rivals), persistent=False)
        self.register_buffer("head_of", torch.from_numpy((places >= 0).nonzero()[0].copy()), persistent=False)
        self.register_buffer("temperature", torch.ones(()), persistent=False)

    def forward(self, observations: Tensor) -> Tensor:
        logits = self.copy(observations)
        likeliest = logits.index_select(-1, self.rivals).unflatten(1, self._layout).amax(-1)
        return (logits - likeliest.index_select(-1, self.head_of)) * self.temperature


class Penalized(Network):
    """The scores that a run which starts from a rule acts on."""

    def __init__(self, q: QNetwork, penalty: Penalty) -> None:
        super().__init__()
        self.q, self.penalty = q, penalty

    def forward(self, observations: Tensor) -> Tensor:
        return self.q(observations) + self.penalty(observations)


class RuleCopy:
    """Learns the rule's actions by behaviour cloning while the rule advises, and stays as it is after that."""

    def __init__(self, settings: DQNSettings, context: Context, store: ObservationStore) -> None:
        self._context, self._store, self._choices = context, store, context.spaces.choices
        own = settings.model_copy(update=OWN_SETTINGS)
        self._network = QNetwork(context.spaces, own, context.rng, dueling=False)
        self._learner = Learner(self._network, own, context.device, Meter())
        self.penalty = Penalty(deepcopy(self._network), self._choices).to(context.device).requires_grad_(False).eval()
        action = np.int64, self._choices.encoded_shape
        self.lessons = Ring(settings.replay_capacity, observation=np.int64, action=action)
        self._noise = 1.0
        """The unit of τ: the root mean square of DQN's TD errors, and more early in a run."""
        self.configure(settings)

    def configure(self, settings: DQNSettings) -> None:
        self._margin, self._batch_size = settings.rule_margin, settings.batch_size
        self._set_noise(self._noise)

    def measure_noise(self, errors: np.ndarray) -> None:
        """Set τ from the TD errors of the replay's transitions. One that was never sampled has NaN."""
        if len(known := errors[np.isfinite(errors)].astype(np.float64)) and known.any():
            self._set_noise(float(np.sqrt(known @ known / len(known))) * (1 + CAUTIOUS_STEPS / self._context.step))

    def _set_noise(self, noise: float) -> None:
        self._noise = noise
        self.penalty.temperature.fill_(self._margin * noise)

    def learn(self, handles: list[int], masks: np.ndarray, advice: np.ndarray) -> None:
        """Score the copy on the rule's newest actions, keep those, and make an update for each."""
        learner, rng, observations = self._learner, self._context.rng, self._store[np.array(handles)]
        agreed = self._choices.best(self.penalty.infer(observations), masks) == advice
        self._context.meter.add("held_out_accuracy", agreed.sum(), agreed.size)
        self._network.features.blend(observations)
        for lesson in zip(handles, advice, strict=True):
            self.lessons.append(*lesson)
            rows = self.lessons.take(rng.integers(len(self.lessons), size=self._batch_size))
            learner.minimize(self._loss, Lessons._make([self._store[rows["observation"]], rows["action"]]))
            if learner.updates % REFRESH_EVERY == 0:
                average_into(self.penalty.copy, self._network, max(REFRESH_SHARE, REFRESH_EVERY / learner.updates))

    @replayed
    def _loss(self, batch: Lessons) -> tuple[Tensor]:
        logits = by_head(self._network(batch.observation), self._choices.heads).flatten(0, -2)
        return (functional.cross_entropy(logits, batch.action.flatten(), label_smoothing=SMOOTHING),)

    def state(self) -> Tree:
        return {
            "learner": self._learner.state(),
            "played": weights_of(self.penalty),
            "lessons": self.lessons.state(),
            "noise": self._noise,
        }

    def load(self, state: Tree) -> None:
        self._learner.load(state["learner"])
        load_weights(self.penalty, state["played"])
        self.lessons.load(state["lessons"])
        self._set_noise(state["noise"])
