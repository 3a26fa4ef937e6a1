"""`RunState`: a run's configuration, progress and scores, as the facts in its log give them."""

from dataclasses import dataclass, field
from typing import Any

from rlviz.agents.registry import AGENTS
from rlviz.core.config.description import Description, Offer
from rlviz.core.config.run_config import RunConfig
from rlviz.core.config.settings import Settings
from rlviz.core.errors import RlvizError
from rlviz.runs.store.score import RANDOM, HeldOut, Reference, Score

LIVE = ("starting", "running", "paused")


@dataclass(frozen=True)
class RunState:
    """The facts in a run's log, as they were at one moment."""

    config: RunConfig
    description: Description
    created: float
    settings: dict[str, Any] = field(default_factory=dict)
    """The settings in force."""
    spaces: dict[str, Any] = field(default_factory=dict)
    modules: list[str] = field(default_factory=list)
    """The names of the network's modules."""
    device: str = ""
    target: int = 0
    """The step at which the run is finished, if that is known."""
    status: str = "stopped"
    step: int = 0
    first_step: int = 0
    """The step at which recording began. It is above 0 where another program loaded a model or resumed its loop."""
    seconds: float = 0.0
    """Time spent training, pauses left out."""
    speed: float = 0.0
    speed_limit: float = 0.0
    """The most steps per second that the user allows, or 0 for no limit."""
    activity: str = ""
    """What the worker is busy with when that is not stepping, such as "taking a checkpoint"."""
    updated: float = 0.0
    """When the worker last wrote these facts."""
    worker: dict[str, Any] | None = None
    """The pid and the start time of the worker, if it has a process to itself."""
    pending: dict[str, float] = field(default_factory=dict)
    """The mean of each signal since its last logged row. Readers show it as a point at `step`."""
    in_force: dict[str, float] = field(default_factory=dict)
    """For another program's run: the value of each setting that follows a schedule."""
    evaluation_due: bool = False
    """Whether an evaluation was still to be played at the checkpoint that the run was last rewound to."""
    evaluation_paid: int = 0
    """As of that checkpoint, the step that training must reach to make up for the evaluation steps so far."""
    evaluation: dict[str, Any] | None = None
    """How the run evaluates, or None until the environment has been tried.

    `turns` is the reason why evaluation must take turns with training on one instance, or None. `seconds` is the time
    that a step takes, and `slow` whether that makes the environment slow.
    """
    error: str = ""
    notes: list[str] = field(default_factory=list)
    parent: dict[str, Any] | None = None
    """For a fork: the parent's `name`, the time when it was `created`, and the `step` at which the fork starts."""
    epoch: str = ""
    """A token that changes whenever the log is rewound. A reader's cursors are valid only while it is the same."""
    score: Score | None = None
    """The final evaluation of a finished run, at `step`. It outranks an `eval_return` that was logged at that step."""
    best_score: Score | None = None
    """The score of a finished run's best version, on the first few of the final evaluation's episodes.

    It is `score` itself if the version that the periodic evaluations chose did no better there than the last one.
    """
    paired_random: Score | None = None
    """Random play on the first episodes of the final evaluation, for a paired test. A slow environment has none."""
    latest_score: Score | None = None
    """The latest periodic evaluation, episode by episode."""
    references: dict[str, Reference] = field(default_factory=dict)
    """The reference policies by name, random play first.

    Each is stored as a separate fact, so that a page can add one while the run trains.
    """
    final_scores: dict[str, Score] = field(default_factory=dict)
    """Each reference policy's score on the final evaluation's episodes."""
    test: HeldOut | None = None
    """The latest evaluation on the test environment. It is only ever reported, and chooses nothing."""
    checked: dict[str, str] | None = None
    """The environment check's findings, as messages by code, or None until the check has played."""
    unjudged: dict[str, str] | None = None
    """Why the check could not judge a rule, by code. It is None in a run whose check did not record that."""
    check_steps: int = 0
    """The steps that the latest check was allowed. It plays again when the run can afford more."""
    behaviour: dict[str, Any] | None = None
    """The latest study of the agent's play: its `step`, its `findings` as messages by code, the check's codes that it
    has `refuted`, and why it is `unjudged`, or "".
    """
    step_lines: dict[str, Any] = field(default_factory=dict)
    """The lines of the user's `step()` that never ran, under `random` play and under the `agent`.

    If the environment took most of the time, `slow` holds sentences on which lines did.
    """
    reward_terms: dict[str, float] = field(default_factory=dict)
    """The keys of `info` that add up to the reward, each with its factor."""
    env_digests: list[str] = field(default_factory=list)
    """A digest of each version of the environment's source that the run has trained on.

    It is empty for an installed environment.
    """
    env_constants: dict[str, int] = field(default_factory=dict)
    """A checksum for each of the environment's attributes that never changes, such as its map."""

    @property
    def live(self) -> bool:
        return self.status in LIVE

    @property
    def taught_until(self) -> int:
        """The step up to which the agent imitates the rule that it starts from, or 0 without such a rule."""
        return self.settings["imitate_steps"] if self.config.start_from else 0

    @property
    def steerable(self) -> bool:
        """Whether a queued command can ever take effect: the run has a worker now, or it can be resumed."""
        return self.live or self.offers("checkpoints")

    @property
    def scheduled(self) -> dict[str, float]:
        """The current value of each setting that can follow a schedule.

        A built-in agent's settings compute these. Any other run reports them as `in_force`.
        """
        return own.scheduled(self.step) if (own := self._own_settings()) else self.in_force

    @property
    def unused(self) -> dict[str, str]:
        """The live settings that can have no effect in this run, each with the reason.

        This depends on the settings that the run started with, so it holds for a fork from any of its checkpoints.
        """
        at_start = {name: value for name, value in self.config.settings.items() if value != "auto"}
        return own.parse(self.settings | at_start).unused() if (own := self._own_settings()) else {}

    def require_effect(self, setting: str) -> None:
        """Refuse a new change to a setting that this run does not use."""
        if reason := self.unused.get(setting):
            raise RlvizError(f"{setting} has no effect in this run, since {reason}.")

    def _own_settings(self) -> Settings | None:
        spec = AGENTS.get(self.config.agent) if self.offers("checkpoints") else None
        return spec.settings.parse(self.settings) if spec else None

    @property
    def reference_scores(self) -> dict[str, Score]:
        """The score to compare the agent's with, for each reference policy that has one.

        Once the run has a final score, a user's reference is included only if it played the same episodes.
        """
        scores = {
            name: self.final_scores.get(name, None if self.score and name != RANDOM else one.score)
            for name, one in self.references.items()
        }
        return {name: score for name, score in scores.items() if score}

    def offers(self, offer: Offer) -> bool:
        return offer in self.description.offers
