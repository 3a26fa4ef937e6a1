"""Faults of learning itself: in values, the policy, gradients and rewards."""

import math
import re
from itertools import pairwise

import numpy as np

from rlviz.analysis.diagnosis.evidence import RECENT_READINGS, Evidence, TooEarlyError
from rlviz.analysis.diagnosis.findings import Symptom, Trial, about, slower

OVER_CEILING = 1.5
OVER_ZERO = 0.1
"""Q may pass its ceiling by half, and by a tenth of the largest return: a fitted value is never exact."""
DECIDED_NATS = 0.2
"""The entropy of two actions at 95% and 5%."""
ENOUGH_PROGRESS = 0.5
"""Of the way from the first returns to the best. Past it, a policy has earned the right to be sure."""
STRETCHES = 10
"""Returns are compared as means over so many parts of the run, since single episodes are noisy."""
EXPLODED_RATIO = 100
"""Over the norm in the run's calmest tenth."""
EXPLODED_NORM = 1_000
EXPLODED_RETURNS = 20
"""The ratio is not enough: a first reward raises a tiny norm, and an error's gradient grows with the returns."""
REMEMBERED_STEPS = 10_000
"""An explosion wrecks the weights and may then die down, so it is named for this long, or for half the run."""
PATIENCE_STEPS = 5_000
PATIENCE_EPISODES = 10
"""Random play needs about 2,000 steps to the chain's reward and 3,000 to the maze's."""
NOT_FINITE = re.compile(r"loss became (nan|-?inf)")


def values_inflate(run: Evidence) -> Symptom | None:
    """Q lies well above the most that the rewards seen so far could add up to."""
    q, largest, proven = run.readings("q"), run.largest_return, _replay_ceiling(run)
    if not (proven or len(run.curve("return"))):
        raise TooEarlyError
    ceiling = largest * _episodes_in_sight(run) if proven is None else proven
    limit = OVER_CEILING * ceiling + OVER_ZERO * largest
    # Without a reward there is no scale, and a fresh network's noise would count.
    if not (spell := q.spell(q.values > limit)) or not limit:
        return None
    seen = f"Q is about {about(spell.typical)} in the states that the agent meets, and "
    if proven is None:
        seen += "episodes have returned only {} to {}.".format(*map(about, run.extremes("return")))
    else:
        seen += f"no chain of the replay's transitions is worth more than {about(proven)}."
    return Symptom(seen, spell.since, _deflating(run, ceiling))


def _replay_ceiling(run: Evidence) -> float | None:
    """The highest so far, since Q outlasts a transition. NEC has none, and DQN has none while it is infinite."""
    ceilings = run.curve("q_ceiling")
    if not len(ceilings) or ceilings.steps[-1] < run.curve("transitions").steps[-1]:
        return None
    return run.extremes("q_ceiling")[1]


def _episodes_in_sight(run: Evidence) -> float:
    """Q looks past a time limit, so under a short one it may rightly be many episodes' return."""
    gamma = run.settings.gamma
    return max(1, 1 / (1 - gamma) / run.time_limit) if run.time_limit and gamma < 1 else 1


def _deflating(run: Evidence, ceiling: float) -> Trial:
    settings = run.settings
    if run.agent == "dqn" and settings.initial_q > OVER_CEILING * ceiling:
        return Trial("initial_q", 0.0, "Values that start lower should stay under the ceiling.")
    if run.agent == "dqn" and settings.target_every <= settings.train_every:
        return Trial("target_every", 100 * settings.train_every, "A target that holds still should stop Q chasing it.")
    if settings.gamma > run.default("gamma"):
        return Trial("gamma", run.default("gamma"), "A shorter horizon should let errors fade before they add up.")
    if run.agent == "nec":
        return Trial("memory_learning_rate", 0.0, "With no gradient on them, values should stay real returns.")
    if not settings.double:
        return Trial("double", True, "Double targets should take the upward bias out of the maximum.")
    return slower(run, "Smaller steps should keep Q under its ceiling.")


def policy_decides_too_early(run: Evidence) -> Symptom | None:
    """The policy has all but stopped exploring, and its return has little to show for it."""
    entropy = run.readings("entropy")
    spell = entropy.spell(entropy.values < DECIDED_NATS)
    if not spell or run.actions == 1 or run.step <= run.settings.imitate_steps:
        return None
    returns = run.readings("return")
    bounds = np.unique(np.linspace(0, len(returns), STRETCHES + 1).astype(int))
    means = [returns.mean(slice(start, end)) for start, end in pairwise(bounds)]
    first, now, best = means[0], means[-1], max(means) if run.best_return is None else run.best_return
    if run.best_return is not None and now >= best - 1e-6:
        return None
    if now - first > ENOUGH_PROGRESS * (best - first) + 1e-6 and not _times_out_at_a_loss(run, now):
        return None
    seen = (
        f"The policy's entropy is down to {about(spell.typical)} nats, of a possible {about(math.log(run.actions))}. "
        f"Episodes return {about(now)}, against {about(first)} at first and {about(best)} at best."
    )
    if run.settings.learning_rate > 5 * run.default("learning_rate"):
        return Symptom(seen, spell.since, slower(run, "Smaller steps should keep it exploring until it has learned."))
    bonus = min(max(0.1, 3 * run.settings.entropy_bonus), 10)
    return Symptom(seen, spell.since, Trial("entropy_bonus", bonus, "A larger bonus should keep it exploring."))


