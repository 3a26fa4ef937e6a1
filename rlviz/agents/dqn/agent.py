"""DQN with prioritized replay: Algorithm 1 of Schaul et al. 2016, with n-step returns and action masks.

`config.PAPER` has the paper's settings. Even there, a priority is the unclipped TD error, RMSProp is PyTorch's
uncentred form, and gradients are clipped. The two streams of `dueling` share every hidden layer.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlviz.agents.base import Context, GreedyPolicy, best_allowed, explore
from rlviz.agents.dqn.config import DQNSettings
from rlviz.agents.dqn.network import QNetwork
from rlviz.agents.losses import greedy, select, td_loss
from rlviz.agents.nstep import NStepWindow
from rlviz.envs import Step
from rlviz.memory.observations import ObservationStore
from rlviz.memory.replay import PrioritizedReplay, Transition
from rlviz.nn.layers import noise_alone, switched
from rlviz.nn.learner import Learner
from rlviz.nn.network import load_weights, weights_of
from rlviz.tree import Tree


class Batch(NamedTuple):
    observation: Tensor
    action: Tensor
    rewards: Tensor
    """The discounted sum of up to n rewards."""
    discount: Tensor
    """γⁿ, or 0 where the episode ended."""
    next_observation: Tensor
    next_mask: Tensor
    weight: Tensor
    """The importance weight."""


class DQN:
    def __init__(self, settings: DQNSettings, context: Context) -> None:
        spaces = context.spaces
        self.settings, self.context = settings, context
        self.network = QNetwork(spaces, settings, context.rng)
        self.learner = Learner(self.network, settings, context.device, context.meter)
        self.target = QNetwork(spaces, settings, context.rng).to(context.device).eval().requires_grad_(False)
        self.target.load_state_dict(self.network.state_dict())
        self.store = ObservationStore(spaces.shape, spaces.dtype, spaces.frames)
        self.replay = PrioritizedReplay(
            settings.replay_capacity, spaces.actions, settings.alpha, settings.prioritization
        )
        self._windows = [NStepWindow() for _ in range(settings.num_envs)]
        self._current: list[int | None] = [None] * settings.num_envs
        """The handle of each environment's observation, which spares storing it a second time."""
        self._acted: list[list[int]] = []
        self._standardized = 0
        """How many transitions the observation statistics have taken in."""

    def configure(self, settings: DQNSettings) -> None:
        self.learner.configure(settings)
        self.replay.configure(settings.alpha, settings.prioritization)
        self.settings = settings

    def act(self, observations: np.ndarray, masks: np.ndarray) -> np.ndarray:
        context = self.context
        with switched(self.network.noisy_layers, on=True):
            q = self.network.infer(observations)
        best = best_allowed(q, masks)
        epsilon = self.settings.epsilon_at(context.step)
        actions = explore(best, masks, epsilon, context.rng)
        self._acted = [
            [self.store.add(observations[env]) if handle is None else handle, int(actions[env])]
            for env, handle in enumerate(self._current)
        ]
        context.meter.add("q", sum(q[env, action] for env, action in enumerate(best.tolist())), len(q))
        context.meter.add("epsilon", epsilon)
        return actions

    def observe(self, step: Step) -> None:
        context, settings = self.context, self.settings
        for env in range(len(self._windows)):
            self._remember(env, step)
        self.store.tidy(self._held_handles)
        if context.step < settings.warmup or not len(self.replay):
            return
        if not self._standardized:
            self._standardize()
            self.target.features.load_state_dict(self.network.features.state_dict())
        for _ in range(context.due(settings.train_every)):
            with context.meter.timing("update"):
                self.learn()
        if context.due(settings.target_every):
            with context.meter.timing("update"):
                self.target.load_state_dict(self.network.state_dict())
                # The target network keeps the statistics that its weights were trained under.
                self._standardize()

    def learn(self) -> None:
        """Draw transitions by their priorities, take a step on their weighted loss, and set the priorities anew."""
        context, settings = self.context, self.settings
        beta = settings.beta_at(context.step)
        slots, weights = self.replay.sample(settings.batch_size, beta, context.rng)
        (errors,) = self.learner.minimize(self.loss, self.batch(self.replay.take(slots), weights))
        self.replay.update(slots, errors, weights)
        context.meter.add("beta", beta)
        context.meter.add("td_error", abs(errors).sum(), len(slots))
        context.meter.add("importance_weight", weights.sum(), len(slots))

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The weighted loss, and each transition's TD error, which `minimize` hands back."""
        with noise_alone(self.network, self.target):
            targets = self.targets(batch)
        q = select(self.network(batch.observation), batch.action)
        return (batch.weight * td_loss(q, targets, self.settings.td_loss)).mean(), targets - q

    @torch.no_grad()
    def targets(self, batch: Batch) -> Tensor:
        """The rewards, plus the target network's discounted value of the best allowed next action."""
        next_q = self.target(batch.next_observation)
        chooser = self.network(batch.next_observation) if self.settings.double else next_q  # Double DQN
        return batch.rewards + batch.discount * select(next_q, greedy(chooser, batch.next_mask))

    def batch(self, rows: np.ndarray, weights: np.ndarray) -> Batch:
        """Rows of the replay, with the observations that their handles stand for."""
        before, after = self.store[rows["observation"]], self.store[rows["next_observation"]]
        columns: list[Any] = [before, rows["action"], rows["rewards"], rows["discount"], after, rows["next_mask"]]
        return Batch._make([*columns, weights])

    def _remember(self, env: int, step: Step) -> None:
        """Store each waiting step whose n-step return this one completes. It enters at the largest priority."""
        settings, window = self.settings, self._windows[env]
        reward, terminated = float(step.rewards[env]), bool(step.terminated[env])
        window.push(self._acted[env], min(1.0, max(-1.0, reward)) if settings.clip_rewards else reward)
        own_rewards = window.rewards.copy()
        successor = self.store.add(step.next_observations[env])
        if terminated or step.truncated[env]:
            ready, self._current[env] = window.flush(settings.gamma, terminated=terminated), None
        else:
            ready, self._current[env] = window.pop_ready(settings.n_step, settings.gamma), successor
        for ((observation, action), rewards, discount), own_reward in zip(ready, own_rewards, strict=False):
            self.replay.add(
                Transition(
                    observation=observation,
                    action=action,
                    reward=own_reward,
                    rewards=rewards,
                    discount=discount,
                    terminal=terminated,
                    next_observation=successor,
                    next_mask=step.next_masks[env],
                    step=self.context.step,
                )
            )

    def _standardize(self) -> None:
        """Blend the observations stored since the last time into the network's statistics."""
        ring = self.replay.ring
        if self.network.features.standardize:
            fresh = np.arange(max(self._standardized, ring.added - len(ring)), ring.added) % ring.capacity
            self.network.features.blend(self.store[ring.rows["observation"][fresh]])
        self._standardized = ring.added

    def _held_handles(self) -> np.ndarray:
        waiting = [item[0] for window in self._windows for item in window.items]
        waiting += [handle for handle in self._current if handle is not None]
        rows = self.replay.ring.rows
        return np.concatenate([rows["observation"], rows["next_observation"], np.array(waiting, np.int64)])

    def abandon(self, env: int) -> None:
        self._windows[env], self._current[env] = NStepWindow(), None

    def policy(self) -> GreedyPolicy:
        return GreedyPolicy(self.network)

    def state(self) -> Tree:
        return {
            "learner": self.learner.state(),
            "target": weights_of(self.target),
            "store": self.store.state(),
            "replay": self.replay.state(),
            "windows": [window.state() for window in self._windows],
            "current": list(self._current),
            "standardized": self._standardized,
        }

    def load(self, state: Tree) -> None:
        self.learner.load(state["learner"])
        load_weights(self.target, state["target"])
        self.store.load(state["store"])
        self.replay.load(state["replay"])
        for window, saved in zip(self._windows, state["windows"], strict=True):
            window.load(saved)
        self._current, self._standardized = list(state["current"]), state["standardized"]
