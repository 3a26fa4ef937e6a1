"""DQN with prioritized replay: Algorithm 1 of Schaul et al. 2016, with n-step returns and action masks."""

import numpy as np

from rlviz.accel.arrays import Array, as_array, as_tensor, library_of, on_host
from rlviz.accel.graphs import Graphed
from rlviz.agents.base import Context, best_allowed, explore
from rlviz.agents.dqn.config import DQNSettings
from rlviz.agents.dqn.network import QNetwork
from rlviz.agents.dqn.policy import GreedyPolicy
from rlviz.agents.nstep import NStepWindow
from rlviz.envs import Step
from rlviz.memory.device_replay import DeviceReplay
from rlviz.memory.observations import ObservationStore
from rlviz.memory.replay import PrioritizedReplay, Transition
from rlviz.nn.layers import switched_on
from rlviz.nn.learner import Learner, load_weights, may_diverge, weights_of
from rlviz.nn.views import unwrapped
from rlviz.tree import Tree


def td_loss(kind: str, errors: Array) -> tuple[Array, Array]:
    """Each error's loss, and the loss's slope there."""
    if kind == "squared":
        return errors * errors, 2 * errors
    slopes = errors.clip(-1, 1)
    return slopes * (errors - slopes / 2), slopes


def chosen(q: Array, actions: Array) -> Array:
    return q[library_of(q).arange(len(q), device=q.device), actions]


class DQN:
    def __init__(self, settings: DQNSettings, context: Context) -> None:
        spaces = context.spaces
        self.settings, self.context = settings, context
        self.network = QNetwork(spaces, settings, context.rng)
        self.learner = Learner(self.network, settings, context.device, context.meter)
        self._q = self.network.assembled(unwrapped)
        self.target = QNetwork(spaces, settings, context.rng).to(context.device).eval().requires_grad_(False)
        self.target.load_state_dict(self.network.state_dict())
        self._noisy_layers = self.network.noisy_layers + self.target.noisy_layers
        self.store = ObservationStore(spaces.shape, spaces.dtype, spaces.frames, context.device)
        replay = PrioritizedReplay(settings.replay_capacity, spaces.actions, settings.alpha, settings.prioritization)
        self.replay = replay if context.device.type == "cpu" else DeviceReplay(replay, context.device)
        self._learn = Graphed(self._learn_from, context.device)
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
        self._learn.forget()

    def act(self, observations: np.ndarray, masks: np.ndarray) -> np.ndarray:
        context = self.context
        with switched_on(self.network.noisy_layers):
            q = on_host(self.network.infer(observations))
        greedy = best_allowed(q, masks)
        epsilon = self.settings.epsilon_at(context.step)
        actions = explore(greedy, masks, epsilon, context.rng)
        self._acted = [
            [self.store.add(observations[env]) if handle is None else handle, int(actions[env])]
            for env, handle in enumerate(self._current)
        ]
        context.meter.add("q", sum(q[env, best] for env, best in enumerate(greedy.tolist())), len(q))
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
                self._update()
        if context.due(settings.target_every):
            with context.meter.timing("update"):
                self.target.load_state_dict(self.network.state_dict())
                # The target network keeps the statistics that its weights were trained under.
                self._standardize()

    def _remember(self, env: int, step: Step) -> None:
        """Store each waiting step whose n-step return this one completes."""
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

    @may_diverge
    def _update(self) -> None:
        context, settings = self.context, self.settings
        beta = settings.beta_at(context.step)
        slots, weights = self.replay.sample(settings.batch_size, beta, context.rng)
        errors = self._learn(slots, weights, layout=self.store.upload())
        self.replay.update(slots, errors, weights)
        context.meter.add("beta", beta)

    def _learn_from(self, slots: Array, weights: Array) -> Array:
        """One step on the weighted loss of those transitions. Returns their TD errors."""
        batch = self.replay.take(slots)
        with switched_on(self._noisy_layers):
            targets = self.targets(batch)
        with self.learner.training():
            q = self._q(self.store[batch["observation"]])
        errors = targets - chosen(as_array(q), batch["action"])
        losses, slopes = td_loss(self.settings.td_loss, errors)
        # The paper's Δ = Σ wⱼ δⱼ ∇Q(sⱼ, aⱼ). Autograd takes over at Q.
        xp, shares = library_of(errors), weights / len(slots)
        gradient = xp.zeros_like(as_array(q))
        gradient[xp.arange(len(slots), device=slots.device), batch["action"]] = -slopes * shares
        self.learner.step_from(q, as_tensor(gradient), loss=losses @ shares)
        self.context.meter.add("td_error", abs(errors).sum(), len(slots))
        self.context.meter.add("importance_weight", weights.sum(), len(slots))
        return errors

    def targets(self, batch: Array) -> Array:
        """Each row's rewards, plus the target network's discounted value of the best allowed next action."""
        successors = self.store[batch["next_observation"]]
        values = self.target.infer(successors)
        scores = self.network.infer(successors) if self.settings.double else values
        best = best_allowed(scores, batch["next_mask"])
        return batch["rewards"] + batch["discount"] * chosen(values, best)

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