def _times_out_at_a_loss(run: Evidence, recent_return: float) -> bool:
    """Standing still can be a gain over random play, and still be nowhere near the goal."""
    return recent_return < 0 and run.time_limit is not None and run.episode_length >= 0.9 * run.time_limit


def gradients_explode(run: Evidence) -> Symptom | None:
    """The loss stopped being a number, or the gradient's norm has lately been huge beside its usual size."""
    if failure := NOT_FINITE.search(run.error):
        return _blew_up(run, failure[1])
    norms = run.readings("grad_norm")
    usual = float(np.quantile(norms.values, 0.1))
    lately = norms.steps >= min(run.step / 2, run.step - REMEMBERED_STEPS)
    huge = norms.values > max(EXPLODED_RATIO * usual, EXPLODED_NORM, EXPLODED_RETURNS * run.largest_return)
    if not (huge & lately).any():
        if len(norms) < RECENT_READINGS:
            raise TooEarlyError
        return None
    peak = (norms.values * lately).argmax()
    seen = (
        f"The gradient's norm reached {about(norms.values[peak])} near step {norms.steps[peak]:,.0f}, against "
        f"{about(usual)} in the run's calmer stretches."
    )
    return Symptom(seen, int(norms.steps[huge.argmax()]), _calming(run))


def _blew_up(run: Evidence, value: str) -> Symptom:
    seen, since, norms = (
        f"The loss or its gradient became {value} at step {run.step:,}",
        run.step,
        run.curve("grad_norm"),
    )
    if not np.isfinite(norms.values).any():
        return Symptom(f"{seen}, before any gradient was recorded.", since, _calming(run))
    since = int(norms.steps[norms.values > EXPLODED_NORM].min(initial=since))
    seen += f". The gradient's norm had reached {about(np.nanmax(norms.values))}."
    return Symptom(seen, since, _calming(run))


def _calming(run: Evidence) -> Trial:
    """Adam and RMSProp divide the gradient's size out again, so clipping is a test only under plain SGD."""
    if run.settings.optimizer == "sgd" and run.settings.clip_method == "none":
        return Trial(
            "clip_method", "global_norm", "Clipped steps should keep the gradients from feeding on themselves."
        )
    return slower(run, "Smaller steps should keep the norm near its usual size.")


def no_reward_is_seen(run: Evidence) -> Symptom | None:
    """Every episode returned the same, and no gain: nothing, or the full cost of running out of time."""
    episodes, (worst, best) = run.readings("return").counts.sum(), run.extremes("return")
    if best > 0 or not math.isclose(worst, best) or (run.best_return is not None and best >= run.best_return):
        return None
    if run.step < PATIENCE_STEPS or episodes < PATIENCE_EPISODES:
        raise TooEarlyError
    paid = "exactly 0" if best == 0 else f"{about(best)}, the same cost each time"
    seen = f"All {episodes:,.0f} episodes returned {paid}. So nothing has yet told one action from another."
    return Symptom(seen, 0, _exploring(run, best / run.episode_length))


def _exploring(run: Evidence, step_reward: float) -> Trial:
    settings = run.settings
    # A limit far above the usual episode cuts too few of them to be the cause.
    if settings.max_episode_steps != "auto" and 3 * run.episode_length >= settings.max_episode_steps:
        return Trial("max_episode_steps", 10 * settings.max_episode_steps, "Longer episodes should reach the goal.")
    if run.agent == "pg":
        bonus = min(max(0.1, 3 * settings.entropy_bonus), 10)
        return Trial("entropy_bonus", bonus, "More varied play should come upon a reward, if chance can.")
    if run.agent == "dqn" and step_reward < 0 and settings.gamma < 1:
        level = float(f"{step_reward / (1 - settings.gamma):.2g}")
        if settings.initial_q > level / 2:
            return Trial("initial_q", level, "Values that start at the level of failure should not shun new states.")
    if settings.epsilon_at(run.step) < 0.5:
        return Trial("epsilon", 0.8, "More random play should come upon a reward, if chance can.")
    return Trial("epsilon", 0.1, "Chance has not found it. Following the values should lead further from the start.")
