"""The finding that an agent's lead in training does not carry over to the test environment."""

import math
from collections.abc import Iterator

from rlviz.runs.doctor.evidence import Evidence
from rlviz.runs.doctor.findings import Fault, Finding, Symptom
from rlviz.runs.doctor.leads import Lead, signed
from rlviz.runs.doctor.samples import critical_t
from rlviz.runs.doctor.verdict import Verdict
from rlviz.runs.store.score import QUOTABLE_EPISODES, RANDOM

OVERFITS = Fault("overfits", "Overfits", "", "test_return")
ERROR = 0.01
"""The error rate of the test, shared between the references."""
LOST_SHARE, LEAST_DROP = 1 / 3, 0.02
"""A lead must shrink by this share of its size, and by this share of the reference's gain over random play."""
ADVICE = "Part of what it has learned holds only where it trained. More varied training episodes may help."
LEAD_ONLY = "It may overfit, or the test may offer less to gain. A reference that beats random play would tell which."


def overfitting(run: Evidence, verdict: Verdict) -> Iterator[Finding]:
    """A finding if the lead over a reference is clearly smaller on the test. Without one, random play stands in.

    A test on which every policy earns less is no sign of overfitting. So a lead over a reference must also be smaller
    as a share of what that reference gains over random play in each place.
    """
    trained, tested = ({one.name: one for one in verdict.leads if one.on_test == side} for side in (False, True))
    if not (verdict.beats_random and run.test and verdict.returns.random):
        return
    names = [name for name in trained if name in tested]
    names = [name for name in names if name != RANDOM] or names
    for name in names:
        before, after = trained[name], tested[name]
        gains = before.other.mean - verdict.returns.random.mean, after.other.mean - run.test.references[RANDOM].mean
        scaled = name != RANDOM and min(gains) > 0
        error, least = ERROR / len(names), LEAST_DROP * gains[0] * scaled
        if all(_drops(before, after, scale, least, error) for scale in {1.0, gains[0] / gains[1] if scaled else 1.0}):
            seen = (
                f"Its lead over {before.whose} is {signed(before.mean)} on the training environment, but "
                f"{signed(after.mean)} on the test. {ADVICE if scaled else LEAD_ONLY}"
            )
            yield Finding(OVERFITS, Symptom(seen, 0, None))
            return


def _drops(before: Lead, after: Lead, scale: float, least: float, error_rate: float) -> bool:
    """Whether the second lead, times `scale`, is smaller by a good deal and by more than chance, in Welch's test."""
    one, other = before.sample, after.sample
    if any(lead.sample.episodes < QUOTABLE_EPISODES and not lead.repeats for lead in (before, after)):
        return False
    drop = one.mean - scale * other.mean
    error = math.hypot(one.deviation / math.sqrt(one.episodes), scale * other.deviation / math.sqrt(other.episodes))
    reach = critical_t(error_rate, min(one.episodes, other.episodes) - 1) * error
    return drop > max(reach, least, LOST_SHARE * abs(one.mean))
