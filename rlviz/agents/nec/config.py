"""Neural Episodic Control's settings and presets."""

from itertools import pairwise
from math import prod
from typing import Annotated, Any, ClassVar, Literal, Self

from rlviz.agents.nec.signals import SIGNALS
from rlviz.core.config.agent_spec import ATARI, ATARI_RECORDING, GAMMAS, NO_STICKY_ACTIONS, AgentSpec, Preset
from rlviz.core.config.footprint import (
    FLOAT,
    ROW_BYTES,
    SLOT_BYTES,
    WEIGHT_BYTES,
    Part,
    Sizes,
    batch_part,
    computed,
    observations_part,
    table_part,
)
from rlviz.core.config.layer_types import Observed, Shape, is_picture
from rlviz.core.config.settings import AUTO, MOST_STEPS, Auto, FloatOrAuto, IntOrAuto, Param
from rlviz.core.config.value_settings import ValueSettings
from rlviz.memory.user_rules import EVICTIONS, KERNELS

OF_UPDATES = (
    "learning_rate",
    "memory_learning_rate",
    "warmup",
    "train_every",
    "batch_size",
    "clip_method",
    "clip_value",
)
"""The live settings that only gradient updates read."""

CRITIC_FROM = 10_000
"""The memory alone learns an easy task sooner, so a critic that is asked for joins only at this step."""


