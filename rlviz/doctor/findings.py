"""What the doctor says."""

from collections.abc import Callable
from typing import Any, NamedTuple

from rlviz.config.description import Description
from rlviz.doctor.evidence import Evidence


class Trial(NamedTuple):
    """One change that would test a finding. A live setting makes it a fork, and any other a new run."""

    setting: str
    value: Any
    expect: str
    """What the change should do if the finding is right."""


class Symptom(NamedTuple):
    seen: str
    """The numbers, in a sentence."""
    since: int
    """The step by which it had begun. A fork should start before it."""
    trial: Trial | None
    """None where the run has no setting that would test it."""


class Fault(NamedTuple):
    label: str
    name: str
    """It completes "This is consistent with…"."""
    signal: str
    """The signal whose chart shows it."""
    needs: tuple[str, ...]
    """The settings that its rule cannot do without."""
    rule: Callable[[Evidence], Symptom | None]

    def applies_to(self, run: Description) -> bool:
        return self.signal in run.signals and all(name in run.settings for name in self.needs)


def fault(label: str, name: str, signal: str, *needs: str) -> Callable[[Callable[[Evidence], Symptom | None]], Fault]:
    return lambda rule: Fault(label, name, signal, needs, rule)


class Finding(NamedTuple):
    fault: Fault
    symptom: Symptom


class Diagnosis(NamedTuple):
    """Each fault that applies to the run is in one of these."""

    findings: list[Finding]
    clear: list[Fault]
    too_early: list[Fault]
    unrecorded: list[Fault]


def about(number: float) -> str:
    """A number as a sentence quotes it."""
    return f"{number:,.0f}" if 100 <= abs(number) < 1e9 else f"{number:.3g}".replace("e-0", "e-").replace("e+", "e")


def slower(run: Evidence, expect: str) -> Trial:
    """A tenth of the learning rate, or the agent's default if that is lower still."""
    rate = min(run.settings["learning_rate"] / 10, run.default("learning_rate"))
    return Trial("learning_rate", float(f"{rate:.2g}"), expect)


def bolder(run: Evidence, expect: str) -> Trial:
    """Three times the entropy bonus, from 0.1 up to the setting's limit."""
    return Trial("entropy_bonus", min(max(0.1, 3 * run.settings["entropy_bonus"]), 10), expect)
