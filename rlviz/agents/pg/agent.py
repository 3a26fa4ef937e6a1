"""Policy gradient: play a batch of steps, then take one REINFORCE step on it."""

import numpy as np
import torch
from torch import Tensor

from rlviz.accel.arrays import as_tensor, host_copy, on_host
from rlviz.agents.base import Context, best_allowed
from rlviz.agents.pg.config import PGSettings
from rlviz.agents.pg.imitation import Imitation
from rlviz.agents.pg.losses import advantages_of, discounted_returns, divergence, entropy, loss_terms
from rlviz.agents.pg.network import PolicyNetwork, log_probabilities
from rlviz.agents.pg.policy import GreedyPolicy
from rlviz.agents.pg.recurrent import read
from rlviz.agents.pg.rollout import Batch, Trajectory
from rlviz.envs import Step
from rlviz.nn.learner import Learner, may_diverge
from rlviz.tree import Tree

SHOWN_STEPS = 256
"""How much of the last batch is kept to be looked at."""
KL_EVERY = 100
"""An update's divergence takes a second forward pass, so of many small batches only one in this many steps gets it."""


class PolicyGradient:
    def __init__(self, settings: PGSettings, context: Context) -> None:
        self.settings, self.context = settings, context
        self.network = PolicyNetwork(settings, context.spaces, context.rng)
        self.learner = Learner(self.network, settings, context.device, context.meter)
        self.states = self.network.initial_state(settings.num_envs)
        """Each environment's recurrent state."""
        self.playing = [self.new_track() for _ in range(settings.num_envs)]
        self.finished: list[Trajectory] = []
        self.waiting = 0
        """Steps played since the last update."""
        self.last_batch: dict[str, np.ndarray] = {}
        self.imitation: Imitation | None = None

    def imitate(self, teacher: Tree) -> None:
        """Learn a teacher's actions until `imitate_steps`, and from reward only after that. Call it before acting."""
        self.imitation = Imitation(teacher, self.context, len(self.playing))
        for env in range(len(self.playing)):
            self._begin_episode(env)

    def configure(self, settings: PGSettings) -> None:
        self.learner.configure(settings)
        old, self.settings = self.settings, settings
        if self.network.recurrent is not None and (old.gradients, old.window) != (settings.gradients, settings.window):
            # The waiting steps were chosen by a policy that saw other things, so they are dropped.
            self.network.configure(settings)
            self._begin_batch()

    def act(self, observations: np.ndarray, masks: np.ndarray) -> np.ndarray:
        logits, _, states = self.network.infer(observations, self.states)
        logits, self.states = on_host(logits), as_tensor(states)
        # The largest of the logits plus Gumbel noise is a draw from their softmax.
        actions = best_allowed(logits + self.context.rng.gumbel(size=logits.shape), masks)
        labels = self.imitation.labels(observations, masks) if self.imitation else actions
        for env, trajectory in enumerate(self.playing):
            trajectory.observations.append(observations[env])
            trajectory.masks.append(masks[env])
            trajectory.logits.append(logits[env])
            trajectory.actions.append(labels[env])
        return actions

    def observe(self, step: Step) -> None:
        for env, trajectory in enumerate(self.playing):
            trajectory.rewards.append(step.rewards[env])
            trajectory.successor = step.next_observations[env]
            if step.terminated[env] or step.truncated[env]:
                trajectory.terminated = bool(step.terminated[env])
                self.finished.append(trajectory)
                self._begin_episode(env)
        self.waiting += len(self.playing)
        settings, imitating = self.settings, self.imitation is not None
        graduates = imitating and self.context.step >= settings.imitate_steps
        episodes, steps = (
            max(settings.episodes_per_update, settings.num_envs),
            settings.longest_batch(imitating=imitating),
        )
        if len(self.finished) >= episodes or self.waiting >= steps or graduates:
            with self.context.meter.timing("update"):
                self._update([trajectory for trajectory in self.finished + self.playing if trajectory.actions])
        if graduates:
            self.imitation = None

    @may_diverge
    def _update(self, trajectories: list[Trajectory]) -> None:
        if self.imitation:
            self._imitate(self.imitation, trajectories)
        else:
            self._reinforce(Batch(trajectories))
        self._begin_batch()

    def _reinforce(self, batch: Batch) -> None:
        network, settings = self.network, self.settings
        with self.learner.training():
            hidden = self.read(batch)
            values = network.value.returns(hidden)
            returns = discounted_returns(batch, values, settings)
            if settings.baseline == "value":
                network.value.follow(returns)
            _, spread = network.value.units()
            advantages = advantages_of(returns, values, settings.baseline, spread)
            terms = loss_terms(network, hidden[: len(batch)], batch, returns, advantages)
            self.learner.step(terms.total(settings).mean())
        network.features.blend(batch.acted_on)

        meter, columns = self.context.meter, {"returns": returns, "advantages": advantages}
        meter.add("policy_loss", terms.policy_loss.detach().mean())
        if settings.baseline == "value":
            columns["values"] = values = values[: len(batch)]
            meter.add("value_loss", terms.value_loss.detach().mean())
            meter.add("value", values.mean())
            # One short batch may hardly vary, so the errors are held against the recent returns' variance.
            if returns.std():
                meter.add("explained_variance", 1 - advantages.var())
        self._record(batch, columns)

    def _imitate(self, imitation: Imitation, trajectories: list[Trajectory]) -> None:
        if held_out := [trajectory for trajectory in trajectories if trajectory.held_out]:
            batch = Batch(held_out)
            imitation.score("held_out", self.context.tensor(batch.logits), batch)
        if fresh := [trajectory for trajectory in trajectories if not trajectory.held_out]:
            batch = imitation.rehearse(fresh)
            with self.learner.training():
                logits = self.network.logits(self.read(batch)[: len(batch)])
                self.learner.step(imitation.score("imitation", logits, batch))
            batch = Batch(fresh)
            self.network.features.blend(batch.acted_on)
            self._record(batch, {})

    def read(self, batch: Batch) -> Tensor:
        """What the heads read for each decision of a batch, and then for each trajectory's successor."""
        tensor, layer = self.context.tensor, self.network.recurrent
        inputs = self.network.embed(tensor(batch.observations))
        if layer is None:
            return inputs[tensor(batch.rows)]
        mode, window = self.settings.gradients, self.settings.window
        return read(layer, mode, window, inputs[tensor(batch.layout)], tensor(batch.origins), tensor(batch.wanted))

    @torch.no_grad()
    def _record(self, batch: Batch, columns: dict[str, np.ndarray]) -> None:
        """Measure an update that has just been made, and keep the end of its batch to be looked at."""
        meter, masks = self.context.meter, self.context.tensor(batch.masks)
        played = log_probabilities(self.context.tensor(batch.logits), masks)
        meter.add("batch_steps", len(batch))
        meter.add("entropy", entropy(played).mean())
        if self.settings.record == "full" and (
            self.learner.updates == 1 or self.context.step % KL_EVERY < self.waiting
        ):
            updated = log_probabilities(self.network.logits(self.read(batch)[: len(batch)]), masks)
            meter.add("kl", divergence(played, updated).mean())
        columns = columns | {
            "observations": batch.acted_on,
            "probabilities": host_copy(played.exp()),
            "actions": batch.actions,
            "tracks": batch.wanted[0, : len(batch)],
        }
        self.last_batch = {name: column[-SHOWN_STEPS:] for name, column in columns.items()}

    def _begin_batch(self) -> None:
        self.finished, self.waiting = [], 0
        self.states = self.network.initial_state(len(self.playing))
        self.playing = [self._catch_up(env, trajectory) for env, trajectory in enumerate(self.playing)]

    @torch.no_grad()
    def _catch_up(self, env: int, trajectory: Trajectory) -> Trajectory:
        """Read an unfinished episode again with the new weights, so that acting agrees with the next update.

        Returns the trajectory to go on with. It holds no more of the past than that update will need.
        """
        network, layer, window = self.network, self.network.recurrent, self.settings.window
        if layer is None or not trajectory.observations:
            return Trajectory(trajectory.origin, held_out=trajectory.held_out)
        inputs = network.embed(self.context.tensor(np.array(trajectory.observations)))[None]
        if network.sliding:
            state = network.initial_state(1)
            for step in inputs[:, -window:].unbind(1):
                _, state = network.remember(step, state)
            self.states[env] = state[0]
            return Trajectory(self.new_track().origin, trajectory.observations[-window:], held_out=trajectory.held_out)
        # Whole windows are dropped, so that truncated chunks keep their places in the episode.
        dropped = max(0, len(trajectory.observations) - self.settings.history) // window * window
        origin = self.context.tensor(trajectory.origin)[None]
        if dropped:
            _, origin = layer.unroll(inputs[:, :dropped], origin)
        self.states[env] = layer.unroll(inputs[:, dropped:], origin)[1]
        return Trajectory(host_copy(origin[0]), trajectory.observations[dropped:], held_out=trajectory.held_out)

    def _begin_episode(self, env: int) -> None:
        self.playing[env] = self.new_track()
        self.playing[env].held_out = self.imitation.begin_episode(env) if self.imitation else False
        if self.network.recurrent is not None:
            self.states[env].zero_()

    def new_track(self) -> Trajectory:
        return Trajectory(np.zeros(self.states.shape[-1], np.float32))

    def abandon(self, env: int) -> None:
        self.waiting -= len(self.playing[env].actions)
        self._begin_episode(env)

    def policy(self) -> GreedyPolicy:
        return GreedyPolicy(self.network, self.settings)

    def state(self) -> Tree:
        return {
            "learner": self.learner.state(),
            "states": host_copy(self.states),
            "playing": [trajectory.state() for trajectory in self.playing],
            "finished": [trajectory.state() for trajectory in self.finished],
            "waiting": self.waiting,
            "last_batch": {name: column.copy() for name, column in self.last_batch.items()},
            "imitation": self.imitation and self.imitation.state(),
        }

    def load(self, state: Tree) -> None:
        self.learner.load(state["learner"])
        self.states = self.context.tensor(state["states"]).clone()
        self.playing = [Trajectory.restore(trajectory) for trajectory in state["playing"]]
        self.finished = [Trajectory.restore(trajectory) for trajectory in state["finished"]]
        self.waiting, self.last_batch = state["waiting"], state["last_batch"]
        self.imitation = None
        if state["imitation"]:
            self.imitation = Imitation(state["imitation"]["teacher"], self.context, len(self.playing))
            self.imitation.load(state["imitation"])
