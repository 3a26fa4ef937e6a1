"""DQN with prioritized replay: Algorithm 1 of Schaul et al. 2016, with n-step returns and action masks.

`config.PAPER` has the paper's settings. Even with those, three things differ from the paper: a priority is the
unclipped TD error, RMSProp is PyTorch's uncentred form, and gradients are clipped. With `dueling`, the value and
advantage streams share every hidden layer.

An action of several dimensions has a head for each, and its Q is the mean of its choices' values (Seyde et al. 2023).
So the best action is each head's best choice, and one TD error, and one priority, serve for all the heads.
"""

from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlviz.agents.base import Context, GreedyPolicy
from rlviz.agents.dqn.config import DQNSettings
from rlviz.agents.dqn.rule import Penalized, RuleCopy
from rlviz.agents.exploration import Explorer
from rlviz.agents.losses import action_gap, by_head, greedy, mean_of_heads, select, td_loss
from rlviz.agents.nstep import NStepWindow
from rlviz.agents.qnetwork import QNetwork, value_unit
from rlviz.core.tree import Tree
from rlviz.envs import Step
from rlviz.memory.observations import ObservationStore
from rlviz.memory.replay import PrioritizedReplay, Transition
from rlviz.nn.layers import noise_alone, switched
from rlviz.nn.learner import Learner, replayed
from rlviz.nn.network import Network, average_into, load_weights, weights_of

AVERAGE_EVERY = 10
"""The moving average of the weights, which greedy play uses, is refreshed once in this many updates."""


