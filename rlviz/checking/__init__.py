"""The environment check: it plays an environment without an agent, and names the mistakes that show."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rlviz.analysis.reward_terms import Row, Terms, find_terms
from rlviz.checking import episodes, replays, summary
from rlviz.checking.play import Player
from rlviz.envs import Environment
from rlviz.envs.spaces import OutsideLevelsError

SECONDS, MOST_STEPS = 4.0, 200_000
TITLES = {
    "pays_to_quit": "It pays to quit",
    "cost_is_rewarded": "A cost is rewarded",
    "no_reward": "No reward",
    "reward_ignores_actions": "The reward ignores the actions",
    "limit_as_ending": "A time limit as an ending",
    "constant_feature": "A constant feature",
    "same_actions": "Actions that do the same",
    "outside_bounds": "Outside its bounds",
    "unseeded": "Unseeded",
    "gymnasium": "Gymnasium's checker",
}
"""By code, with what most often keeps an agent from learning first."""


@dataclass(frozen=True)
class Check:
    findings: dict[str, str]
    """A message for each code: the evidence, and what to change."""
    summary: dict[str, Any]
    """As `summary.summarize` gives it, or empty if the environment could not be played."""
    terms: Terms
    rows: list[Row]
    """Some of the steps that those were found in."""


def cut_short_by(error: OutsideLevelsError) -> Check:
    """No agent could train on this either."""
    message = f"{error} Widen the observation space, or keep the value inside it."
    return Check({"outside_bounds": message}, {}, {}, [])


def check_environment(
    env: Environment,
    seconds: float = SECONDS,
    most_steps: int = MOST_STEPS,
    between_steps: Callable[[], None] = lambda: None,
) -> Check:
    """A rule that has too little to go on within those limits finds nothing. The environment's state is left moved."""
    player, started, found = Player(env, between_steps), time.monotonic(), {}

    def allow(share: float) -> None:
        player.deadline, player.most_steps = started + share * seconds, share * most_steps

    try:
        allow(0.55)
        player.explore()
        allow(0.65)
        found["unseeded"] = replays.unseeded(player)
        allow(0.8)
        found["reward_ignores_actions"] = replays.reward_ignores_actions(player)
        allow(1.0)
        found["same_actions"] = replays.same_actions(player)
    except OutsideLevelsError as error:
        return cut_short_by(error)
    walks, spaces, rows = player.walks, env.spaces, player.sample_rows()
    terms = find_terms(rows)
    found = {
        "pays_to_quit": episodes.pays_to_quit(walks, spaces),
        "cost_is_rewarded": episodes.cost_is_rewarded(rows, terms),
        "no_reward": episodes.no_reward(walks),
        "limit_as_ending": episodes.limit_as_ending(walks, spaces),
        "constant_feature": episodes.constant_feature(walks, spaces),
        "outside_bounds": episodes.outside_bounds(walks, player.ranges),
    } | found
    refusal, remarks = replays.gymnasium_checker(env)
    if not (found.get("unseeded") or found["outside_bounds"]):  # Or it would say the same again.
        found["gymnasium"] = refusal
    findings = {code: found[code] for code in TITLES if found.get(code)}
    return Check(findings, summary.summarize(player, terms, remarks), terms, rows)
