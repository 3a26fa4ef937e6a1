"""The run doctor: recorded signals and settings in, the faults that they are consistent with out."""

from rlviz.doctor import certainty, learning, memories
from rlviz.doctor.evidence import Evidence, TooEarlyError
from rlviz.doctor.findings import Diagnosis, Fault, Finding, Trial

__all__ = ["FAULTS", "Diagnosis", "Evidence", "Fault", "Finding", "Trial", "diagnose"]

FAULTS = (
    Fault("Exploding gradients", "exploding gradients", "grad_norm", learning.gradients_explode, ("learning_rate",)),
    Fault("Inflated values", "inflated values", "q", learning.values_inflate, ("gamma", "learning_rate")),
    Fault("Collapsed keys", "collapsed keys", "key_spread", memories.keys_collapse, ("kernel_delta", "learning_rate")),
    Fault(
        "Key drift",
        "keys drifting from the encoder",
        "key_drift",
        memories.keys_drift,
        ("consolidate_every", "learning_rate"),
    ),
    Fault(
        "Early eviction",
        "a memory that evicts what it needs",
        "eviction_idle",
        memories.evicts_early,
        ("memory_capacity",),
    ),
    Fault(
        "Narrow priorities",
        "priorities held by a few transitions",
        "effective_sample_size",
        memories.few_hold_the_priorities,
        ("alpha",),
    ),
    Fault(
        "Early certainty",
        "a policy that went deterministic too early",
        "entropy",
        certainty.policy_decides_too_early,
        ("entropy_bonus", "learning_rate"),
    ),
    Fault("No reward", "no reward ever seen", "return", learning.no_reward_is_seen),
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
