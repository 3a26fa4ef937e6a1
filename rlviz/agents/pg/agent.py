"""Policy gradient: play a batch of steps, learn from it, and throw it away.

The default is PPO (Schulman et al. 2017) with GAE. One epoch over the whole batch, with no clipping and
`baseline=none`, is REINFORCE (Williams 1992). A recurrent network has three kinds of backpropagation through time,
which are in `recurrent.read`.
"""

from collections import Counter
from collections.abc import Iterator
from copy import deepcopy
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rlviz.agents.base import Context
from rlviz.agents.pg.config import PGSettings
from rlviz.agents.pg.imitation import IMITATION_RATE, Imitation
from rlviz.agents.pg.losses import advantages_of, imitation_terms, lambda_returns, loss_terms, relative_to_repeats
from rlviz.agents.pg.network import PolicyNetwork
from rlviz.agents.pg.policy import GreedyPolicy
from rlviz.agents.pg.rollout import Batch, Samples, Trajectory
from rlviz.core.tree import Tree
from rlviz.envs import Step
from rlviz.nn.learner import Learner, replayed
from rlviz.nn.network import average_into, load_weights, weights_of

SHOWN_STEPS = 256
"""How many of the last batch's steps are kept for the dashboard."""


class PolicyGradient:
    def __init__(self, settings: PGSettings, context: Context) -> None:
        self.settings, self.context = settings, context
        self.network = PolicyNetwork(settings, context.spaces, context.rng)
        self.distribution = self.network.distribution
        self.learner = Learner(self.network, settings, context.device, context.meter)
        self.average = deepcopy(self.network)
        """The running average of the network's weights, which greedy play uses."""
        self.states = self.network.initial_state(settings.num_envs).numpy(force=True)
        """Each environment's recurrent state."""
        self.playing = [self.new_trajectory(env) for env in range(settings.num_envs)]
        self.finished: list[Trajectory] = []
        self.waiting = 0
        """Steps played since the last update."""
        self.last_batch: dict[str, np.ndarray] = {}
        self.imitation: Imitation | None = None

    def configure(self, settings: PGSettings) -> None:
        old, self.settings = self.settings, settings
        self._configure_learner()
        if self.network.recurrent is not None and (old.gradients, old.window) != (settings.gradients, settings.window):
            # The steps collected so far were played by a policy that saw a different history, so drop them.
            self.network.configure(settings)
            self.average.configure(settings)
            self._begin_batch()

    def _configure_learner(self) -> None:
        rate = self.settings.learning_rate * (IMITATION_RATE if self.imitation else 1)
        self.learner.configure(self.settings.model_copy(update={"learning_rate": rate}))

    def act(self, observations: np.ndarray, masks: np.ndarray, advice: np.ndarray | None = None) -> np.ndarray:
        if advice is not None and not self.imitation:
            self.imitate(None)
        logits, _, self.states = self.network.infer(observations, self.states)
        draws = self.distribution.sample(logits, masks, self.context.rng)
        labels = draws
        if self.imitation:
            labels = self.distribution.draws_of(
                self.imitation.labels(observations, masks) if advice is None else advice
            )
            draws = labels if self.imitation.teacher_plays(self.settings.imitate_steps) else draws
        for env, trajectory in enumerate(self.playing):
            trajectory.observations.append(observations[env])
            trajectory.masks.append(masks[env])
            trajectory.logits.append(logits[env])
            trajectory.actions.append(labels[env])
        return self.distribution.actions_of(draws)

    def observe(self, step: Step) -> None:
        for env, trajectory in enumerate(self.playing):
            trajectory.rewards.append(step.rewards[env])
            trajectory.successor = step.next_observations[env]
            if step.terminated[env] or step.truncated[env]:
                trajectory.terminated = bool(step.terminated[env])
                self.finished.append(trajectory)
                self._begin_next_episode(env)
        self.waiting += len(self.playing)
        settings, imitating = self.settings, self.imitation is not None
        graduates = imitating and self.context.step >= settings.imitate_steps
        episodes, steps = (
            max(settings.episodes_per_update, settings.num_envs),
            settings.longest_batch(imitating=imitating),
        )
        is_due = len(self.finished) >= episodes or self.waiting >= steps
        if settings.repeats > 1 and not imitating:
            if is_due and step.finished:  # Only an episode's end can complete a set of repeats.
                self._update_on_repeats()
        elif is_due or graduates:
            with self.context.meter.timing("update"):
                self._update([trajectory for trajectory in self.finished + self.playing if trajectory.actions])
                self._begin_batch()
        if graduates:
            self.imitation = None
            self._configure_learner()

    def _update(self, trajectories: list[Trajectory]) -> None:
        before = self.learner.updates
        if self.imitation:
            self._imitate(self.imitation, trajectories)
        else:
            self.learn(Batch(trajectories))
        # Early in a run, the moving average favours the newest weights, and it gives the initial weights no share.
        newest = 1 - (before / max(self.learner.updates, 1)) ** 3
        average_into(self.average, self.network, max(newest, 1 / max(self.settings.average_batches, 1)))

    def _update_on_repeats(self) -> None:
        """Learn from the episodes whose repeats have all ended. The others wait for a later batch."""
        unfinished = set(map(self._group, self.playing))
        ready = [one for one in self.finished if self._group(one) not in unfinished and one.is_whole]
        sizes = Counter(map(self._group, ready))
        if ready := [one for one in ready if sizes[self._group(one)] > 1]:
            with self.context.meter.timing("update"):
                self._update(ready)
            self.finished, self.waiting = [one for one in self.finished if self._group(one) in unfinished], 0

    def _group(self, trajectory: Trajectory) -> int:
        """A number that the repeats of one episode share."""
        episode, env = divmod(trajectory.number, len(self.playing))
        return episode // self.settings.repeats * len(self.playing) + env

    @np.errstate(over="ignore", invalid="ignore")  # If training diverges, the learner raises a clearer error.
    def learn(self, batch: Batch) -> None:
        """Compute each step's return and advantage, and train on the batch for `epochs` passes."""
        network, settings = self.network, self.settings
        values = self.values(batch)
        returns = lambda_returns(batch, values, settings)
        if settings.baseline == "value":
            network.value.follow(returns)
        judged = returns
        if settings.repeats > 1:
            judged = relative_to_repeats(returns, batch.lengths, np.array([*map(self._group, batch.trajectories)]))
        samples = self.samples(batch, judged, values)
        losses = [
            self.learner.minimize(self.loss, minibatch) for minibatch in self._minibatches(samples, settings.epochs)
        ]
        policy_loss, value_loss = (sum(terms) / len(losses) for terms in zip(*losses, strict=True))
        network.features.blend(batch.acted_on)

        meter, columns = self.context.meter, {"returns": returns, "advantages": samples.advantages}
        meter.add("policy_loss", policy_loss)
        if settings.baseline == "value":
            columns["values"] = values = values[: len(batch)]
            meter.add("value_loss", value_loss)
            meter.add("value", values.mean())
            # The returns of one short batch may hardly vary, so divide by the running variance of recent returns.
            if returns.std():
                meter.add("explained_variance", 1 - (returns - values).var() / network.value.units()[1] ** 2)
        self._record(batch, columns)

    @replayed
    def loss(self, samples: Samples) -> tuple[Tensor, Tensor, Tensor]:
        """Return the total loss, followed by its policy term and its value term for logging."""
        hidden = self.network.read(samples)
        logits, values = self.network.logits(hidden), self.network.value(hidden)
        terms = loss_terms(self.distribution, logits, values, samples, self.settings.clip_range)
        return terms.total(self.settings).mean(), terms.policy_loss.mean(), terms.value_loss.mean()

    def _minibatches(self, samples: Samples, epochs: int) -> Iterator[Samples]:
        """Yield the minibatches of every epoch, shuffled anew for each. A recurrent network gets the whole batch.

        An epoch's last minibatch is padded with samples from its first, so that all have the same size.
        """
        count, size = len(samples.actions), self.settings.minibatch_size
        for _ in range(epochs):
            if self.network.recurrent is None and 0 < size < count:
                yield from map(samples.take, np.resize(self.context.rng.permutation(count), (-(-count // size), size)))
            else:
                yield samples

    def values(self, batch: Batch) -> np.ndarray:
        """The estimated value of the state at each step, followed by that of each trajectory's final observation."""
        return self.network.value.returns(self.hidden(batch))

    def samples(self, batch: Batch, returns: np.ndarray, values: np.ndarray) -> Samples:
        """Build the loss's inputs from a batch, with the advantages and the value targets.

        The value targets are standardised by the running mean and standard deviation of the returns.
        """
        mean, spread = self.network.value.units()
        advantages = advantages_of(returns, values, self.settings, spread)
        targets = (returns - mean) / spread
        return self._decisions(batch)._replace(advantages=np.float32(advantages), value_targets=np.float32(targets))

    def _decisions(self, batch: Batch) -> Samples:
        inputs = batch.inputs(slice(len(batch)), recurrent=self.network.recurrent is not None)
        return inputs._replace(masks=batch.masks, actions=batch.actions, played_logits=batch.logits)

    @torch.no_grad()
    def hidden(self, batch: Batch) -> Tensor:
        """The input to the policy and value heads at each step, followed by that at each trajectory's end."""
        inputs = batch.inputs(slice(None), recurrent=self.network.recurrent is not None)
        return self.network.read(self.context.tensors(inputs))

    def imitate(self, teacher: Tree | None) -> None:
        """Imitate a teacher until step `imitate_steps`, and learn from reward after that. Call this before `act`.

        The teacher is another agent's state, or None for a user's rule, whose actions come to `act` as advice.
        """
        self.imitation = Imitation(teacher, self.context, len(self.playing))
        self._configure_learner()
        for env, trajectory in enumerate(self.playing):
            self._begin_episode(env, trajectory.number)

    def _imitate(self, imitation: Imitation, trajectories: list[Trajectory]) -> None:
        if held_out := [trajectory for trajectory in trajectories if trajectory.held_out]:
            batch = Batch(held_out)
            logits, samples = self.context.tensor(batch.logits), self.context.tensors(self._decisions(batch))
            terms = imitation_terms(self.distribution, logits, samples)
            self._score("held_out", *terms, len(batch))
        if fresh := [trajectory for trajectory in trajectories if not trajectory.held_out]:
            batch = Batch(fresh)
            self.network.features.blend(batch.acted_on)
            self._study(imitation.rehearse(fresh))
            self._record(batch, {})

    @np.errstate(over="ignore", invalid="ignore")
    def _study(self, batch: Batch) -> None:
        """Fit the policy to the teacher's actions. The value learns too, so that it is ready when reward takes over."""
        values = self.values(batch)
        returns = lambda_returns(batch, values, self.settings)
        if self.settings.baseline == "value":
            self.network.value.follow(returns)
        epochs = 1 if self.context.spaces.is_image else self.settings.epochs  # Passes over pictures are slow.
        minibatches = self._minibatches(self.samples(batch, returns, values), epochs)
        loss, accuracy = np.mean([self.learner.minimize(self._imitation_loss, one) for one in minibatches], axis=0)
        self._score("imitation", loss, accuracy, len(batch))

    @replayed
    def _imitation_loss(self, samples: Samples) -> tuple[Tensor, Tensor, Tensor]:
        hidden, settings = self.network.read(samples), self.settings
        loss, accuracy = imitation_terms(self.distribution, self.network.logits(hidden), samples)
        value_loss = (self.network.value(hidden)[:, 0] - samples.value_targets).square().mean()
        return loss + settings.value_weight * (settings.baseline == "value") * value_loss, loss, accuracy

    def _score(self, phase: str, loss: Tensor, accuracy: Tensor, decisions: int) -> None:
        self.context.meter.add(f"{phase}_loss", loss * decisions, decisions)
        self.context.meter.add(f"{phase}_accuracy", accuracy * decisions, decisions)

    @torch.no_grad()
    def _record(self, batch: Batch, columns: dict[str, np.ndarray]) -> None:
        """Log the signals of the update that was just made, and keep the batch's last steps for the dashboard."""
        meter, policy = self.context.meter, self.distribution
        played, masks, draws = map(self.context.tensor, (batch.logits, batch.masks, batch.actions))
        meter.add("batch_steps", len(batch))
        meter.add("entropy", policy.log_chance_and_entropy(played, masks, draws)[1].mean())
        if self.settings.record == "full":
            updated = self.network.logits(self.hidden(batch)[: len(batch)])
            meter.add("kl", policy.divergence(played, updated, masks).clamp(min=0).mean())  # It can round below 0.
        columns = columns | {
            "observations": batch.acted_on,
            **policy.described(batch.logits, batch.masks),
            "actions": policy.actions_of(batch.actions),
            "tracks": batch.wanted[0, : len(batch)],
        }
        self.last_batch = {name: column[-SHOWN_STEPS:] for name, column in columns.items()}

    def _begin_batch(self) -> None:
        self.finished, self.waiting = [], 0
        self.states = self.network.initial_state(len(self.playing)).numpy(force=True)
        self.playing = [self._catch_up(env, trajectory) for env, trajectory in enumerate(self.playing)]

    @torch.no_grad()
    def _catch_up(self, env: int, trajectory: Trajectory) -> Trajectory:
        """Recompute an unfinished episode's recurrent state with the new weights, so that acting matches training.

        Returns the trajectory to continue with, which keeps only the past observations that the next update needs.
        """
        network, layer, window = self.network, self.network.recurrent, self.settings.window
        is_whole = trajectory.is_whole and not trajectory.actions
        rest = partial(Trajectory, held_out=trajectory.held_out, number=trajectory.number, is_whole=is_whole)
        if layer is None or not trajectory.observations:
            return rest(trajectory.origin)
        inputs = network.embed(self.context.tensor(np.array(trajectory.observations)))[None]
        if network.sliding:
            state = network.initial_state(1)
            for step in inputs[:, -window:].unbind(1):
                _, state = network.remember(step, state)
            self.states[env] = state[0].numpy(force=True)
            return rest(self.new_trajectory().origin, trajectory.observations[-window:])
        # Whole windows are dropped, so that truncated chunks keep their places in the episode.
        dropped = max(0, len(trajectory.observations) - self.settings.history) // window * window
        origin = self.context.tensor(trajectory.origin)[None]
        if dropped:
            _, origin = layer.unroll(inputs[:, :dropped], origin)
        self.states[env] = layer.unroll(inputs[:, dropped:], origin)[1].numpy(force=True)
        return rest(origin[0].numpy(force=True), trajectory.observations[dropped:])

    def _begin_next_episode(self, env: int) -> None:
        self._begin_episode(env, self.playing[env].number + len(self.playing))

    def _begin_episode(self, env: int, number: int) -> None:
        self.playing[env] = self.new_trajectory(number)
        self.playing[env].held_out = self.imitation.begin_episode(env) if self.imitation else False
        self.states[env] = 0

    def new_trajectory(self, number: int = 0) -> Trajectory:
        return Trajectory(np.zeros(self.states.shape[-1], np.float32), number=number)

    def abandon(self, env: int) -> None:
        self.waiting -= len(self.playing[env].actions)
        self._begin_next_episode(env)

    def policy(self) -> GreedyPolicy:
        network = self.average if self.settings.average_batches else self.network
        return GreedyPolicy(network, self.settings, self.context.spaces.action_space)

    def state(self) -> Tree:
        return {
            "learner": self.learner.state(),
            "average": weights_of(self.average),
            "states": self.states.copy(),
            "playing": [trajectory.state() for trajectory in self.playing],
            "finished": [trajectory.state() for trajectory in self.finished],
            "waiting": self.waiting,
            "last_batch": {name: column.copy() for name, column in self.last_batch.items()},
            "imitation": self.imitation and self.imitation.state(),
        }

    def load(self, state: Tree) -> None:
        self.learner.load(state["learner"])
        load_weights(self.average, state["average"])
        self.states = state["states"].copy()
        self.playing = [Trajectory.restore(trajectory) for trajectory in state["playing"]]
        self.finished = [Trajectory.restore(trajectory) for trajectory in state["finished"]]
        self.waiting, self.last_batch = state["waiting"], state["last_batch"]
        self.imitation = None
        if state["imitation"]:
            self.imitation = Imitation(state["imitation"]["teacher"], self.context, len(self.playing))
            self.imitation.load(state["imitation"])
        self._configure_learner()
