"""Prioritized DQN's settings, signals and presets."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

from rlviz.core.config.agent_spec import ATARI, ATARI_RECORDING, GAMMAS, NO_STICKY_ACTIONS, AgentSpec, Preset
from rlviz.core.config.footprint import Part, Sizes, batch_part, observations_part
from rlviz.core.config.layer_types import Layer, Shape, default_layers
from rlviz.core.config.settings import AUTO, MOST_STEPS, Auto, BoolOrAuto, FloatOrAuto, IntOrAuto, Param
from rlviz.core.config.signals import ACTION_VALUES, Signal
from rlviz.core.config.value_settings import ValueSettings, ramp


def _by_action(name: str, usual: float, with_heads: float) -> Param:
    """A setting that DQN shares with NEC, with an "auto" that depends on whether the action has dimensions."""
    shared = ValueSettings.declarations()[name].param
    told = f"{shared.help} Auto is {usual:,}, or {with_heads:,} if the action has dimensions."
    return replace(shared, help=told, auto=(usual,), with_heads=with_heads)


class DQNSettings(ValueSettings):
    interventions: ClassVar[tuple[str, ...]] = ("forget",)
    from_rule: ClassVar[dict[str, Any]] = {
        "imitate_steps": 4_000,
        "epsilon_steps": 0,
        "epsilon_final": 0.1,
        "explore_hold": 1,
        "advantage_learning": 0.0,
    }

    hidden: list[int] = [128, 128]
    layer_norm: bool = True
    n_step: Annotated[IntOrAuto, _by_action("n_step", 5, with_heads=3)] = AUTO
    epsilon_final: Annotated[FloatOrAuto, _by_action("epsilon_final", 0.03, with_heads=0.1)] = AUTO
    epsilon_steps: Annotated[IntOrAuto, _by_action("epsilon_steps", 5_000, with_heads=2_000)] = AUTO
    explore_hold: int = 100
    batch_size: Annotated[
        IntOrAuto,
        Param(
            "Transitions in each update's minibatch; auto is 32 for images and 128 otherwise.",
            1,
            65_536,
            live=True,
            auto=(128, 32),
        ),
    ] = AUTO
    cut_on_explore: Annotated[
        BoolOrAuto,
        Param(
            "End an n-step return early at a non-greedy action, and bootstrap there; auto does, unless the action has "
            "dimensions.",
            live=True,
            auto=(True,),
            with_heads=False,
            before=False,
        ),
    ] = AUTO

    alpha: Annotated[
        float,
        Param(
            "The priority exponent α: how strongly priorities affect sampling. At 0, sampling is uniform.",
            0,
            2,
            live=True,
            slider=(0, 1),
        ),
    ] = 0.3
    beta: Annotated[
        float | Auto,
        Param(
            "The importance-sampling exponent β, from no correction of sampling's bias (0) to full correction (1); "
            "auto raises it from beta_start to 1.",
            0,
            1,
            live=True,
            slider=(0, 1),
        ),
    ] = "auto"
    beta_start: Annotated[float, Param("The value of β at step 0, when beta is auto.", 0, 1, live=True)] = 0.4
    beta_steps: Annotated[
        int,
        Param("Steps over which β rises linearly from beta_start to 1, when beta is auto.", 0, MOST_STEPS, live=True),
    ] = 100_000
    prioritization: Annotated[
        Literal["proportional", "rank", "weighted_loss"],
        Param(
            "How a priority is computed from the TD error: its absolute value (proportional), 1 over its rank (rank), "
            "or its square times the importance weight (weighted_loss).",
            live=True,
        ),
    ] = "proportional"
    td_loss: Annotated[
        Literal["huber", "squared"],
        Param("The loss on TD errors. Huber's loss limits the gradient of a large error.", live=True),
    ] = "huber"
    target_every: Annotated[
        IntOrAuto,
        Param(
            "Steps between copies of the network into the target network; auto is 200, or 100 if the action has "
            "dimensions.",
            1,
            MOST_STEPS,
            live=True,
            auto=(200,),
            with_heads=100,
        ),
    ] = AUTO
    double: Annotated[
        bool,
        Param("Double DQN: the online network picks the next action, and the target network values it.", live=True),
    ] = False
    clipped_double: Annotated[
        BoolOrAuto,
        Param(
            "The online and the target network each value the other's best next action, and the lower value counts; "
            "auto does this if the action has dimensions.",
            live=True,
            auto=(False,),
            with_heads=True,
            before=False,
        ),
    ] = AUTO
    dueling: Annotated[
        bool, Param("A dueling network: learn the state's value and each action's advantage separately.")
    ] = True
    noisy: Annotated[
        bool, Param("NoisyNet: explore by learned noise in the dense layers. Set epsilon to 0 to rely on it alone.")
    ] = False
    initial_q: Annotated[
        float,
        Param("The initial Q of every action. A good guess is a typical step's reward / (1 − γ).", -(10**9), 10**9),
    ] = 0.0
    clip_rewards: Annotated[
        bool, Param("Clip rewards to between −1 and 1 for learning. Q then estimates the clipped return.")
    ] = False

    advantage_learning: Annotated[
        FloatOrAuto,
        Param(
            "Advantage learning: lower each target by this share of the gap between the best Q and its action's Q, "
            "which widens the gaps; 0 is off, and auto is 0.8, or 0.5 if the action has dimensions.",
            0,
            1,
            live=True,
            auto=(0.8,),
            with_heads=0.5,
            before=0.0,
        ),
    ] = AUTO
    average_updates: Annotated[
        int,
        Param(
            "Greedy play uses a moving average of the weights over about this many updates; 0 is off.",
            0,
            10**9,
            live=True,
            before=0,
        ),
    ] = 100
    rule_margin: Annotated[
        float,
        Param(
            "In a run that starts from a rule, how much better another action's Q must be for the agent to leave the "
            "rule: this many typical TD errors for each nat by which the rule is less likely to take it. 0 ignores the "
            "rule.",
            0,
            1_000,
            live=True,
            log=True,
        ),
    ] = 0.15

    def beta_at(self, step: int) -> float:
        return ramp(self.beta_start, 1.0, step, self.beta_steps) if self.beta == "auto" else self.beta

    def scheduled(self, step: int) -> dict[str, float]:
        return {**super().scheduled(step), "beta": self.beta_at(step)}

    def unused(self) -> dict[str, str]:
        unused = {"double": "clipped_double takes its place"} if self.clipped_double is True else {}
        return super().unused() | unused | ({} if self.imitate_steps else {"rule_margin": "it starts from no rule"})

    def layers_for(self, shape: Shape) -> list[Layer]:
        return self.layers or default_layers(
            shape, self.hidden, self.convolutions, layer_norm=self.layer_norm, noisy=self.noisy
        )

    def footprint(self, sizes: Sizes) -> list[Part]:
        observations = observations_part(self.replay_capacity, sizes)
        return [*super().footprint(sizes), observations, batch_part(self.batch_size, sizes.activations)]


SIGNALS = (
    *ACTION_VALUES,
    Signal(
        "loss",
        "Loss",
        "weighted loss",
        "The mean loss on a minibatch's TD errors, after importance weighting.",
        log=True,
    ),
    Signal(
        "td_error",
        "TD error",
        "mean |error|",
        "The mean absolute difference between Q and its target, in the sampled transitions.",
        log=True,
    ),
    Signal("beta", "β", "β", "How fully importance weights correct the bias of prioritized sampling; 1 is fully."),
    Signal(
        "importance_weight",
        "Importance weight",
        "mean weight",
        "The mean importance weight in a minibatch, where the largest is 1. Weights scale the loss, so small ones "
        "shrink the update.",
    ),
    Signal(
        "q_ceiling",
        "Ceiling",
        "value",
        "An upper bound on the true Q: the return of repeating the replay's best transition for ever. A Q above "
        "it is overestimated.",
    ),
    Signal("transitions", "Transitions", "transitions", "Transitions in the replay."),
    Signal(
        "effective_sample_size",
        "Effective sample size",
        "transitions",
        "The size of a uniform replay that would repeat transitions as often (1 / Σ P²). If it equals the number "
        "stored, priorities have no effect.",
    ),
    Signal(
        "top_1_share", "Top 1%", "share of draws", "The share of samples that go to the likeliest 1% of transitions."
    ),
    Signal(
        "top_10_share", "Top 10%", "share of draws", "The share of samples that go to the likeliest 10% of transitions."
    ),
    Signal(
        "priority_staleness",
        "Priority staleness",
        "rank correlation",
        "The rank correlation between stored priorities and current TD errors. At 1 the priorities are up to "
        "date, and near 0 they are stale.",
    ),
    Signal(
        "rewarding_stored",
        "Rewarding, stored",
        "share",
        "The share of stored transitions that are rewarding: their reward is positive or above the median.",
    ),
    Signal("rewarding_drawn", "Rewarding, drawn", "share", "The chance that a sampled transition is rewarding."),
    Signal(
        "terminal_stored", "Terminal, stored", "share", "The share of stored transitions that reach a terminal state."
    ),
    Signal(
        "terminal_drawn", "Terminal, drawn", "share", "The chance that a sampled transition reaches a terminal state."
    ),
    Signal(
        "evicted_unseen",
        "Evicted unseen",
        "share",
        "The share of the transitions overwritten so far that were never sampled.",
    ),
    Signal(
        "held_out_accuracy",
        "Held-out accuracy",
        "accuracy",
        "In a run that starts from a rule, the share of the rule's choices that its copy predicts unseen.",
    ),
    Signal(
        "sigma",
        "Noise",
        "mean |σ|",
        "The mean scale of the noisy layers' learned noise. It shrinks where noise raises the loss.",
    ),
)

# These settings undo each way in which the defaults depart from the paper's algorithm.
PLAIN = {
    "layer_norm": False,
    "dueling": False,
    "n_step": 1,
    "cut_on_explore": False,
    "explore_hold": 1,
    "normalize_values": False,
    "advantage_learning": 0.0,
    "average_updates": 0,
    "double": True,
    "clipped_double": False,
    "alpha": 0.6,
}
PAPER = PLAIN | {
    "convolutions": "nature",
    "standardize": False,
    "standardize_pixels": False,
    "batch_size": 32,
    "learning_rate": 6.25e-5,
    "optimizer": "rmsprop",
    "hidden": [512],
    "replay_capacity": 1_000_000,
    "warmup": 50_000,
    "epsilon_final": 0.01,
    "epsilon_steps": 1_000_000,
    "beta_steps": 50_000_000,
    "target_every": 30_000,
    "clip_rewards": True,
    "eval_every": 250_000,
    "checkpoint_every": 1_000_000,
}

PAPER_NOTE = f"The paper's settings need about 10 GB of memory, and days on a GPU. {NO_STICKY_ACTIONS}"
# As in the paper's Blind Cliffwalk: random play, a linear Q, plain SGD and no importance weights.
CHAIN = PLAIN | {
    "hidden": [],
    "optimizer": "sgd",
    "learning_rate": 0.5,
    "gamma": 0.9,
    "warmup": 200,
    "batch_size": 8,
    "target_every": 20,
    "epsilon": 1.0,
    "beta": 0.0,
    "eval_every": 200,
    "eval_episodes": 1,
}

PRESETS = {
    "maze": Preset({"eval_every": 1_000, "eval_episodes": 1}, "rlviz/Maze-v0", 20_000),
    "chain": Preset(CHAIN, "rlviz/Chain-v0", 12_000),
    # DQN cannot remember the cue. This run is a short control that stays at chance.
    "cue": Preset({"eval_every": 1_000, "eval_episodes": 20}, "rlviz/Cue-v0", 10_000),
    "cartpole": Preset({}, "CartPole-v1", 20_000),
    "acrobot": Preset({}, "Acrobot-v1", 30_000),
    "mountaincar": Preset({"eval_every": 5_000}, "MountainCar-v0", 60_000),
    "lunarlander": Preset({"eval_every": 5_000}, "LunarLander-v3", 100_000),
    "atari": Preset(ATARI_RECORDING, ATARI, 100_000),
    "paper": Preset(PAPER, steps=50_000_000, note=PAPER_NOTE),
}

SPEC = AgentSpec(
    "Prioritized DQN",
    "DQN",
    DQNSettings,
    SIGNALS,
    PRESETS,
    offers=("priorities", "replay", "explain"),
    short_title="DQN",
    headline=("loss", "q"),
    first_grid={"alpha": "0, 0.6"},
    action_form="heads",
    search_space={"gamma": GAMMAS, "n_step": (1, 8), "learning_rate": (2e-4, 3e-3)},
    rule_search_space={"gamma": GAMMAS, "rule_margin": (0.02, 0.3), "n_step": (1, 8)},
)
