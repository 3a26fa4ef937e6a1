"""What the doctor offers a run that has not passed a rule or has levelled off: a tuning, and a start from the rule."""

from dataclasses import dataclass, replace
from typing import Any

from rlviz.agents.registry import AGENTS, make_config
from rlviz.core.config.run_config import RunConfig
from rlviz.experiments.sweep.plan import Plan
from rlviz.experiments.tune.commands import command_for, needs_its_program, own_settings
from rlviz.experiments.tune.plan import make_tuning
from rlviz.runs.doctor.verdict import Verdict
from rlviz.runs.store.score import RANDOM
from rlviz.runs.store.state import RunState


@dataclass(frozen=True)
class NextSteps:
    config: RunConfig
    """The run's config, with the references that it has now."""
    steps: int
    rule: str | None
    """The reference to start from, which is the best one. None if there is none, or if the run started from one."""

    @property
    def space(self) -> list[str]:
        return list(AGENTS[self.config.agent].space_for(self.config))

    def tuning(self) -> Plan:
        """A tuning of the run's task, which has to beat the run's own first settings."""
        return make_tuning(self.config.agent, self.config.env, steps=self.steps, **self._arguments())

    def from_rule(self) -> RunConfig:
        arguments: dict[str, Any] = self._arguments() | {"start_from": self.rule}
        return make_config(self.config.agent, self.config.env, **arguments)

    def commands(self) -> dict[str, str]:
        """The same two steps as command lines, each under the words that introduce it."""
        fixed = {name: value for name, value in self._settings().items() if name not in self.space}
        commands = {"To search for better settings": command_for("tune", self.config, self.steps, fixed)}
        if self.rule:
            command = command_for("train", self.from_rule(), self.steps, self._settings())
            commands = {f"To have the agent first learn from {self.rule}": command} | commands
        return {words: command for words, command in commands.items() if command}

    def _arguments(self) -> dict[str, Any]:
        names = ("seed", "preset", "env_kwargs", "references", "test_env", "test_env_kwargs", "start_from")
        return {name: getattr(self.config, name) for name in names} | {"settings": self._settings()}

    def _settings(self) -> dict[str, Any]:
        """The run's own settings, less any that turn evaluation off, or that were for imitating another run."""
        own = own_settings(self.config)
        dropped = {name for name in ("eval_every", "final_episodes") if own.get(name) == 0}
        dropped |= set() if self.config.start_from else {"imitate_steps"}
        return {name: value for name, value in own.items() if name not in dropped}


def next_steps(state: RunState, verdict: Verdict) -> NextSteps | None:
    """The steps to offer this run. None if it needs none, or if only its own program could train another like it."""
    places = {lead.place for lead in verdict.leads if lead.name != RANDOM}
    can_gain = not (verdict.heading and verdict.heading.basis == "maximum")
    has_stalled = verdict.trend == "level" or ("even with" in places and state.step >= state.target)
    if not ("behind" in places or (has_stalled and can_gain)) or state.error or not state.offers("checkpoints"):
        return None
    if state.behaviour and state.behaviour["findings"].keys() - {"constant_policy"}:
        return None  # A better agent would only exploit the reward better.
    start_from = state.config.start_from
    references = {name: one.source for name, one in state.references.items() if name != RANDOM and not one.error}
    references |= {start_from: state.config.references[start_from]} if start_from else {}
    if needs_its_program(config := replace(state.config, references=references)):
        return None
    scores = {name: score.mean for name, score in state.reference_scores.items() if name in references}
    return NextSteps(config, state.target, None if start_from else max(scores, key=scores.__getitem__, default=None))
