"""Neural Episodic Control: Algorithm 1 of Pritzel et al. 2017, "Neural Episodic Control" (arXiv 1703.01988).

    The paper, at each step t                          Here
    Receive sₜ, and compute its embedding h.           `act`, through `memory.recall`
    Estimate Q(sₜ, a) for each action a from Mₐ (1).   `act`, through `memory.recall`
    Choose aₜ ε-greedily.                              `act`
    Take aₜ, and receive the reward rₜ₊₁.              `observe`
    Append (h, Q⁽ᴺ⁾(sₜ, aₜ)) to Mₐₜ (3 and 4).         `_append`, N steps later or at the episode's end
    Append (sₜ, aₜ, Q⁽ᴺ⁾(sₜ, aₜ)) to the replay D.     `_append`
    Train on a random minibatch from D.                `learn` and `loss`

The numbers in brackets are the paper's equations. In `rlviz/memory`, the read (1) and the update of a stored value (4)
are in `entries.py`, and the weights (2) and the kernel (5) in `kernels.py`. The paper's p is the setting `neighbours`
(and k in our code), N is `n_step`, α is `write_rate`, and δ is `kernel_delta`.

rlviz adds three parts, which `parts.py` sets up once for a run: the source of the keys (`self.keys`), consolidation,
and a critic that is off by default. Its other departures are settings, and `config.PAPER` turns all of them off. The
largest are `learn_from`, which changes the training target, and `exact_recall`, which skips (1) for a stored state.

Even with `PAPER`, the nearest-neighbour search is exact, a state is recognised by its observation and not by its key, a
write uses the key that the encoder gives at that moment, and the stored keys and values learn by plain SGD.
"""

from functools import partial

import numpy as np
from torch import Tensor
from torch.nn import functional

from rlviz.agents.base import Context
from rlviz.agents.exploration import Explorer
from rlviz.agents.nec.config import NECSettings
from rlviz.agents.nec.memory import EpisodicMemory, Experience, Recall
from rlviz.agents.nec.parts import choose_parts
from rlviz.agents.nec.policy import RecallPolicy
from rlviz.agents.nec.replay import Batch, Replay
from rlviz.agents.nstep import NStepReturn, NStepWindow
from rlviz.core.tree import Tree
from rlviz.envs import Step
from rlviz.memory.entries import read
from rlviz.nn.learner import replayed

MEASURED_EVERY = 10
"""Steps between measurements of the signals that come from acting."""


