"""The run doctor. It reads a run's signals and settings, says whether it is learning, and names likely faults."""

from dataclasses import replace
from typing import NamedTuple

from rlviz.envs.check import TITLES
from rlviz.runs.doctor.behaviour import behaviour_findings, cautions
from rlviz.runs.doctor.evidence import Evidence, TooEarlyError
from rlviz.runs.doctor.findings import Fault, Finding, Remedy, Symptom
from rlviz.runs.doctor.outcomes import CRASHED, NOT_LEARNING, crash, outcomes, plain_causes
from rlviz.runs.doctor.overfitting import overfitting
from rlviz.runs.doctor.rules import RULES
from rlviz.runs.doctor.verdict import Verdict, judge

__all__ = ["RULES", "Diagnosis", "Evidence", "Fault", "Finding", "Remedy", "diagnose"]

DISPROVED_BY_LEARNING = ("no_reward", "reward_ignores_actions")
SLOW = Fault("slow_environment", "A slow environment", "", "return")


class Diagnosis(NamedTuple):
    """The doctor's result. Each rule that applies to the run has its fault in exactly one of the four lists.

    `clear` holds the faults that were looked for and not found. Those in `too_early` need more readings, and those in
    `unrecorded` need a signal that the run does not record.
    """

    verdict: Verdict
    findings: list[Finding]
    """The faults that were found. A crash comes first, then what the agent does, and then the check's findings."""
    clear: list[Fault]
    too_early: list[Fault]
    unrecorded: list[Fault]

    @property
    def causes(self) -> list[Finding]:
        """The findings, less those that only repeat the verdict, and the remarks."""
        return [finding for finding in self.findings if finding.fault not in (CRASHED, NOT_LEARNING, SLOW)]

    @property
    def remarks(self) -> list[Finding]:
        """The findings that are worth knowing, but are no fault."""
        return [finding for finding in self.findings if finding.fault == SLOW]


def diagnose(run: Evidence) -> Diagnosis:
    verdict = judge(run)
    found = list(behaviour_findings(run))
    dropped = {finding.fault.code for finding in [*crash(run), *found]}
    dropped |= set(run.behaviour.get("refuted", ()))
    dropped |= set(DISPROVED_BY_LEARNING if verdict.beats_random else ())
    found += [
        Finding(Fault(code, TITLES.get(code, code), "", ""), Symptom(message, 0, None))
        for code, message in run.checked.items()
        if code not in dropped
    ]
    first, *rest = verdict.passages  # The first is the one that stands out on the pages.
    cautious = replace(verdict, passages=(" ".join([first, *cautions(run)]), *rest))
    diagnosis = Diagnosis(cautious, [*crash(run), *found, *outcomes(run, verdict)], [], [], [])
    diagnosis.findings.extend(overfitting(run, verdict))
    for rule in (rule for rule in RULES if rule.applies_to(run)):
        try:
            symptom = rule.symptom(run)
        except TooEarlyError:
            recorded = run.settings.get("record") != "episodes" or rule.fault.signal == "return"
            (diagnosis.too_early if recorded else diagnosis.unrecorded).append(rule.fault)
            continue
        if not symptom:
            diagnosis.clear.append(rule.fault)
        elif all(finding.fault.code != rule.fault.code for finding in found):
            diagnosis.findings.append(Finding(rule.fault, symptom))
    diagnosis.findings.extend(plain_causes(run, verdict))
    if run.slow_lines:
        diagnosis.findings.append(Finding(SLOW, Symptom(f"{run.slow_lines} This is a remark, not a fault.", 0, None)))
    return diagnosis
