"""Policy gradient's settings, signals and presets."""

from math import prod
from typing import Annotated, Any, ClassVar, Literal, Self

from rlviz.core.config.agent_spec import ATARI, ATARI_RECORDING, GAMMAS, AgentSpec, Preset
from rlviz.core.config.footprint import WEIGHT_BYTES, Part, Sizes, batch_part, computed
from rlviz.core.config.layer_types import Observed
from rlviz.core.config.settings import AUTO, Auto, FloatOrAuto, Param, Settings
from rlviz.core.config.signals import Signal

Mode = Literal["full", "last_step", "truncated"]
IMITATION_STEPS = 10_000
SHORT_BATCH = 64
GATES = 4
MEASURED = "It is the cross-entropy for choices, and the distance for real numbers."
AGREEING = "Each dimension counts alone, and a real number agrees within 5% of its range."


class PGSettings(Settings):
    from_rule: ClassVar[dict[str, Any]] = {
        "imitate_steps": 8_000,
        # A policy that is good already has more to lose from noise, so it explores less and takes smaller steps.
        "initial_deviation": 0.1,
        "learning_rate": 3e-4,
        "epochs": 8,
        # Far-off rewards mostly reflect what the agent cannot control, such as the season, and mislead its value.
        "gamma": 0.96,
        "gae_lambda": 0.8,
    }

    learning_rate: Annotated[
        FloatOrAuto,
        Param(
            "The optimiser's step size; auto is 0.0015, or 0.0004 for real actions.",
            0,
            10,
            live=True,
            slider=(1e-6, 1e-1),
            log=True,
            auto=(1.5e-3,),
            with_reals=4e-4,
        ),
    ] = AUTO
    clip_value: float = 1.0

    head: Annotated[
        Literal["softmax", "sigmoid"],
        Param(
            "The policy's output where it chooses: a softmax over a logit for each action, or a sigmoid of one logit, "
            "which needs exactly two actions."
        ),
    ] = "softmax"
    initial_deviation: Annotated[
        float,
        Param(
            "For real actions, the standard deviation that exploration starts with, as a share of half each "
            "dimension's range.",
            1e-3,
            10,
        ),
    ] = 0.6
    recurrent: Annotated[
        Literal["none", "lstm", "gru"],
        Param("A recurrent layer, which lets the policy remember earlier steps of the episode."),
    ] = "none"
    recurrent_size: Annotated[int, Param("Units in the recurrent layer.", 1, 4_096)] = 32
    gradients: Annotated[
        Mode,
        Param(
            "How a recurrent layer backpropagates through time: through the whole episode (full), from the last "
            "output of a sliding window (last_step), or within chunks that pass the state on (truncated).",
            live=True,
        ),
    ] = "full"
    window: Annotated[
        int,
        Param(
            "Steps in the sliding window when gradients is last_step, or in each chunk when it is truncated.",
            1,
            1_000,
            live=True,
        ),
    ] = 16
    history: Annotated[
        int,
        Param(
            "With a recurrent layer, how many earlier steps of an unfinished episode the next update reads again. "
            "Older steps are kept only as a recurrent state.",
            1,
            100_000,
        ),
    ] = 1_000
    episodes_per_update: Annotated[
        int,
        Param(
            "Learn from a batch once this many episodes have finished, or num_envs if that is more.",
            1,
            100_000,
            live=True,
        ),
    ] = 32
    steps_per_update: Annotated[
        int | Auto,
        Param(
            "Learn from a batch after this many steps even if too few episodes have finished; auto is about 1,000, or "
            "64 with one epoch and a learned value. While imitating, it is at most 64.",
            1,
            10**6,
            live=True,
        ),
    ] = "auto"
    epochs: Annotated[int, Param("Training passes over each batch.", 1, 1_000, live=True, before=1)] = 12
    clip_range: Annotated[
        float,
        Param(
            "PPO's clip range: a step gives no more gradient once its probability ratio has improved this far from 1. "
            "At 0 the loss is REINFORCE's.",
            0,
            10,
            live=True,
            before=0.0,
        ),
    ] = 0.2
    minibatch_size: Annotated[
        int,
        Param(
            "Steps in each minibatch. At 0, or with a recurrent layer, each update uses the whole batch.",
            0,
            10**6,
            live=True,
            before=0,
        ),
    ] = 128
    normalize_advantages: Annotated[
        bool,
        Param(
            "Standardise the advantages over each batch. It applies when baseline is value.", live=True, before=False
        ),
    ] = True
    average_batches: Annotated[
        int,
        Param(
            "Greedy play uses a moving average of the weights over about this many batches; 0 is off.",
            0,
            10**6,
            live=True,
            before=0,
        ),
    ] = 8
    baseline: Annotated[
        Literal["none", "standardized", "value"],
        Param(
            "How returns become advantages: unchanged (none), standardised over the batch (standardized), or less a "
            "learned value function (value).",
            live=True,
        ),
    ] = "value"
    repeats: Annotated[
        int,
        Param(
            "Play each training episode this many times from the same seed, and judge each step against the other "
            "tries, in place of a baseline. It helps where outside data, such as prices, decides most of the return.",
            1,
            64,
        ),
    ] = 1
    gae_lambda: Annotated[
        FloatOrAuto,
        Param(
            "GAE's λ: 1 uses Monte Carlo returns, and lower values bootstrap more from the learned value; auto is "
            "0.96, or 0.9 with a recurrent layer.",
            0,
            1,
            live=True,
        ),
    ] = AUTO
    value_weight: Annotated[
        float, Param("The coefficient of the value loss in the total loss.", 0, 1_000, live=True)
    ] = 1.0
    entropy_bonus: Annotated[
        float,
        Param(
            "The coefficient of the entropy bonus. A higher one keeps the policy exploring.",
            0,
            10,
            live=True,
            slider=(0, 0.5),
        ),
    ] = 0.002

    def resolved(self, observed: Observed) -> Self:
        if self.repeats > 1 and self.baseline != "standardized":
            return self.model_copy(update={"baseline": "standardized"}).resolved(observed)
        if self.gae_lambda == AUTO:
            return self.model_copy(update={"gae_lambda": 0.96 if self.recurrent == "none" else 0.9}).resolved(observed)
        return super().resolved(observed)

    def seed_repeats(self) -> int:
        return self.repeats

    def unused(self) -> dict[str, str]:
        unused = super().unused()
        if self.repeats > 1:
            of_value = "baseline", "gae_lambda", "value_weight", "normalize_advantages"
            unused |= dict.fromkeys(of_value, "it compares the repeats of each episode, and learns no value")
        if self.recurrent == "none":
            return unused | dict.fromkeys(("gradients", "window"), "it has no recurrent layer (recurrent=none)")
        return unused | {"minibatch_size": "a recurrent layer takes each batch whole"}

    def longest_batch(self, *, imitating: bool) -> int:
        """The most steps that a batch may have: `steps_per_update`, with "auto" replaced by a number."""
        if imitating:  # Batches of the size that suits PPO would leave too few updates to copy the teacher.
            return min(SHORT_BATCH, self.longest_batch(imitating=False))
        if self.steps_per_update != "auto":
            return self.steps_per_update
        # Without a value to bootstrap from, a batch that ends in mid-episode truncates its returns, so keep it long.
        if self.baseline != "value":
            return 1_000
        return SHORT_BATCH if self.epochs == 1 else 1_024

    def footprint(self, sizes: Sizes) -> list[Part]:
        parts, activations = super().footprint(sizes), sizes.activations + prod(sizes.shape)
        if self.recurrent != "none":
            gates = GATES * self.recurrent_size
            parts.append(computed(WEIGHT_BYTES * gates * (sizes.width + self.recurrent_size)))
            activations += (sizes.width + gates) * (self.window if self.gradients == "last_step" else 1)
        steps = min(self.longest_batch(imitating=False), sizes.steps) + self.num_envs
        return [*parts, batch_part(steps, activations)]


