"""Policy gradient's settings, signals and presets."""

from typing import Annotated, Literal

from rlviz.config.agent import AgentSpec, Preset
from rlviz.config.footprint import WEIGHT_BYTES, Part, Sizes, batch_part, computed
from rlviz.config.settings import MOST_STEPS, Auto, Param, Settings
from rlviz.config.signals import Signal

Mode = Literal["full", "last_step", "truncated"]
IMITATION_STEPS = 10_000
GATES = 4


class PGSettings(Settings):
    learning_rate: float = 7e-3
    hidden: list[int] = [64]
    clip_value: float = 1.0

    head: Annotated[
        Literal["softmax", "sigmoid"], Param("A logit for each action, or one logit for the second of two actions.")
    ] = "softmax"
    recurrent: Annotated[Literal["none", "lstm", "gru"], Param("A layer that remembers earlier steps.")] = "none"
    recurrent_size: Annotated[int, Param("Units in the recurrent layer.", 1, 4_096)] = 32
    gradients: Annotated[
        Mode,
        Param(
            "With a recurrent layer: learn through the whole episode, from the last output of a sliding window, "
            "or within chunks that carry the state.",
            live=True,
        ),
    ] = "full"
    window: Annotated[int, Param("Steps in a last_step window or a truncated chunk.", 1, 1_000, live=True)] = 16
    history: Annotated[
        int,
        Param("Earlier steps of a long episode that an update reads again. Older ones leave a state.", 1, 100_000),
    ] = 1_000
    episodes_per_update: Annotated[
        int, Param("Finished episodes that make a batch; never fewer than num_envs.", 1, 100_000, live=True)
    ] = 4
    steps_per_update: Annotated[
        int | Auto,
        Param(
            "Steps that make a batch if the episodes take longer; auto is 64, or 1,000 without a learned value.",
            1,
            10**6,
            live=True,
        ),
    ] = "auto"
    baseline: Annotated[
        Literal["none", "standardized", "value"],
        Param("Measure returns against nothing, the batch's mean and deviation, or a learned value.", live=True),
    ] = "value"
    gae_lambda: Annotated[
        float, Param("With a learned value: 1 uses whole returns, less trusts the value sooner.", 0, 1, live=True)
    ] = 0.9
    value_weight: Annotated[float, Param("The weight of the value's error in the loss.", 0, 1_000, live=True)] = 0.5
    entropy_bonus: Annotated[
        float, Param("The reward for keeping the policy undecided.", 0, 10, live=True, slider=(0, 0.5))
    ] = 0.01
    imitate_steps: Annotated[
        int,
        Param(
            "In a run that `rlviz imitate` made: the step at which it drops its teacher for good and turns to reward.",
            0,
            MOST_STEPS,
            live=True,
        ),
    ] = 0

    def longest_batch(self, *, imitating: bool) -> int:
        if self.steps_per_update != "auto":
            return self.steps_per_update
        # Without a value to close them, returns are lost wherever a batch cuts an episode.
        return 64 if imitating or self.baseline == "value" else 1_000

    def footprint(self, sizes: Sizes) -> list[Part]:
        parts, activations = super().footprint(sizes), sizes.activations + sizes.inputs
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
        "The policy's term plus the value error, less the entropy bonus; with a teacher, the cross-entropy.",
    ),
    Signal(
        "policy_loss",
        "Policy loss",
        "−advantage × log π",
        "REINFORCE's own term, per step. Its gradient matters; its level need not fall.",
    ),
    Signal(
        "value_loss",
        "Value loss",
        "squared error",
        "The learned value's error, in units of the recent returns' variance.",
        log=True,
    ),
    Signal("entropy", "Entropy", "nats", "How undecided the policy is. At 0 it has stopped exploring."),
    Signal(
        "kl",
        "Change per update",
        "KL divergence",
        "How far each update moved the policy on its own batch. A spike often comes just before a collapse.",
        log=True,
    ),
    Signal(
        "explained_variance",
        "Explained variance",
        "share",
        "The share of the recent returns' variance that the value foresees: 1 is all, 0 is none.",
    ),
    Signal("value", "Value", "return", "The discounted return that the agent expects in the states that it meets."),
    Signal("batch_steps", "Batch size", "steps", "Steps behind each update."),
    Signal(
        "imitation_loss", "Imitation loss", "cross-entropy", "Against the teacher's actions, on steps learned from."
    ),
    Signal(
        "held_out_loss", "Held-out loss", "cross-entropy", "Against the teacher's actions, on steps never learned from."
    ),
    Signal(
        "imitation_accuracy",
        "Imitation accuracy",
        "accuracy",
        "Steps learned from where the student agrees with its teacher.",
    ),
    Signal(
        "held_out_accuracy",
        "Held-out accuracy",
        "accuracy",
        "Held-out steps where the student agrees with its teacher.",
    ),
)

MAZE = {
    "learning_rate": 3e-3,
    "gamma": 0.95,
    "hidden": [128, 128],
    "steps_per_update": 128,
    "gae_lambda": 0.8,
    "value_weight": 2.0,
    "entropy_bonus": 0.02,
    "eval_episodes": 1,
}
CHAIN = {"learning_rate": 0.02, "episodes_per_update": 16, "entropy_bonus": 0.02, "eval_every": 500, "eval_episodes": 1}
CUE = {
    "learning_rate": 3e-3,
    "hidden": [],
    "recurrent": "lstm",
    "gradients": "last_step",
    "window": 12,
    "entropy_bonus": 0.03,
    "eval_every": 1_000,
    "eval_episodes": 20,
}

PRESETS = {
    "maze": Preset(MAZE, "rlviz/Maze-v0", 200_000),
    "chain": Preset(CHAIN, "rlviz/Chain-v0", 20_000),
    "cue": Preset(CUE, "rlviz/Cue-v0", 15_000),
    "cartpole": Preset({"learning_rate": 3e-3, "steps_per_update": 32}, "CartPole-v1", 50_000),
}

SPEC = AgentSpec(
    "Policy gradient", "PolicyGradient", PGSettings, SIGNALS, PRESETS, offers=("policy",), headline=("loss", "entropy")
)
