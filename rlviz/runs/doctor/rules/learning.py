"""Rules that find faults in an agent's Q-values, gradients, rewards and policy entropy."""

import math
import re

import numpy as np

from rlviz.core.wording import about
from rlviz.runs.doctor.evidence import RECENT_READINGS, Evidence, TooEarlyError, progress_of
from rlviz.runs.doctor.findings import Remedy, Symptom, bolder, fault, slower

OVER_CEILING = 1.5
OVER_ZERO = 0.1
"""Q may exceed its ceiling by half, plus a tenth of the largest return, since a fitted value is never exact."""
UNPLAYED = 2
"""Q estimates the return of greedy play, which may be this many times that of the best episode played so far."""
RUNAWAY_STEPS = 1_000
"""The steps over which Q is judged.

This is shorter than for other signals, because diverging Q-values grow tenfold in about this long.
"""
EXPLODED_RATIO = 100
"""An exploded gradient norm is this many times the usual one.

The usual norm is the run's 10th percentile, or its first norm if that is lower, since a wrecked network may never be
calm again.
"""
EXPLODED_NORM = 1_000
EXPLODED_RETURNS = 20
"""An exploded norm must also exceed `EXPLODED_NORM`, and this many times the largest return.

The ratio alone is not enough: the first reward multiplies a tiny norm, and gradients grow with the returns.
"""
REMEMBERED_STEPS = 10_000
"""An explosion is reported for this many steps, or for half the run if that is longer.

The norm may die down while the weights stay wrecked.
"""
PATIENCE_EPISODES, FEWEST_EPISODES = 60, 10
"""How many episodes to wait for a reward, and the fewest that are needed once the longest wait in steps is over.

Sixty episodes without a reward put its chance under 5% an episode, at 95% confidence.
"""
PATIENCE_STEPS = (5_000, 30_000)
"""The shortest and the longest wait for a reward, in steps.

Random play needs about 2,000 steps to find the built-in chain's reward, and 3,000 for the maze's.
"""
NOT_FINITE = re.compile(r"loss became (nan|-?inf)")
DOUBT = 0.05
"""A policy counts as deterministic below the entropy of one that gives this probability to its other actions.

The probability is shared evenly among all actions but the likeliest.
"""


@fault("inflated_values", "Inflated values", "inflated values", "q", "gamma", "learning_rate")
def values_inflate(run: Evidence) -> Symptom | None:
    """Q lies well above the most that the rewards seen so far could add up to."""
    q, (ceiling, reason) = run.readings("q"), _ceiling(run)
    limit = OVER_CEILING * ceiling + OVER_ZERO * run.largest_return
    # Before any reward the limit is 0, and an untrained network's noise would count as inflation.
    if not (spell := q.spell(q.values > limit, RUNAWAY_STEPS)) or not limit:
        return None
    seen = f"Q is about {about(spell.typical)} in the states that the agent meets, and {reason}."
    return Symptom(seen, spell.since, _deflating(run, ceiling))


def _ceiling(run: Evidence) -> tuple[float, str]:
    """An upper bound on the true Q-values, and words that explain it.

    It is the lower of two bounds. The one from the replay's transitions is a proof, but is loose where a single step
    can pay much. The other is estimated from the returns of the episodes played.
    """
    proven = _replay_ceiling(run)
    played = UNPLAYED * run.largest_return * _episodes_in_sight(run) if run.largest_return else math.inf
    if proven is not None and proven <= played:
        return proven, f"no chain of the replay's transitions is worth more than {about(proven)}"
    return played, "episodes have returned only {} to {}".format(*map(about, run.extremes("return")))


def _replay_ceiling(run: Evidence) -> float | None:
    """The highest `q_ceiling` so far, or None if it is not being logged.

    The highest is used because Q remembers a transition after it has left the replay. NEC logs no ceiling, and DQN logs
    none while it is infinite.
    """
    ceilings = run.curve("q_ceiling")
    if not len(ceilings) or ceilings.steps[-1] < run.curve("transitions").steps.max(initial=0):
        return None
    return run.extremes("q_ceiling")[1]


def _episodes_in_sight(run: Evidence) -> float:
    """How many episodes fit in the discount's horizon, and at least 1.

    Q bootstraps past a time limit, so under a short limit it may rightly be worth many episodes' return. Where no limit
    is declared the mean episode length is used, because the environment may cut its episodes itself.
    """
    gamma = run.settings["gamma"]
    return max(1, 1 / (1 - gamma) / (run.time_limit or run.episode_length)) if gamma < 1 else 1


def _deflating(run: Evidence, ceiling: float) -> Remedy:
    """The change of a setting that is likeliest to bring inflated Q-values down."""
    settings = run.settings
    if "initial_q" in settings and settings["initial_q"] > OVER_CEILING * ceiling:
        return Remedy("initial_q", 0.0, "Values that start lower should stay under the ceiling.")
    if settings.get("target_every", math.inf) <= settings.get("train_every", 0):
        return Remedy(
            "target_every", 100 * settings["train_every"], "A target that holds still should stop Q chasing it."
        )
    if settings["gamma"] > run.default("gamma"):
        return Remedy("gamma", run.default("gamma"), "A shorter horizon should let errors fade before they add up.")
    if "memory_learning_rate" in settings:
        return Remedy("memory_learning_rate", 0.0, "With no gradient on them, values should stay real returns.")
    if not settings.get("double", True):
        return Remedy("double", True, "Double targets should take the upward bias out of the maximum.")
    return slower(run, "Smaller steps should keep Q under its ceiling.")


