"""Which of the check's rules could not be judged or gave only a lead, and the sentences that say so."""

from collections import defaultdict
from collections.abc import Mapping

QUESTIONS = {
    "crashed": "a rare episode crashes",
    "pays_to_quit": "it pays to quit",
    "cost_is_rewarded": "a cost is rewarded",
    "cumulative_reward": "the reward is a running total",
    "no_reward": "there is any reward",
    "reward_ignores_actions": "the reward depends on the actions",
    "stale_observation": "the observation is a step late",
    "incomplete_reset": "an episode depends on those before it",
    "limit_as_ending": "a time limit is given as an ending",
    "constant_feature": "a feature is constant",
    "duplicate_feature": "two features are the same",
    "hidden_state": "the observation hides some of the state",
    "one_episode": "every seed gives the same episode",
    "dead_action": "a dimension of the action does nothing",
    "same_actions": "two actions do the same",
    "outside_bounds": "a feature leaves its bounds",
    "unseeded": "a seed repeats its episode",
    "gymnasium": "Gymnasium's checker accepts the environment",
}
"""What each rule asks, worded to follow "whether"."""
NOT_RECORDED = (
    "An earlier release checked the environment, and did not record which rules it had enough play for. "
    "The check is repeated when the run trains on."
)

UNREPEATABLE = "the same seed and actions do not give the same episode"
NOT_FEATURES = "the observation is a picture or has too many features"
MISLED = "the mistake that it found would mislead those rules"
NOT_ADAPTED = "it could not play eval_env"
FOR_GOOD = (UNREPEATABLE, NOT_FEATURES, MISLED, NOT_ADAPTED)
"""The reasons that no amount of play would remove."""
SUSPECTED = "the earlier steps seemed to matter, but it had too little play to be sure"
LEAD = "This is only a lead:"


class CannotJudgeError(Exception):
    """Raised by a rule that has neither found its mistake nor ruled it out. No message means too little play."""


def lead(unless: str) -> str:
    """The last sentence of a finding that a sound environment can have too. `unless` says when that is."""
    return f"{LEAD} {unless}."


def not_judged(unjudged: Mapping[str, str]) -> list[str]:
    """One sentence for each reason. `unjudged` maps a rule's code to a reason that can follow "since"."""
    codes_by_reason = defaultdict(list)
    for code, reason in unjudged.items():
        codes_by_reason[reason].append(code)
    sentences = []
    for reason, codes in codes_by_reason.items():
        *others, last = (QUESTIONS.get(code, code) for code in codes)
        questions = f"{', '.join(others)}, or {last}" if others else last
        nearly_all = {len(QUESTIONS): "judge the environment", len(QUESTIONS) - 1: f"judge {len(codes)} of its rules"}
        what = nearly_all.get(len(codes), f"tell whether {questions}")
        sentences.append(f"The check could not {what}, since {reason.rstrip('.')}.")
    return sentences


def gaps_in_run(checked: Mapping[str, str] | None, unjudged: Mapping[str, str] | None) -> str:
    """Sentences on what a run's check could not judge, given the run's stored `checked` and `unjudged`.

    The result is empty if every rule was judged, or if the check has not run yet.
    """
    if checked is None:
        return ""
    return NOT_RECORDED if unjudged is None else " ".join(not_judged(unjudged))
