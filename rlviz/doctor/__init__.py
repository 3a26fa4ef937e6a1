"""The run doctor: recorded signals and settings in, the faults that they are consistent with out."""

from rlviz.doctor import certainty, learning, memories
from rlviz.doctor.evidence import Evidence, TooEarlyError
from rlviz.doctor.findings import Diagnosis, Fault, Finding, Trial

__all__ = ["FAULTS", "Diagnosis", "Evidence", "Fault", "Finding", "Trial", "diagnose"]

EVERY_AGENT = ("nec", "dqn", "pg")
FAULTS = (
    Fault("Exploding gradients", "exploding gradients", EVERY_AGENT, "grad_norm", learning.gradients_explode),
    Fault("Inflated values", "inflated values", ("nec", "dqn"), "q", learning.values_inflate),
    Fault("Collapsed keys", "collapsed keys", ("nec",), "key_spread", memories.keys_collapse),
    Fault("Key drift", "keys drifting from the encoder", ("nec",), "key_drift", memories.keys_drift),
    Fault(
        "Early eviction",
        "a memory that evicts what it needs",
        ("nec",),
        "eviction_idle",
        memories.memory_evicts_what_it_needs,
    ),
    Fault(
        "Narrow priorities",
        "priorities held by a few transitions",
        ("dqn",),
        "effective_sample_size",
        memories.few_hold_the_priorities,
    ),
    Fault(
        "Early certainty",
        "a policy that went deterministic too early",
        ("pg",),
        "entropy",
        certainty.policy_decides_too_early,
    ),
    Fault("No reward", "no reward ever seen", EVERY_AGENT, "return", learning.no_reward_is_seen),
)
"""In the order that the page lists them. Having seen no reward comes last, since any of the others can cause it."""


def diagnose(run: Evidence) -> Diagnosis:
    diagnosis = Diagnosis([], [], [], [])
    for fault in (fault for fault in FAULTS if run.agent in fault.agents):
        try:
            symptom = fault.rule(run)
        except TooEarlyError:
            recorded = run.settings.record == "full" or fault.signal == "return"
            (diagnosis.too_early if recorded else diagnosis.unrecorded).append(fault)
            continue
        if symptom:
            diagnosis.findings.append(Finding(fault, symptom))
        else:
            diagnosis.clear.append(fault)
    return diagnosis