@fault("exploding_gradients", "Exploding gradients", "exploding gradients", "grad_norm", "learning_rate")
def gradients_explode(run: Evidence) -> Symptom | None:
    """The loss became NaN or infinite, or the gradient's norm has recently been far above its usual size."""
    if failure := NOT_FINITE.search(run.error):
        return _blew_up(run, failure[1])
    norms = run.readings("grad_norm")
    usual = float(min(np.quantile(norms.values, 0.1), norms.values[0]))
    lately = norms.steps >= run.step - max(run.steps_taken / 2, REMEMBERED_STEPS)
    huge = norms.values > max(EXPLODED_RATIO * usual, EXPLODED_NORM, _explained_norm(run))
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


def _explained_norm(run: Evidence) -> float:
    """The largest gradient norm that the size of the returns explains.

    With NEC's memory, the gradient is an error times a difference of values, so it grows with the square of the
    returns.
    """
    largest = run.largest_return
    return largest * (max(EXPLODED_RETURNS, largest) if "memory" in run.description.offers else EXPLODED_RETURNS)


def _blew_up(run: Evidence, value: str) -> Symptom:
    seen = f"The loss or its gradient became {value} at step {run.step:,}"
    since, norms = run.step, run.curve("grad_norm")
    if not np.isfinite(norms.values).any():
        return Symptom(f"{seen}, before any gradient was recorded.", since, _calming(run))
    since = int(norms.steps[norms.values > EXPLODED_NORM].min(initial=since))
    seen += f". The gradient's norm had reached {about(np.nanmax(norms.values))}."
    return Symptom(seen, since, _calming(run))


def _calming(run: Evidence) -> Remedy:
    """A remedy for exploding gradients: clipping under plain SGD, and otherwise a lower learning rate.

    Adam and RMSProp normalise the gradient's size, so clipping would test nothing there.
    """
    if run.settings.get("optimizer") == "sgd" and run.settings.get("clip_method") == "none":
        return Remedy(
            "clip_method", "global_norm", "Clipped steps should keep the gradients from feeding on themselves."
        )
    return slower(run, "Smaller steps should keep the norm near its usual size.")


@fault("no_reward", "No reward", "no reward ever seen", "return")
def no_reward_is_seen(run: Evidence) -> Symptom | None:
    """Every episode had the same return, 0 or less: no reward at all, or the full cost of running out of time."""
    episodes, (worst, best) = run.readings("return").counts.sum(), run.extremes("return")
    if best > 0 or not math.isclose(worst, best) or (run.best_return is not None and best >= run.best_return):
        return None
    soonest, latest = PATIENCE_STEPS
    if run.steps_taken < soonest or episodes < (PATIENCE_EPISODES if run.steps_taken < latest else FEWEST_EPISODES):
        raise TooEarlyError
    paid = "exactly 0" if best == 0 else f"{about(best)}, the same cost each time"
    seen = f"All {episodes:,.0f} episodes returned {paid}. So nothing has yet told one action from another."
    return Symptom(seen, 0, _exploring(run, best / run.episode_length))


def _exploring(run: Evidence, step_reward: float) -> Remedy | None:
    """A change that would help the agent to come upon a reward, given the mean reward of a step."""
    settings, limit = run.settings, run.settings.get("max_episode_steps", "auto")
    # A limit far above the usual episode cuts too few of them to be the cause.
    if limit != "auto" and 3 * run.episode_length >= limit:
        return Remedy("max_episode_steps", 10 * limit, "Longer episodes should reach the goal.")
    if trial := bolder(run, "More varied play should come upon a reward, if chance can."):
        return trial
    if "initial_q" in settings and step_reward < 0 and settings.get("gamma", 1) < 1:
        level = float(f"{step_reward / (1 - settings['gamma']):.2g}")
        if settings["initial_q"] > level / 2:
            return Remedy("initial_q", level, "Values that start at the level of failure should not shun new states.")
    if settings.get("epsilon", "auto") == "auto":
        return None
    if settings["epsilon"] < 0.5:
        return Remedy("epsilon", 0.8, "More random play should come upon a reward, if chance can.")
    return Remedy("epsilon", 0.1, "Chance has not found it. Following the values should lead further from the start.")


@fault(
    "early_certainty",
    "Early certainty",
    "a policy that went deterministic too early",
    "entropy",
    "learning_rate",
)
def policy_decides_too_early(run: Evidence) -> Symptom | None:
    """The policy's entropy is close to zero, although its return has not made good progress."""
    entropy = run.readings("entropy")
    spell = entropy.spell(entropy.values < _sure_nats(run.actions))
    if not spell or run.actions <= 1 or run.settings.get("imitate_steps"):  # A student is as sure as it was taught.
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
    """The entropy below which a policy over this many actions counts as deterministic."""
    return -(1 - DOUBT) * math.log(1 - DOUBT) - DOUBT * math.log(DOUBT / max(1, actions - 1))


def _stands_still(run: Evidence) -> bool:
    """Whether the latest episodes all return 0 and none did better, or all reach the time limit at the same cost.

    Such a policy has only learned to avoid penalties, although that is a gain over random play.
    """
    recent = run.readings("return").values[-RECENT_READINGS:]
    earns_nothing = recent[-1] == run.extremes("return")[1] == 0
    times_out = recent[-1] < 0 and run.time_limit is not None and run.episode_length >= 0.9 * run.time_limit
    return np.allclose(recent, recent[-1]) and (earns_nothing or times_out)
