"""The user's rule as the teacher of a run that starts from it: at each step, it says what it would do."""

import pickle
from contextlib import suppress
from copy import deepcopy
from functools import cached_property
from typing import Any

import cloudpickle
import numpy as np

from rlviz.core.config.run_config import RunConfig
from rlviz.core.errors import RlvizError
from rlviz.envs import EnvBatch
from rlviz.envs.actions import Choices
from rlviz.envs.fresh_import import load_afresh
from rlviz.envs.generators import episode_seed, globals_kept, seed_globals
from rlviz.envs.notebook_envs import is_held
from rlviz.envs.source import source_digest
from rlviz.envs.vector.subprocess_envs import SubprocessEnvs
from rlviz.memory.user_rules import UserRuleError
from rlviz.training.evaluation.references import Function, action_of

TRIED_STEPS = 200
"""After this many steps, the rule is asked about them again to see whether it keeps a state."""
KEEPS_STATE = (
    "The rule {} gave different actions for the same observation, so it keeps a state of its own. The agent can copy "
    "only what its observations show, and a resume or a fork starts that state anew while the run imitates."
)
TAUGHT = (
    "The first {:,} steps went to imitating the rule {}. They count among the run's steps. The rule played many of "
    "them, so their training returns are not the agent's own."
)
ROUNDED = " Its actions were rounded to the agent's bins. If that costs too much, raise action_bins, or train pg."
EDITED = "The rule {} has been edited. The run imitates it as it is now from step {:,}."


class TeacherError(UserRuleError):
    """The rule could not give an action. The step was not taken."""


class RuleTeacher:
    def __init__(self, config: RunConfig, envs: EnvBatch | SubprocessEnvs) -> None:
        assert config.start_source
        self._name, self._source, self._seed, self._envs = config.start_from, config.start_source, config.seed, envs
        self.digest = source_digest(self._source, alone=True)
        self.notes: list[str] = []
        """What the run should tell its user about the rule."""
        self._tried: list[tuple[int, Any, Any]] | None = []

    @cached_property
    def _rules(self) -> list[Function]:
        """A copy of the rule for each environment, so that they share no variables with each other or evaluation."""
        return [self._copy() for _ in self._envs.masks]

    def _copy(self) -> Function:
        rule = load_afresh(self._source)
        if is_held(self._source):  # A notebook's function has no file to execute again.
            with suppress(TypeError, AttributeError, pickle.PicklingError):  # One that holds a connection is shared.
                return pickle.loads(cloudpickle.dumps(rule))
        return rule

    def advise(self, step: int) -> np.ndarray:
        """The rule's action in each environment, as the agent encodes it: in the nearest bins, if it has bins."""
        observations = self._envs.raw_observations()
        try:
            with globals_kept():
                asked = enumerate(zip(self._rules, observations, strict=True), step)
                advice = np.array([self._ask(rule, number, observation) for number, (rule, observation) in asked])
                self._try_for_state(step, observations[0], advice[0])
            self._require_allowed(advice)
        except RlvizError as error:
            raise TeacherError(f"The rule to start from failed. {error}") from error.__cause__
        return advice

    def continue_from(self, digest: str | None, step: int) -> None:
        """Take note of the version of the rule that a checkpoint was imitating."""
        if digest != self.digest:
            self.notes.append(EDITED.format(self._name, step))

    def leave(self, step: int) -> None:
        """Take note that the imitation has ended."""
        actions = self._envs.spaces.action_space
        rounded = isinstance(actions, Choices) and not actions.is_whole
        self.notes.append(TAUGHT.format(step, self._name) + ROUNDED * rounded)

    def _ask(self, rule: Function, step: int, observation: Any) -> Any:
        seed_globals(episode_seed(self._seed, "rule", step))  # A rule that draws from them then resumes exactly.
        return self._envs.spaces.action_space.encode(action_of(rule, observation, self._envs.first.checked))

    def _require_allowed(self, advice: np.ndarray) -> None:
        if isinstance(choices := self._envs.spaces.action_space, Choices):
            for action, mask in zip(advice, self._envs.masks, strict=True):
                if not mask[choices.places(action)].all():
                    raise RlvizError(f"{self._name} chose {choices.label(action)}, which the action mask forbids.")

    def _try_for_state(self, step: int, observation: Any, action: Any) -> None:
        """Once there are enough steps, ask a new copy of the rule about them in reverse order."""
        if self._tried is None:
            return
        self._tried.append((step, deepcopy(observation), action))
        if len(self._tried) == TRIED_STEPS:
            tried, self._tried, spare = self._tried, None, self._copy()
            try:
                repeats = all(np.array_equal(self._ask(spare, *asked), given) for *asked, given in reversed(tried))
            except RlvizError:
                repeats = False
            if not repeats:
                self.notes.append(KEEPS_STATE.format(self._name))
