"""The parts of a finding: a fault, the symptom that points to it, and a change that would test it."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from rlviz.runs.doctor.evidence import Evidence


class Remedy(NamedTuple):
    """A change of one setting that would test a finding.

    A setting that can change during a run is tested in a fork, and any other in a new run.
    """

    setting: str
    value: Any
    expect: str
    """What the change should do if the finding is right."""


class Symptom(NamedTuple):
    """The evidence for a fault in one run."""

    seen: str
    """A sentence that gives the numbers that were seen."""
    since: int
    """The step by which the symptom had begun. A fork that tests it should start earlier."""
    trial: Remedy | None
    """The change that would test the finding, or None if the run has no suitable setting."""


class Fault(NamedTuple):
    """A kind of problem that the doctor can name."""

    code: str
    label: str
    name: str
    """Words that complete "This is consistent with…". Empty if the symptom's own sentence says all there is to say."""
    signal: str
    """The signal whose chart shows the fault. Empty for a fault of the environment."""

    @property
    def is_environments(self) -> bool:
        return not self.signal


class Rule(NamedTuple):
    """A fault and the function that looks for it, which returns None if the run does not have it."""

    fault: Fault
    needs: tuple[str, ...]
    """The settings that a run must have for the rule to apply."""
    symptom: Callable[[Evidence], Symptom | None]
    only_with: dict[str, str]
    """Settings that the rule applies to only at these values, if the run has them."""

    def applies_to(self, run: Evidence) -> bool:
        suits = all(run.settings.get(name, value) == value for name, value in self.only_with.items())
        return (
            suits and self.fault.signal in run.description.signals and all(name in run.settings for name in self.needs)
        )


def fault(
    code: str, label: str, name: str, signal: str, *needs: str, **only_with: str
) -> Callable[[Callable[[Evidence], Symptom | None]], Rule]:
    return lambda symptom: Rule(Fault(code, label, name, signal), needs, symptom, only_with)


class Finding(NamedTuple):
    fault: Fault
    symptom: Symptom
    has_episode: bool = False
    """Whether the run has stored the episode that shows it, as its "finding" episode."""

    @property
    def message(self) -> str:
        parts, trial = [self.symptom.seen], self.symptom.trial
        if self.fault.name:
            parts.append(f"This is consistent with {self.fault.name}.")
        if trial:
            parts.append(f"To test that, set {trial.setting} to {json.dumps(trial.value)}. {trial.expect}")
        return " ".join(parts)


def slower(run: Evidence, expect: str) -> Remedy:
    """A remedy that sets the learning rate to a tenth of its value, or to the agent's default if that is lower."""
    rate = min(run.settings["learning_rate"] / 10, run.default("learning_rate"))
    return Remedy("learning_rate", float(f"{rate:.2g}"), expect)


def bolder(run: Evidence, expect: str) -> Remedy | None:
    """A remedy that triples the entropy bonus, kept between 0.1 and 10. None if the run has no such setting."""
    name = next((name for name in ("entropy_bonus", "ent_coef") if name in run.settings), None)
    return Remedy(name, min(max(0.1, 3 * run.settings[name]), 10), expect) if name else None
