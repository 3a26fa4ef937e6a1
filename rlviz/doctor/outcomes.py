"""Findings that follow from the verdict, and the plain causes of a run that does not learn."""

from collections.abc import Iterator

from rlviz.doctor.evidence import Evidence
from rlviz.doctor.findings import Fault, Finding, Symptom, Trial, slower
from rlviz.doctor.verdict import Verdict, is_above, level_of, recent_training
from rlviz.store.score import RANDOM
from rlviz.wording import about

NOT_LEARNING = Fault("no_better_than_random", "No better than random", "", "return")
FELL_BACK = Fault("fell_back", "Fell back", "", "return")
NO_SUCCESS = Fault(
    "return_without_success", "Return without success", "a reward that pays for the wrong thing", "success_rate"
)
UNUSUAL = Fault("unusual_setting", "An unusual setting", "", "return")
STUCK = Fault("greedy_is_stuck", "Greedy play is stuck", "an observation that hides part of the state", "return")
TOO_SHORT = Fault("too_short", "Too short", "", "return")
SUCCESS_GAIN, MOSTLY_FAILS = 0.05, 0.5
FAR = 10
"""A setting that is this many times its default, or this part of it, is suspect."""
USUAL = {
    "learning_rate": "Steps of the usual size should let it learn.",
    "train_every": "More updates should let it learn.",
    "entropy_bonus": "A bonus of the usual size should let the policy make up its mind.",
    "steps_per_update": "Batches of the usual size should let it learn.",
    "memory_capacity": "With the usual room it should keep what it learns.",
    "replay_capacity": "With the usual room it should keep what it learns.",
    "kernel_delta": "A kernel of the usual width should tell states apart.",
    "clip_value": "Gradients of the usual size should let it learn.",
}


def outcomes(run: Evidence, verdict: Verdict) -> Iterator[Finding]:
    if not run.is_mature or not verdict.now:
        return
    if verdict.beats_random is False:
        yield Finding(NOT_LEARNING, Symptom(verdict.sentence, 0, None))
    if verdict.trend == "fallen" and verdict.best:
        best, now = about(verdict.best.mean), about(verdict.now.mean)
        seen = f"It returned {best} at step {verdict.best_step:,}, and returns {now} now."
        kept = ' The best checkpoint is kept, as "best".' * (run.best_step is not None)
        has_steps = run.settings.get("learning_rate") and "learning_rate" not in run.unused
        trial = slower(run, "Smaller steps should hold on to it.") if has_steps else None
        yield Finding(FELL_BACK, Symptom(seen + kept, verdict.best_step + 1, trial))
    if verdict.beats_random and (seen := _without_success(run, verdict.now.mean)):
        yield Finding(NO_SUCCESS, Symptom(seen, 0, None))


def plain_causes(run: Evidence, verdict: Verdict) -> Iterator[Finding]:
    """The last of them always holds, so a run that does not learn is never left without a lead."""
    if trial := next(_unusual_settings(run), None):
        value = run.settings[trial.setting]
        shown = f"{value:.4g}" if isinstance(value, float) else value
        seen = f"{trial.setting} is {shown}, and its default is {run.default(trial.setting)}."
        yield Finding(UNUSUAL, Symptom(seen, 0, trial))
    training, random = recent_training(run), level_of(run.references[RANDOM])
    if run.score and training and is_above(training, random):
        seen = (
            f"Its training episodes return {about(training.mean)}, which does beat random play, but without "
            f"exploration it gets {about(run.score.mean)}. It may be going round in a circle."
        )
        yield Finding(STUCK, Symptom(seen, 0, None))
    episodes = run.curve("return").sums[:, 1].sum()
    rising = ", and its return is still rising" * (verdict.trend == "rising")
    seen = (
        f"It has had {run.step:,} steps and {episodes:,.0f} episodes{rising}. Many tasks need more. To test that, "
        f"train it to step {4 * run.step:,}."
    )
    yield Finding(TOO_SHORT, Symptom(seen, run.step, None))


def _without_success(run: Evidence, now: float) -> str:
    random = run.references[RANDOM]
    greedy = run.score.info.get("success_rate") if run.score else run.curve("eval_success_rate").last
    smoothed = run.curve("success_rate").smoothed[1]
    if not (rates := [rate for rate in (greedy, *smoothed[-1:]) if rate is not None]):
        return ""
    success, chance = max(rates), random.info.get("success_rate", 0.0)
    if success > chance + SUCCESS_GAIN or success >= MOSTLY_FAILS:
        return ""
    return (
        f"Its return has risen from random play's {about(random.mean)} to {about(now)}, but {success:.0%} of its "
        f"episodes succeed, against {chance:.0%} by chance. Look at which of the reward's terms it earns."
    )


def _unusual_settings(run: Evidence) -> Iterator[Trial]:
    settings = run.settings
    if settings.get("frozen"):
        yield Trial("frozen", [], "With every module free, it should learn.")
    if settings.get("warmup", 0) > max(run.step / 2, 0) and settings["warmup"] > run.default("warmup"):
        yield Trial("warmup", run.default("warmup"), "Updates that start sooner should let it learn.")
    for name, expect in USUAL.items():
        usual = run.default(name) if name in settings and name not in run.unused else None
        if isinstance(usual, int | float) and usual and not usual / FAR < settings[name] < usual * FAR:
            yield Trial(name, usual, expect)
    if "gamma" in settings and 1 - settings["gamma"] >= FAR * (1 - run.default("gamma")) > 0:
        yield Trial("gamma", run.default("gamma"), "A longer horizon should let it see rewards that come late.")
    # A schedule of the usual length starts high, and a run that ends within it is merely short.
    early = "epsilon" in run.automatic and run.step < settings["epsilon_steps"] <= run.default("epsilon_steps")
    if isinstance(epsilon := settings.get("epsilon"), int | float) and not 0 < epsilon <= 0.5 and not early:
        yield Trial("epsilon", 0.1, "Some exploration, and not too much, should let it learn.")