SIGNALS = (
    Signal(
        "loss",
        "Loss",
        "loss",
        "The policy loss plus the weighted value loss, less the entropy bonus. While imitating, the "
        "imitation loss takes the place of the policy loss and the bonus.",
    ),
    Signal(
        "policy_loss",
        "Policy loss",
        "−advantage × log π",
        "The policy's term of the loss: PPO's, or REINFORCE's if clip_range is 0. Only its gradient matters, so "
        "it need not fall.",
    ),
    Signal(
        "value_loss",
        "Value loss",
        "squared error",
        "The learned value's squared error, divided by the variance of recent returns.",
        log=True,
    ),
    Signal(
        "entropy",
        "Entropy",
        "nats",
        "How random the policy's actions are. A policy that chooses is deterministic at 0, and has stopped exploring. "
        "For real actions it goes on falling below 0.",
    ),
    Signal(
        "kl",
        "Change per update",
        "KL divergence",
        "The KL divergence between the policy before and after learning from a batch. A spike often comes just "
        "before the return collapses.",
        log=True,
    ),
    Signal(
        "explained_variance",
        "Explained variance",
        "share",
        "The share of the returns' variance that the learned value predicts: 1 is all, 0 is none.",
    ),
    Signal("value", "Value", "return", "The discounted return that the agent expects in the states that it visits."),
    Signal("batch_steps", "Batch size", "steps", "Environment steps in each batch."),
    Signal(
        "imitation_loss",
        "Imitation loss",
        "loss",
        f"How far the policy is from the teacher's actions, on the steps that are trained on. {MEASURED}",
    ),
    Signal(
        "held_out_loss",
        "Held-out loss",
        "loss",
        f"How far the policy is from the teacher's actions, on episodes that are never trained on. {MEASURED}",
    ),
    Signal(
        "imitation_accuracy",
        "Imitation accuracy",
        "accuracy",
        f"The share of the training steps in which the student picks the teacher's action. {AGREEING}",
    ),
    Signal(
        "held_out_accuracy",
        "Held-out accuracy",
        "accuracy",
        f"The share of the held-out steps in which the student picks the teacher's action. {AGREEING}",
    ),
)

