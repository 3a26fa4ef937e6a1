"""A policy that went deterministic too early, told from one that is sure because it has learned."""

import math

import numpy as np

from rlviz.doctor.evidence import RECENT_READINGS, Evidence
from rlviz.doctor.findings import Symptom, about, bolder, fault, slower
from rlviz.doctor.progress import progress_of

DOUBT = 0.05
"""A policy is sure once its entropy is that of one that leaves this much to all actions but its favourite."""


@fault("Early certainty", "a policy that went deterministic too early", "entropy", "entropy_bonus", "learning_rate")
def policy_decides_too_early(run: Evidence) -> Symptom | None:
    """The policy has all but stopped exploring, and its return has little to show for it."""
    entropy = run.readings("entropy")
    spell = entropy.spell(entropy.values < _sure_nats(run.actions))
    if not spell or run.actions <= 1 or run.step <= run.settings.get("imitate_steps", 0):
        return None
    progress = progress_of(run, spell.since)
    if progress.solved or (progress.is_good and not _stands_still(run)):
        return None
    seen = (
        f"The policy's entropy is down to {about(spell.typical)} nats, of a possible {about(math.log(run.actions))}. "
        f"Episodes return {about(progress.now.mean)}, against {about(progress.first.mean)} at first and "
        f"{about(progress.best.mean)} at best."
    )
    if run.settings["learning_rate"] > 5 * run.default("learning_rate"):
        return Symptom(seen, spell.since, slower(run, "Smaller steps should keep it exploring until it has learned."))
    return Symptom(seen, spell.since, bolder(run, "A larger bonus should keep it exploring."))


def _sure_nats(actions: int) -> float:
    return -(1 - DOUBT) * math.log(1 - DOUBT) - DOUBT * math.log(DOUBT / max(1, actions - 1))


def _stands_still(run: Evidence) -> bool:
    """Shunning penalties is a gain over random play, though it earns nothing, or runs out the clock at one cost."""
    recent = run.readings("return").values[-RECENT_READINGS:]
    earns_nothing = recent[-1] == run.extremes("return")[1] == 0
    times_out = recent[-1] < 0 and run.time_limit is not None and run.episode_length >= 0.9 * run.time_limit
    return np.allclose(recent, recent[-1]) and (earns_nothing or times_out)