class Batch(NamedTuple):
    observation: Tensor
    mask: Tensor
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
        self.settings, self.context, self.choices = settings, context, spaces.choices
        options = settings.model_dump(include={"dueling", "noisy", "initial_q"})
        self.network = QNetwork(spaces, settings, context.rng, **options)
        self.learner = Learner(self.network, settings, context.device, context.meter)
        self.target = QNetwork(spaces, settings, context.rng, **options).to(context.device).eval().requires_grad_(False)
        self.target.load_state_dict(self.network.state_dict())
        self.average = deepcopy(self.target)
        """The running average of the network's weights, which greedy play uses."""
        self.explorer = Explorer(settings.num_envs, context.rng, len(self.choices.heads))
        self.store = ObservationStore(spaces.shape, spaces.dtype, spaces.frames)
        self.replay = PrioritizedReplay(
            settings.replay_capacity,
            spaces.actions,
            settings.alpha,
            settings.prioritization,
            self.choices.encoded_shape,
        )
        self.rule = RuleCopy(settings, context, self.store) if settings.imitate_steps else None
        """The copy of the user's rule, in a run that starts from one."""
        self._scoring: dict[QNetwork, Network] = {
            one: Penalized(one, self.rule.penalty).eval() if self.rule else one for one in (self.network, self.average)
        }
        """For each Q-network that plays, the network that gives the scores which it acts on."""
        self._windows = [NStepWindow() for _ in range(settings.num_envs)]
        self._current: list[int | None] = [None] * settings.num_envs
        """The handle in `store` of each environment's current observation, so that it need not be added again."""
        self._latest: list[int | None] = [None] * settings.num_envs
        """The id of the last transition that was stored from each environment's episode."""
        self._acted: list[list[Any]] = []
        self._standardized = 0
        """How many transitions have been included in the statistics that standardise observations."""
        self._unit = 0.0
        """With `normalize_values`, the networks' `unit`. It is 0 until the replay holds a reward other than zero."""

    def configure(self, settings: DQNSettings) -> None:
        self.learner.configure(settings)
        self.replay.configure(settings.alpha, settings.prioritization)
        if self.rule:
            self.rule.configure(settings)
        if not self.settings.average_updates:
            self.average.load_state_dict(self.network.state_dict())
        self.settings = settings

    def act(self, observations: np.ndarray, masks: np.ndarray, advice: np.ndarray | None = None) -> np.ndarray:
        """ε-greedy play. While a rule gives `advice`, that takes the place of the greedy action."""
        context, settings, choices = self.context, self.settings, self.choices
        with switched(self.network.noisy_layers, on=True):
            q = self._scoring[self.network].infer(observations)
        q, allowed, epsilon = choices.by_head(q, 0), choices.by_head(masks, False), settings.epsilon_at(context.step)
        widest, values = q.shape[-1], q.max(-1, where=allowed, initial=-np.inf).tolist()
        scores, best = q, values
        if advice is not None:
            scores, best = advice.reshape(len(q), -1, 1) == np.arange(widest), np.ones(q.shape[:2]).tolist()
        chosen = self.explorer.choose(
            scores.reshape(-1, widest), allowed.reshape(-1, widest), epsilon, settings.explore_hold
        )
        actions = chosen.reshape(-1, *choices.encoded_shape)
        self._acted = []
        for env, (handle, action, mask) in enumerate(zip(self._current, actions.tolist(), masks, strict=True)):
            observation = self.store.add(observations[env]) if handle is None else handle
            picks = enumerate(action if choices.encoded_shape else [action])
            if settings.cut_on_explore and any(scores.item(env, head, pick) < best[env][head] for head, pick in picks):
                self._store(env, 1, observation, mask)
            self._acted.append([observation, action, *mask.tolist()])
            context.meter.add("q", sum(values[env]) / len(values[env]))
        context.meter.add("epsilon", epsilon)
        if self.rule and advice is not None:
            with context.meter.timing("update"):
                self.rule.learn([acted[0] for acted in self._acted], masks, advice)
        return actions

    def observe(self, step: Step) -> None:
        context, settings = self.context, self.settings
        for env in range(len(self._windows)):
            self._remember(env, step)
        self.store.tidy(self._held_handles)
        if context.step < settings.warmup or not self.replay.can_draw:
            return
        if not self._standardized:
            self._standardize()
            for network in (self.target, self.average):
                network.features.load_state_dict(self.network.features.state_dict())
        for _ in range(context.due(settings.train_every)):
            with context.meter.timing("update"):
                if not self._unit:
                    self._normalize()
                self.learn()
        if context.due(settings.target_every):
            with context.meter.timing("update"):
                self.target.load_state_dict(self.network.state_dict())
                # The target network keeps the statistics that its weights were trained under.
                self._standardize()
                self._normalize()
                if self.rule:
                    self.rule.measure_noise(self.replay.rows["error"][self.replay.held()])

    def learn(self) -> None:
        """Make one update: sample transitions by priority, descend their weighted loss, and update their priorities."""
        context, settings = self.context, self.settings
        beta = settings.beta_at(context.step)
        slots, weights = self.replay.sample(settings.batch_size, beta, context.rng)
        (errors,) = self.learner.minimize(self.loss, self.batch(self.replay.take(slots), weights))
        self.replay.update(slots, errors, weights)
        if settings.average_updates and self.learner.updates % AVERAGE_EVERY == 0:
            average_into(self.average, self.network, min(1.0, AVERAGE_EVERY / settings.average_updates))
        context.meter.add("beta", beta)
        context.meter.add("td_error", abs(errors).sum(), len(slots))
        context.meter.add("importance_weight", weights.sum(), len(slots))

    @replayed
    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the importance-weighted loss, and each transition's TD error, from which `learn` sets priorities."""
        scores = self.network(batch.observation)
        with noise_alone(self.network, self.target):
            targets = self.targets(batch, scores.detach())
        q, unit = self.q_of(scores, batch.action), self.network.unit
        return (batch.weight * td_loss(q / unit, targets / unit, self.settings.td_loss)).mean(), targets - q

    @torch.no_grad()
    def targets(self, batch: Batch, scores: Tensor) -> Tensor:
        """The TD targets: the n-step rewards, plus the target network's discounted value of the best next action.

        With `advantage_learning`, each target is lowered by that share of its action's gap to the best action. The gap
        is the target network's. With `clipped_double` it is read from the online network's `scores` for the batch's
        observations, which saves the pass that clipping costs.
        """
        heads, targets = self.choices.heads, batch.rewards + batch.discount * self.next_values(batch)
        if share := self.settings.advantage_learning:
            q = by_head(scores if self.settings.clipped_double else self.target(batch.observation), heads)
            rivals = by_head(batch.mask, heads)
            if self.rule:  # The gap is to the action that the agent would take.
                taken = greedy(q + by_head(self.rule.penalty(batch.observation), heads), rivals)
                rivals = taken[..., None] == torch.arange(q.shape[-1], device=q.device)
            gaps = action_gap(q, batch.action, rivals)
            targets -= share * mean_of_heads(gaps)
        return targets

    def next_values(self, batch: Batch) -> Tensor:
        """The value of each next observation's best allowed action, as the settings for double targets say.

        The noise in each head's scores raises its maximum, and `clipped_double` counters that (Fujimoto et al. 2018).
        """
        settings, heads = self.settings, self.choices.heads
        penalty = self.rule.penalty(batch.next_observation) if self.rule else None

        def valued(scores: Tensor, chooser: Tensor) -> Tensor:
            chooser = chooser if penalty is None else chooser + penalty
            return self.q_of(scores, greedy(by_head(chooser, heads), by_head(batch.next_mask, heads)))

        target = self.target(batch.next_observation)
        online = self.network(batch.next_observation) if settings.double or settings.clipped_double else target
        value = valued(target, online)
        return torch.minimum(value, valued(online, target)) if settings.clipped_double else value

    def q_of(self, scores: Tensor, actions: Tensor) -> Tensor:
        """Q(s, a) for each sample, from a network's outputs: the mean over the heads of the value of each's choice."""
        return mean_of_heads(select(by_head(scores, self.choices.heads), actions))

    def batch(self, rows: np.ndarray, weights: np.ndarray) -> Batch:
        """Build a `Batch` from rows of the replay, looking up the observations that their handles refer to."""
        before, after = self.store[rows["observation"]], self.store[rows["next_observation"]]
        outcome = rows["rewards"], rows["discount"], after, rows["next_mask"]
        return Batch._make([before, rows["mask"], rows["action"], *outcome, weights])

    def _remember(self, env: int, step: Step) -> None:
        settings, reward, terminated = self.settings, float(step.rewards[env]), bool(step.terminated[env])
        self._windows[env].push(self._acted[env], min(1.0, max(-1.0, reward)) if settings.clip_rewards else reward)
        successor, over = self.store.add(step.next_observations[env]), bool(terminated or step.truncated[env])
        self._store(env, 1 if over else settings.n_step, successor, step.next_masks[env], terminated=terminated)
        self._current[env], self._latest[env] = (None, None) if over else (successor, self._latest[env])
        self.explorer.observe(env, reward, over=over)

    def _store(self, env: int, n: int, successor: int, next_mask: np.ndarray, *, terminated: bool = False) -> None:
        """Move each waiting step that has n rewards into the replay, with `successor` as its next observation."""
        own_rewards = self._windows[env].rewards.copy()
        ready = self._windows[env].pop_ready(n, self.settings.gamma)
        for place, ((observation, action, *mask), rewards, discount) in enumerate(ready):
            previous, self._latest[env] = self._latest[env], self.replay.ring.added
            self.replay.add(
                Transition(
                    observation=observation,
                    action=action,
                    reward=own_rewards[place],
                    rewards=rewards,
                    discount=0.0 if terminated else discount,
                    terminal=terminated,
                    next_observation=successor,
                    next_mask=next_mask,
                    step=self.context.step,
                    mask=np.array(mask),
                    span=len(own_rewards) - place,
                    back=0 if previous is None else self.replay.ring.added - previous,
                )
            )

    def _normalize(self) -> None:
        """With `normalize_values`, recompute the networks' `unit` from the rewards that are now in the replay."""
        rows = self.replay.rows
        if self.settings.normalize_values and (unit := value_unit(rows["rewards"][~rows["forgotten"]])):
            self._unit = self.replay.unit = unit
            for network in (self.network, self.target, self.average):
                network.set_unit(unit)

    def _standardize(self) -> None:
        """Update the network's input statistics with the observations that were stored since the last call."""
        ring = self.replay.ring
        if self.network.features.standardize:
            fresh = np.arange(max(self._standardized, ring.added - len(ring)), ring.added) % ring.capacity
            self.network.features.blend(self.store[ring.rows["observation"][fresh]])
        self._standardized = ring.added

    def _held_handles(self) -> np.ndarray:
        waiting = [item[0] for window in self._windows for item in window.items]
        waiting += [handle for handle in self._current if handle is not None]
        waiting += self.rule.lessons.rows["observation"].tolist() if self.rule else []
        rows = self.replay.ring.rows
        return np.concatenate([rows["observation"], rows["next_observation"], np.array(waiting, np.int64)])

    def forget(self, ids: np.ndarray) -> None:
        """Remove the transitions with these ids from the replay, so that no later update learns from them."""
        earlier = self.replay.unlinked_before(ids, (self.settings.n_step - 1) * self.settings.num_envs)
        self.replay.forget(np.append(ids, earlier), self.settings.gamma)

    def abandon(self, env: int) -> None:
        self._windows[env], self._current[env], self._latest[env] = NStepWindow(), None, None
        self.explorer.let_go(env)

    def policy(self) -> GreedyPolicy:
        return GreedyPolicy(self._scoring[self.greedy_network], self.choices)

    @property
    def greedy_network(self) -> QNetwork:
        return self.average if self.settings.average_updates else self.network

    def state(self) -> Tree:
        return {
            "learner": self.learner.state(),
            "target": weights_of(self.target),
            "average": weights_of(self.average),
            "explorer": self.explorer.state(),
            "unit": self._unit,
            "store": self.store.state(),
            "replay": self.replay.state(),
            "windows": [window.state() for window in self._windows],
            "current": list(self._current),
            "latest": list(self._latest),
            "standardized": self._standardized,
        } | ({"rule": self.rule.state()} if self.rule else {})

    def load(self, state: Tree) -> None:
        self.learner.load(state["learner"])
        load_weights(self.target, state["target"])
        load_weights(self.average, state["average"])
        self.explorer.load(state["explorer"])
        self._latest, self._unit = list(state["latest"]), state["unit"]
        self.replay.unit = self._unit or 1.0
        self.store.load(state["store"])
        self.replay.load(state["replay"])
        for window, saved in zip(self._windows, state["windows"], strict=True):
            window.load(saved)
        self._current, self._standardized = list(state["current"]), state["standardized"]
        if self.rule:
            self.rule.load(state["rule"])
