"""The environment check, which plays an environment with random actions and reports the mistakes that it finds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rlviz.envs import Environment
from rlviz.envs.check import effects, episodes, history, replays, seeds, summary
from rlviz.envs.check.coverage import LEAD, MISLED, CannotJudgeError
from rlviz.envs.check.play import Player
from rlviz.envs.reward_terms import Row, Terms, find_terms
from rlviz.envs.spaces import OutsideLevelsError
from rlviz.envs.step_lines import StepTracer

MOST_STEPS = 100_000
"""The check stops sooner once every rule has had enough play."""
TITLES = {
    "crashed": "A crash",
    "pays_to_quit": "It pays to quit",
    "cost_is_rewarded": "A cost is rewarded",
    "cumulative_reward": "A running total as reward",
    "no_reward": "No reward",
    "reward_ignores_actions": "The reward ignores the actions",
    "stale_observation": "A stale observation",
    "incomplete_reset": "An incomplete reset",
    "limit_as_ending": "A time limit as an ending",
    "constant_feature": "A constant feature",
    "duplicate_feature": "A duplicate feature",
    "hidden_state": "Hidden state",
    "one_episode": "Always the same episode",
    "dead_action": "A dead action",
    "same_actions": "Actions that do the same",
    "outside_bounds": "Outside its bounds",
    "unseeded": "Unseeded",
    "gymnasium": "Gymnasium's checker",
}
"""The title of each finding by its code, starting with the mistakes that most often keep an agent from learning."""
ALSO_GYMNASIUMS = ("crashed", "incomplete_reset", "one_episode", "unseeded", "outside_bounds")
"""Gymnasium's checker would only say these again."""


@dataclass(frozen=True)
class Check:
    """The result of a check. A rule whose code is in neither `findings` nor `unjudged` has passed."""

    findings: dict[str, str]
    """A message for each code: the evidence, and what to change."""
    unjudged: dict[str, str]
    """For each code, why its rule could not be judged."""
    summary: dict[str, Any]
    """The result of `summary.summarize`. If the environment could not be played, it holds only `unjudged`."""
    terms: Terms
    rows: list[Row]
    """A sample of the steps from which the reward's `terms` were fitted."""


def cut_short_by(error: OutsideLevelsError) -> Check:
    """The result of a check that ended at a Discrete observation outside its space, which would end training too."""
    findings = {"outside_bounds": f"{error} Widen the observation space, or keep the value inside it."}
    unjudged = {code: "an observation outside its space ended the play" for code in TITLES if code not in findings}
    return Check(findings, unjudged, {"unjudged": unjudged}, {}, [])


def check_environment(
    env: Environment, most_steps: int = MOST_STEPS, between_steps: Callable[[], None] = lambda: None
) -> Check:
    """Play the environment and apply every rule. The environment's state is not restored afterwards.

    Play is limited by steps and never by time, so the result is reproducible.
    """
    player, tracer = Player(env, between_steps), StepTracer()
    walks, spaces = player.walks, env.spaces
    messages: dict[str, str] = {}
    reasons: dict[str, str] = {}

    def judge(rule: Callable[..., str], *evidence: Any, share: float = 0.8, misled: bool = False) -> None:
        """Apply a rule, which may play that `share` of the steps that are left, and a quarter of all at most."""
        player.most_steps = player.steps + min(share * (most_steps - player.steps), most_steps / 4)
        try:
            if misled:
                raise CannotJudgeError(MISLED)
            messages[rule.__name__] = rule(*evidence)
        except CannotJudgeError as error:
            broken = 2 * sum(bool(walk.crash) for walk in walks) > len(walks)
            reasons[rule.__name__] = str(error) or (
                "it crashed" if broken else f"it was limited to {most_steps:,} steps"
            )

    try:
        player.most_steps = 0.55 * most_steps
        with tracer.following(env):
            player.explore()
        player.most_steps = 0.58 * most_steps
        player.begin_more()
        judge(episodes.constant_feature, walks, spaces, player.ranges)
        judge(seeds.unseeded, player, share=0.13)
        judge(seeds.incomplete_reset, player, share=0.25)
        judge(seeds.one_episode, player, bool(messages.get("constant_feature")))
        judge(effects.dead_action, player, dead := set[int]())
        judge(effects.stale_observation, player, share=0.55)
        judge(replays.reward_ignores_actions, player)
        judge(replays.same_actions, player, dead, share=1)
    except OutsideLevelsError as error:
        return cut_short_by(error)
    if seeds.ELSEWHERE in messages.get("incomplete_reset", ""):  # That is why its episodes did not repeat.
        messages.pop("unseeded", None)
    rows = player.sample_rows()
    terms = find_terms(rows)
    judge(episodes.crashed, walks, player.openings)
    judge(history.cumulative_reward, walks, spaces, player.choices)
    is_total, stale = bool(messages.get("cumulative_reward")), messages.get("stale_observation", "")
    judge(history.hidden_state, walks, spaces, player.choices, misled=is_total or bool(stale and LEAD not in stale))
    judge(episodes.pays_to_quit, walks, spaces, misled=is_total)
    judge(episodes.cost_is_rewarded, walks, rows, terms)
    judge(episodes.no_reward, walks)
    judge(episodes.limit_as_ending, walks, spaces)
    judge(episodes.duplicate_feature, walks, spaces)
    judge(episodes.outside_bounds, walks, player.ranges)
    refusal, remarks = replays.gymnasium_checker(env)
    if not any(map(messages.get, ALSO_GYMNASIUMS)):
        if replays.OUTSIDE_SPACE in refusal and any(walk.overshoot for walk in walks):
            reasons["gymnasium"] = "that checker stops at the first observation outside its space"
        else:
            messages["gymnasium"] = refusal
    findings = {code: messages[code] for code in TITLES if messages.get(code)}
    unjudged = {code: reasons[code] for code in TITLES if code in reasons}
    lines = {"unrun": tracer.unrun(), "slowest": slowest} if (slowest := tracer.slowest()) else {}
    seen = summary.summarize(player, terms, remarks) | lines | {"unjudged": unjudged}
    return Check(findings, unjudged, seen, terms, rows)
