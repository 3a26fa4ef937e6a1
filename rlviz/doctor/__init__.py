"""The run doctor: recorded signals and settings in, the faults that they are consistent with out."""

from rlviz.doctor import learning, memories
from rlviz.doctor.evidence import Evidence, TooEarlyError
from rlviz.doctor.findings import Diagnosis, Fault, Finding, Trial

__all__ = ["FAULTS", "Diagnosis", "Evidence", "Fault", "Finding", "Trial", "diagnose"]

FAULTS = (
    learning.gradients_explode,
    learning.values_inflate,
    memories.keys_collapse,
    memories.keys_drift,
    memories.evicts_early,
    memories.few_hold_the_priorities,
    learning.policy_decides_too_early,
    learning.no_reward_is_seen,
)
"""In the order that the page lists them. Having seen no reward comes last, since any of the others can cause it."""


def diagnose(run: Evidence) -> Diagnosis:
    diagnosis = Diagnosis([], [], [], [])
    for fault in (fault for fault in FAULTS if fault.applies_to(run.description)):
        try:
            symptom = fault.rule(run)
        except TooEarlyError:
            recorded = run.settings.get("record") != "episodes" or fault.signal == "return"
            (diagnosis.too_early if recorded else diagnosis.unrecorded).append(fault)
            continue
        if symptom:
            diagnosis.findings.append(Finding(fault, symptom))
        else:
            diagnosis.clear.append(fault)
    return diagnosis
