"""The check's summary of an environment, apart from its findings: ranges, actions and rewards, as JSON and as text."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlviz.core.wording import about, listed
from rlviz.envs import Spaces
from rlviz.envs.check.coverage import QUESTIONS, not_judged
from rlviz.envs.check.play import Player, Walk
from rlviz.envs.environment import NO_LIMIT
from rlviz.envs.reward_terms import Terms, term_label
from rlviz.envs.step_lines import Table, time_table, unrun_table

MOST_ROWS = 40
SIGNIFICANT = 4
"""An action's mean effect on a feature is shown if it is this many standard errors from that of all actions."""


def summarize(player: Player, terms: Terms, remarks: list[str]) -> dict[str, Any]:
    spaces, ranges = player.env.spaces, player.ranges
    uniform = [walk for walk in player.walks if walk.uniform and walk.actions]
    ended = any(walk.ended for walk in uniform)
    rewards = {reward for walk in player.walks for reward in walk.rewards}
    if len(rewards) == 1 and max(rewards) < 0 and not any(walk.terminated for walk in player.walks):
        remarks = ["Every step cost the same and no episode reached an ending, so an agent must explore.", *remarks]
    if count := sum(walk.overshoot > 0 for walk in player.walks):
        overshoots = ranges.overshoots(ranges.low, ranges.high)
        names = listed([ranges.names[one] for one in np.flatnonzero(overshoots)])
        share = f"{about(float(f'{100 * overshoots.max():.2g}'))}%"
        left = (
            f"In {count:,} of {len(player.walks):,} episodes, {names} left the declared range, by up to {share} of it."
        )
        remarks = [left, *remarks]
    bounds = np.array([ranges.low, ranges.high, ranges.declared_low, ranges.declared_high]).T.tolist()
    columns = ("low", "high", "declared_low", "declared_high")
    return {
        "steps": sum(len(walk.actions) for walk in player.walks),
        "features": [
            {"name": name} | {key: end if np.isfinite(end) else None for key, end in zip(columns, ends, strict=True)}
            for name, ends in zip(ranges.names, bounds, strict=True)
        ],
        "actions": _actions(uniform, spaces, player.choices.labels),
        "reward_terms": terms,
        "notes": [note for note in (*spaces.notes, *remarks) if note != NO_LIMIT or not ended],
    }


def sentences(summary: dict[str, Any]) -> list[str]:
    """What was played, the remarks, and last what could not be judged."""
    if "steps" not in summary:
        return not_judged(summary["unjudged"])
    lines = [_random_play(summary["random_play"])]
    if terms := summary["reward_terms"]:
        lines.append(f"The reward is {' '.join(term_label(*term) for term in terms.items()).removeprefix('+ ')}.")
    return lines + summary["notes"] + not_judged(summary["unjudged"])


def nothing_found(summary: dict[str, Any]) -> str:
    """The conclusion of a check that has no findings."""
    count = len(summary["unjudged"])
    gaps = f", but {count} of the {len(QUESTIONS)} rules could not be judged" if count else ""
    return f"No mistake showed in {summary['steps']:,} steps{gaps}."


def _random_play(play: dict[str, Any] | None) -> str:
    if play is None:
        return "Random play has no score, since an episode crashed."
    if not (count := play["episodes"]):
        return "Random play has no score, since an episode was too long to play to its end."
    returns, lengths = _texts(play["return"]), _texts(play["length"])
    score = returns["mean"] + (f" ± {returns['error']} (standard error)" if play["return"]["error"] else "")
    episodes = f"{'' if play['complete'] else 'only '}{count:,} episode{'s' * (count > 1)}"
    won = "" if play["successes"] is None else f", and {play['successes']:,} succeeded"
    return (
        f"Random play returns {score} over {episodes}. They returned {_span(returns)} in {_span(lengths)} steps. "
        f"Of them, {play['terminated']:,} terminated{won}."
    )


def _span(ends: dict[str, str]) -> str:
    return ends["low"] if ends["low"] == ends["high"] else f"{ends['low']} to {ends['high']}"


def tables(summary: dict[str, Any]) -> list[Table]:
    """Headings and rows, for the features, the actions and the lines of the user's `step()`."""
    features = [
        [
            one["name"],
            *(pattern.format(**_texts(one)) for pattern in ("{low} to {high}", "{declared_low} to {declared_high}")),
        ]
        for one in summary.get("features", ())
    ]
    actions = [
        [one["name"], about(one["reward"]), f"{one['ends']:.1%}", _effects(one["changes"])]
        for one in summary.get("actions", ())
    ]
    headings = ["feature", "seen", "declared"], ["action", "mean reward", "ends the episode", "changes most"]
    shown = [*zip(headings, (features, actions), strict=True), time_table(summary.get("slowest", []))]
    shown += [unrun_table(summary["unrun"], "random play")] if "unrun" in summary else []
    return [(names, _first_rows(rows)) for names, rows in shown if rows]


def _actions(walks: Sequence[Walk], spaces: Spaces, labels: Sequence[str]) -> list[dict[str, Any]]:
    """For each choice that was made: its mean reward, how often it terminates, and the features that it moves most."""
    walks = [walk for walk in walks if walk.observations] or walks
    if not walks:
        return []
    actions, rewards = (np.concatenate([getattr(walk, name) for walk in walks]) for name in ("actions", "rewards"))
    ends = np.concatenate([[False] * (len(walk.actions) - 1) + [walk.terminated] for walk in walks])
    changes = np.empty((len(actions), 0))
    if walks[0].observations:
        changes = np.concatenate([np.diff(walk.features, axis=0) for walk in walks])
    usual, spread, rows = changes.mean(0), changes.std(0) + 1e-30, []
    for action in np.unique(actions).tolist():
        taken = (actions == action).any(1)
        mean = changes[taken].mean(0)
        scores = np.abs(mean - usual) / spread * np.sqrt(taken.sum())
        moved = {
            spaces.feature_names[one]: mean[one].item() for one in np.argsort(-scores)[:2] if scores[one] > SIGNIFICANT
        }
        outcome = {"reward": rewards[taken].mean().item(), "ends": ends[taken].mean().item(), "changes": moved}
        rows.append({"name": labels[action], **outcome})
    return rows


def _texts(numbers: dict[str, Any]) -> dict[str, str]:
    unbounded = {key: "−∞" if key.endswith("low") else "∞" for key in numbers}
    return unbounded | {key: about(value) for key, value in numbers.items() if isinstance(value, int | float)}


def _effects(changes: dict[str, float]) -> str:
    return ", ".join(f"{name} {'+' * (change >= 0)}{about(change)}" for name, change in changes.items())


def _first_rows(rows: list[list[str]]) -> list[list[str]]:
    more = len(rows) - MOST_ROWS
    return rows if more <= 0 else [*rows[:MOST_ROWS], [f"and {more:,} more", *[""] * (len(rows[0]) - 1)]]