class NECSettings(ValueSettings):
    interventions: ClassVar[tuple[str, ...]] = ("forget", "reencode")
    from_rule: ClassVar[dict[str, Any]] = {
        "imitate_steps": 4_000,
        "pessimistic": True,
        "prior_weight": 3.0,
        "learning_rate": 3e-3,
        "epsilon_steps": 0,
        "epsilon_final": 0.03,
        "try_untried": False,
        "action_bins": 9,  # Rounding a rule's actions to 5 values often costs more than there is to gain.
    }

    learning_rate: float = 3e-4
    hidden: list[int] = [64]
    train_every: int = 8
    warmup: int = 100
    n_step: Annotated[
        IntOrAuto,
        Param(
            "N in the N-step return: how many rewards are summed before max Q stands in for the rest.",
            1,
            10_000,
            live=True,
            auto=(10, 30, 5),
        ),
    ] = AUTO
    epsilon_final: Annotated[
        FloatOrAuto,
        Param("The chance of a random action once ε has finished falling from 1.", 0, 1, live=True, auto=(0.1, 0.02)),
    ] = AUTO
    epsilon_steps: int = 1_000
    eval_every: int = 1_000

    memory_capacity: Annotated[int, Param("How many entries the memory holds for each action.", 1, 10**9)] = 100_000
    eviction: Annotated[
        str,
        Param(
            "Which entry leaves a full memory: the least recently used (lru), the oldest, the one with the fewest hits "
            "for its age (hit_rate), a random one, or one that your function scores lowest. kmeans merges near keys.",
            live=True,
            built_in=EVICTIONS,
        ),
    ] = "lru"
    observation_budget: Annotated[
        int | Auto,
        Param(
            "How many entries may keep their observation; auto is 2 GB of observations. Entries without one are "
            "never re-encoded or consolidated.",
            0,
            10**10,
        ),
    ] = "auto"
    neighbours: Annotated[
        IntOrAuto,
        Param(
            "k: how many nearest entries are averaged for each Q.",
            1,
            1_000,
            live=True,
            slider=(1, 100),
            auto=(16, 16, 32),
        ),
    ] = AUTO
    keys: Annotated[
        Literal["auto", "learned", "principal", "rule"],
        Param(
            "Where keys come from: an encoder that is trained to predict values (learned), a PCA of the picture "
            "(principal), or an encoder that is trained only to tell apart the actions of the rule to start from.",
            auto=("learned", "principal"),
            before="learned",
        ),
    ] = "auto"
    critic_from: Annotated[
        IntOrAuto,
        Param(
            "The step after which a critic, a small Q-network, supplies the keys and shifts the values. Most of the "
            "agent's skill then lies outside its memory. 0 is never.",
            0,
            MOST_STEPS,
            auto=(0, 0, CRITIC_FROM),
        ),
    ] = 0
    critic_hidden: Annotated[list[int], Param("Widths of the critic's dense layers.", 1, 65_536)] = [128, 128]
    key_size: Annotated[
        int | Auto,
        Param(
            "How many numbers a key has. auto is 8 for up to 8 features, 32 for more, and 128 with PCA keys.", 1, 4_096
        ),
    ] = "auto"
    kernel: Annotated[
        str,
        Param(
            "How a neighbour's weight falls with its distance: as its inverse, as a Gaussian, not at all (uniform), or "
            "by your function.",
            live=True,
            built_in=KERNELS,
        ),
    ] = "inverse"
    kernel_delta: Annotated[
        float,
        Param(
            "δ in the inverse kernel, 1 / (squared distance + δ). A larger one weighs the neighbours more evenly.",
            1e-12,
            10**6,
            live=True,
            log=True,
        ),
    ] = 1e-3
    kernel_width: Annotated[
        float, Param("σ in the Gaussian kernel, exp(−squared distance / 2σ²).", 1e-6, 10**6, live=True, log=True)
    ] = 1.0
    write_rate: Annotated[
        float,
        Param(
            "When a stored state is met again, the share of the way that its value moves towards the new return.",
            0,
            1,
            live=True,
            slider=(0, 1),
        ),
    ] = 0.1
    memory_learning_rate: Annotated[
        float,
        Param(
            "The learning rate (plain SGD) for the stored keys and values of each minibatch's neighbours.",
            0,
            10,
            live=True,
            log=True,
        ),
    ] = 1e-5
    consolidate_every: Annotated[
        int,
        Param(
            "Steps between rounds of consolidation, which re-encode the keys and run value iteration over the "
            "memory. 0 is off.",
            0,
            MOST_STEPS,
            live=True,
            slider=(0, 5_000),
        ),
    ] = 1_000
    consolidate_by: Annotated[
        Literal["auto", "neighbours", "entries"],
        Param(
            "How consolidation values a next state: by its nearest neighbours, or only by entries for that very "
            "state, which is quicker.",
            live=True,
            auto=("neighbours", "entries"),
            before="neighbours",
        ),
    ] = "auto"
    consolidate_sweeps: Annotated[
        int, Param("How many sweeps of value iteration a round of consolidation makes.", 1, 10_000, live=True)
    ] = 60
    consolidate_entries: Annotated[
        int,
        Param(
            "The most entries that a round of consolidation updates. If there are more, it draws them at random.",
            1,
            10**10,
            live=True,
        ),
    ] = 50_000
    habit_weight: Annotated[
        FloatOrAuto,
        Param(
            "Blends consolidation's backup between max Q (0) and the value of the actions really taken (1). It "
            "helps when different states give the same observation.",
            0,
            1,
            live=True,
            auto=(0.9, 0.0),
            before=0.0,
        ),
    ] = AUTO
    prior_weight: Annotated[
        float,
        Param(
            "The kernel weight of an imaginary extra neighbour whose value is 0. It makes Q fade towards 0 far "
            "from any stored state.",
            0,
            10**6,
            live=True,
        ),
    ] = 0.3
    pessimistic: Annotated[
        bool,
        Param(
            "Give the prior a value below any return, in place of 0. The agent then keeps to the actions that it has "
            "often taken in similar states, until it knows a better one well."
        ),
    ] = False
    exact_recall: Annotated[
        bool,
        Param(
            "If an action has an entry for this very state, its Q is that entry's value, with no other neighbours.",
            live=True,
        ),
    ] = True
    try_untried: Annotated[
        bool,
        Param(
            "In a state that was met before, take an action that has not been tried there, if there is one.", live=True
        ),
    ] = True
    linear_path: Annotated[
        bool,
        Param(
            "Add a linear path around the encoder's network, so that the first keys preserve the distances "
            "between observations."
        ),
    ] = True
    learn_from: Annotated[
        Literal["entries", "replay"],
        Param(
            "What the encoder is trained to predict: each entry's value from its other neighbours (entries), or "
            "the replay's N-step returns as in the paper (replay)."
        ),
    ] = "entries"

    def observations_for(self, observation_bytes: int) -> int:
        return 2 * 10**9 // observation_bytes if self.observation_budget == "auto" else self.observation_budget

    def resolved(self, observed: Observed) -> Self:
        if self.keys == "auto" and self.imitate_steps and (self.layers or not is_picture(observed.shape)):
            return self.model_copy(update={"keys": "rule"}).resolved(observed)
        if self.keys == "auto" and self.layers:  # Whoever lists layers means them to be trained.
            return self.model_copy(update={"keys": "learned"}).resolved(observed)
        return super().resolved(observed)

    def unused(self) -> dict[str, str]:
        reason = "its keys are principal components and no encoder is trained (keys=principal)"
        return super().unused() | (dict.fromkeys(OF_UPDATES, reason) if self.keys == "principal" else {})

    def key_size_for(self, shape: Shape) -> int:
        if self.key_size != "auto":
            return self.key_size
        return 128 if self.keys == "principal" else 8 if prod(shape) <= 8 else 32

    def footprint(self, sizes: Sizes) -> list[Part]:
        entries = sizes.actions * self.memory_capacity
        kept = min(entries, self.observations_for(sizes.observation_bytes // sizes.frames))
        key = FLOAT * self.key_size_for(sizes.shape)
        encoded = self.batch_size * (self.neighbours + 1 if self.learn_from == "entries" else 1)
        critic = [prod(sizes.shape), *self.critic_hidden, sizes.actions] if self.critic_from else []
        return [
            *super().footprint(sizes),
            # A GPU holds the keys of empty rows too, and the search's copy of them.
            Part(entries * SLOT_BYTES, on_gpu=2 * entries * key),
            table_part(entries, key + key // FLOAT + ROW_BYTES, sizes),  # The CPU's search keeps a byte a number.
            observations_part(self.replay_capacity + kept, sizes),
            batch_part(encoded, sizes.activations),
            computed(2 * WEIGHT_BYTES * sum(map(prod, pairwise(critic)))),
        ]


PAPER = {
    "learning_rate": 7.92e-6,
    "memory_learning_rate": 7.92e-6,
    "optimizer": "rmsprop",
    "clip_method": "none",
    "hidden": [512],
    "standardize": False,
    "memory_capacity": 500_000,
    "observation_budget": 20_000,
    "key_size": 128,
    "neighbours": 50,
    "n_step": 100,
    "train_every": 4,
    "warmup": 1_000,
    "epsilon_final": 0.001,
    "epsilon_steps": 25_000,
    "eval_every": 50_000,
    "checkpoint_every": 100_000,
    "consolidate_every": 0,
    "habit_weight": 0.0,
    "prior_weight": 0.0,
    "exact_recall": False,
    "try_untried": False,
    "cut_on_explore": False,
    "linear_path": False,
    "learn_from": "replay",
    "keys": "learned",
    "convolutions": "nature",
    "standardize_pixels": False,
    "normalize_values": False,
}
PAPER_NOTE = f"The paper's settings take half a day on a CPU, and about 0.7 GB for each action. {NO_STICKY_ACTIONS}"

PRESETS = {
    # The maze and the chain are there to be watched, so their rounds of consolidation come often enough to see.
    "maze": Preset({"consolidate_every": 250, "eval_every": 500, "eval_episodes": 1}, "rlviz/Maze-v0", 10_000),
    "chain": Preset({"consolidate_every": 100, "eval_every": 100, "eval_episodes": 1}, "rlviz/Chain-v0", 3_000),
    # NEC sees one observation at a time, so here it is the control that stays at chance.
    "cue": Preset({"eval_episodes": 20}, "rlviz/Cue-v0", 5_000),
    "cartpole": Preset({}, "CartPole-v1", 10_000),
    "acrobot": Preset({}, "Acrobot-v1", 20_000),
    "taxi": Preset({}, "Taxi-v4", 50_000),
    "mountaincar": Preset({}, "MountainCar-v0", 60_000),
    "critic": Preset({"critic_from": CRITIC_FROM}),
    "atari": Preset(ATARI_RECORDING, ATARI, 100_000),
    "paper": Preset(PAPER, steps=2_500_000, note=PAPER_NOTE),
}

SPEC = AgentSpec(
    "Neural Episodic Control",
    "NEC",
    NECSettings,
    SIGNALS,
    PRESETS,
    offers=("memory", "explain"),
    short_title="NEC",
    headline=("loss", "q"),
    first_grid={"neighbours": "5, 50"},
    search_space={"gamma": GAMMAS, "neighbours": (4, 64), "n_step": (1, 50)},
    rule_search_space={"gamma": GAMMAS, "prior_weight": (0.03, 30), "epsilon_final": (0.01, 0.2)},
)