ONE_STEP = {"epochs": 1, "clip_range": 0.0, "minibatch_size": 0, "normalize_advantages": False, "average_batches": 0}
"""Settings that replace PPO's epochs with one plain gradient step for each batch."""
# With one step for each batch, the agent learns the cue only if that step's gradient reaches back to it.
CUE = ONE_STEP | {
    "learning_rate": 3e-3,
    "hidden": [],
    "episodes_per_update": 4,
    "value_weight": 0.5,
    "entropy_bonus": 0.03,
    "recurrent": "lstm",
    "gradients": "last_step",
    "window": 12,
    "eval_every": 1_000,
    "eval_episodes": 20,
}

PRESETS = {
    "maze": Preset({"eval_episodes": 1}, "rlviz/Maze-v0", 100_000),
    "chain": Preset({"eval_every": 500, "eval_episodes": 1}, "rlviz/Chain-v0", 20_000),
    "cue": Preset(CUE, "rlviz/Cue-v0", 15_000),
    "cartpole": Preset({}, "CartPole-v1", 50_000),
    "lunarlander": Preset({"eval_every": 5_000}, "LunarLander-v3", 150_000),
    "atari": Preset(ATARI_RECORDING, ATARI, 100_000),
}

SPEC = AgentSpec(
    "Policy gradient",
    "PolicyGradient",
    PGSettings,
    SIGNALS,
    PRESETS,
    offers=("policy",),
    headline=("loss", "entropy"),
    action_form="reals",
    search_space={"gamma": GAMMAS, "learning_rate": (1e-4, 3e-3), "gae_lambda": (0.3, 0.98)},
    rule_search_space={"gamma": (0.9, 0.998), "learning_rate": (1e-4, 1e-3), "repeats": [1, 4]},
)