class NEC:
    def __init__(self, settings: NECSettings, context: Context) -> None:
        self.settings, self.context = settings, context
        self.memory = EpisodicMemory(settings, context)
        """M in the paper: a differentiable neural dictionary (DND) for each action."""
        self.replay = Replay(self.memory)
        """D in the paper."""
        self.keys, self.consolidation, self.critic = choose_parts(self.memory, self.replay)
        self.learner = self.keys.learner
        self.explorer = Explorer(settings.num_envs, context.rng)
        self._windows = [NStepWindow() for _ in range(settings.num_envs)]
        """For each environment, the steps that still wait for their N rewards."""
        self._acted: list[tuple[int, int, int, int]] = []
        """For each environment, the first fields of its `Experience`: observation, action, step and episode."""

    def configure(self, settings: NECSettings) -> None:
        self.keys.configure(settings)
        self.memory.configure(settings)
        self.settings = settings

    def act(self, observations: np.ndarray, masks: np.ndarray, advice: np.ndarray | None = None) -> np.ndarray:
        context, settings = self.context, self.settings
        recall = self.memory.recall(observations)
        self.memory.touch(recall)
        epsilon = settings.epsilon_at(context.step)
        if advice is None:
            q, preferences = recall.q, self._preferences(recall, masks)
        else:  # While the agent imitates a rule, that rule's action counts as the best.
            q = preferences = (np.arange(masks.shape[1]) == advice[:, None]).astype(np.float64)
        actions = self.explorer.choose(preferences, masks, epsilon, settings.explore_hold)
        best_q, values = np.where(masks, q, -np.inf).max(1), self.memory.state_values(recall, masks)
        self._acted = []
        for env, window in enumerate(self._windows):
            # max Q of this state completes the return of the step N steps ago. With `cut_on_explore`, an exploratory
            # action completes every waiting return early, so that none of them includes that action's consequences.
            explores = settings.cut_on_explore and q[env, actions[env]] < best_q[env]
            state = self.memory.store.add(observations[env])
            self._append(window.pop_ready(1 if explores else settings.n_step, settings.gamma), state, values[env])
            self._acted.append((state, int(actions[env]), context.step, context.episode))
        if context.step % MEASURED_EVERY < len(actions):
            self._measure(recall, values)
        return actions

    def observe(self, step: Step) -> None:
        context, settings = self.context, self.settings
        for env, window in enumerate(self._windows):
            reward, terminated, mask = float(step.rewards[env]), bool(step.terminated[env]), step.next_masks[env]
            successor = self.memory.store.add(step.next_observations[env])
            window.push(list(Experience(*self._acted[env], reward, successor, terminated, mask.tolist())), reward)
            self.explorer.observe(env, reward, over=terminated or step.truncated[env])
            if terminated:
                self._append(window.flush(settings.gamma, terminated=True), successor, 0.0)
            elif step.truncated[env]:  # A time limit is no true ending, so the last state's value still counts.
                final = self.memory.recall(step.next_observations[env, None])
                self._append(window.flush(settings.gamma), successor, self.memory.state_values(final, mask)[0])
        self.memory.store.tidy(self._held_handles)

        if context.step >= settings.warmup and len(self.replay):
            for _ in range(context.due(settings.train_every)):
                with context.meter.timing("update"):
                    self.keys.train(self.learn)

        # Algorithm 1 ends here. Refitting the keys and consolidation are additions.
        if self.keys.refit_due():
            with context.meter.timing("update"), context.busy("re-encoding"):
                self.keys.refit(self.replay.sample_observations())
                self.reencode()
        if context.due(settings.consolidate_every):
            with context.meter.timing("update"), context.busy("consolidating"):
                context.meter.add("consolidation_shift", self.consolidation(self.memory))

    def _append(self, returns: list[NStepReturn], last_state: int, last_value: float) -> None:
        """Complete these steps' N-step returns with the value of `last_state` (3), and append them to M and to D."""
        if not returns:
            return
        steps = [Experience(*one.item) for one in returns]
        targets = [one.rewards + one.discount * float(last_value) for one in returns]
        targets = self.critic.targets(steps, returns, last_state, targets)  # Without a critic they stay as they are.
        written = self.memory.write(steps, targets)  # A state that M already holds moves towards its target (4).
        self.replay.extend(steps, targets, written)

    def learn(self) -> None:
        """One gradient step on the encoder's weights, and on the keys and values of the minibatch's neighbours."""
        batch, rows = self.replay.minibatch()
        # `partial` drops the mark `@replayed`, since a user's kernel may do what a replayed loss must not.
        loss = partial(self.loss) if callable(self.memory.kernel.kind) else self.loss
        key_gradient, value_gradient = self.learner.minimize(loss, batch, gradients_for=("keys", "values"))
        if rate := self.settings.memory_learning_rate:
            # The loss is divided by unit², which is undone for the values, so that they move in the rewards' own unit.
            self.memory.dnd.descend(rows, key_gradient, value_gradient * batch.unit.item() ** 2, rate)

    @replayed  # A fast path for the update, which has nothing to do with the replay buffer.
    def loss(self, batch: Batch) -> tuple[Tensor]:
        """The squared error between each step's target and the Q that its neighbours give it (1, 2 and 5).

        With `learn_from=replay` this is the paper's loss. By default the target is instead the value of the step's own
        entry, which is left out of its neighbours, and those neighbours are encoded afresh.
        """
        queries, keys = self.memory.network(batch.observations), batch.keys
        if batch.has_observation is not None:  # That is, with `learn_from=entries`.
            queries, fresh_keys = queries.split([len(keys), len(queries) - len(keys)])
            # A straight-through gradient: the fresh key is used, and both it and the stored key get the gradient.
            keys = keys + (fresh_keys.view_as(keys) - keys.detach()) * batch.has_observation[..., None]
        q, _, _ = read(queries, keys, batch.values, batch.missing, self.memory.kernel)
        return (functional.mse_loss(q[:, 0] / batch.unit, batch.targets / batch.unit),)

    # What follows is bookkeeping, apart from `_preferences`: signals, interventions and checkpoints.

    def _preferences(self, recall: Recall, masks: np.ndarray) -> np.ndarray:
        """Q for the allowed actions. With `try_untried`, a state that was met before offers only its untried ones."""
        if self.settings.try_untried and (tried := recall.own >= 0).any():
            untried = masks & ~tried & tried.any(1, keepdims=True)
            masks = np.where(untried.any(1, keepdims=True), untried, masks)
        return np.where(masks, recall.q, -np.inf)

    def _measure(self, recall: Recall, best_q: np.ndarray) -> None:
        meter, found = self.context.meter, recall.rows[..., 0] >= 0
        meter.add("q", best_q.mean())
        meter.add("epsilon", self.settings.epsilon_at(self.context.step))
        if (weighed := recall.weights.any(-1)).any():
            weights = recall.weights[weighed] / recall.weights[weighed].sum(-1, keepdims=True)
            meter.add("effective_neighbours", np.prod(weights**-weights, axis=-1).mean())
        if found.any():
            meter.add("neighbour_distance", np.sqrt(recall.distances[found][:, 0]).mean())

    def _held_handles(self) -> np.ndarray:
        """The handles of all stored observations that are still needed. The store frees the others."""
        steps = [Experience(*item) for window in self._windows for item in window.items]
        waiting = np.array([(step.observation, step.successor) for step in steps], np.int64).ravel()
        held = self.memory.held_handles(), self.replay.rows["observation"], waiting, self.critic.held_handles()
        return np.concatenate(held)

    def forget(self, ids: np.ndarray) -> None:
        self.memory.forget(ids)
        self.critic.forget(self.replay.slots_of(ids))

    def reencode(self) -> None:
        self.memory.reencode()

    def abandon(self, env: int) -> None:
        self._windows[env] = NStepWindow()
        self.explorer.let_go(env)

    def policy(self) -> RecallPolicy:
        return RecallPolicy(self.memory)

    def state(self) -> Tree:
        return {
            "learner": self.learner.state(),
            "memory": self.memory.state(),
            "replay": self.replay.state(),
            "explorer": self.explorer.state(),
            "windows": [window.state() for window in self._windows],
        } | self.critic.state()

    def load(self, state: Tree) -> None:
        self.learner.load(state["learner"])
        self.memory.load(state["memory"])
        self.replay.load(state["replay"])
        self.critic.load(state)
        self.configure(self.settings)  # Which networks learn can depend on the state that was just loaded.
        self.explorer.load(state["explorer"])
        for window, saved in zip(self._windows, state["windows"], strict=True):
            window.load(saved)
