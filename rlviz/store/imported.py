"""Runs that another program trained, and how its names for signals match ours."""

from collections.abc import Collection
from dataclasses import replace

from rlviz.agents.registry import AGENTS
from rlviz.config.agent import AgentSpec
from rlviz.config.settings import Settings
from rlviz.config.signals import Signal

IMPORTED = "imported"
"""Both the status of such a run and its config's agent."""

SB3_TAGS = {
    "return": "rollout/ep_rew_mean",
    "eval_return": "eval/mean_reward",
    "epsilon": "rollout/exploration_rate",
    "loss": "train/loss",
    "explained_variance": "train/explained_variance",
    "steps_per_second": "time/fps",
}
"""Stable-Baselines3's tag for each signal that means the same there. Its return is a running mean."""
SB3_WINDOW = 100
"""The episodes behind that mean."""
UPDATES_TAG, EPISODE_COUNT_TAG, ITERATION_TAG = "train/n_updates", "time/episodes", "time/iterations"
"""Its counters, which only progress.csv has. A checkpoint keeps the first, and the second unless steps are reset."""
ON_POLICY_TAG = "train/value_loss"
EPISODE_TAGS = ("rlviz/episode_return", "rlviz/episode_length")
CLEANRL_EPISODE_TAGS = ("charts/episodic_return", "charts/episodic_length")
EXPORTED_COLUMNS = ("run", "step", "name", "value", "length", "seconds")
STEP_COLUMN = "rlviz_step"
"""In our monitor files. With several environments, an episode's step is not the sum of the lengths so far."""

MEAN_RETURN = Signal(
    "return",
    "Return",
    "mean return",
    "The mean return of the latest training episodes (by default 100), as it was logged. It lags behind them.",
)

_SIGNALS = {signal.name: signal for kind in AGENTS.values() for signal in kind.own_signals}
_SIGNALS["loss"] = replace(_SIGNALS["loss"], unit="loss", help="What the optimiser minimises.", log=False)
KIND = AgentSpec("Imported", "", Settings, tuple(_SIGNALS.values()), {})
TAGS = {name: f"rlviz/{name}" for name in KIND.signals} | SB3_TAGS
"""The tag of each of our signals in an event file."""


def signals_among(names: Collection[str], has_episodes: bool) -> dict[str, Signal]:
    """The signals of an imported run that recorded these names: ours first, then the other program's own."""
    ours = KIND.signals if has_episodes else KIND.signals | {"return": MEAN_RETURN}
    theirs = {tag: Signal(tag, tag, "value", "As the other program logged it.") for tag in sorted({*names} - {*ours})}
    return {name: signal for name, signal in ours.items() if name in names} | theirs
