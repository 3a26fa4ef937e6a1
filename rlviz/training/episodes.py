"""Playing greedy episodes, for their returns or to watch."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np

from rlviz.analysis.values import action_gaps, overestimation
from rlviz.envs import Environment
from rlviz.envs.info import Reported, signals_of
from rlviz.envs.vector.batch import episode_seed
from rlviz.store.score import Score
from rlviz.training.recording import Recording
from rlviz.tree import Tree

if TYPE_CHECKING:
    from rlviz.agents.base import Policy

Outcome = tuple[np.ndarray, np.ndarray, float, bool, bool]
"""Observation, mask, reward, terminated and truncated."""


@dataclass
class Rollout:
    """One episode, with a step for each reward."""

    seed: int = 0
    recording: Recording | None = None
    rewards: list[float] = field(default_factory=list)
    total: float = 0.0
    """The return, which is not the rewards' sum where a wrapper rescales them."""
    terminated: bool = False
    cut_short: bool = False
    reported: Reported = field(default_factory=dict)
    values: list[tuple[np.ndarray, np.ndarray, int]] = field(default_factory=list)
    """(Q, mask, action) for every step, if the agent has action values."""

    def ended_in(self, env: Environment) -> Self:
        self.total, self.cut_short, self.reported = env.episode_return(), env.cut_short, env.reported
        return self

    def value_signals(self, gamma: float) -> dict[str, float]:
        if not self.values:
            return {}
        q, masks, actions = (np.array(column) for column in zip(*self.values, strict=True))
        chosen = q[np.arange(len(q)), actions]
        signals = {"overestimation": overestimation(chosen, np.array(self.rewards), self.terminated, gamma)}
        gaps = action_gaps(q, masks)
        return signals | {"action_gap": float(gaps.mean())} if len(gaps) else signals

    def tree(self, step: int) -> Tree:
        """Its first steps, as they are stored. `step` is that of the agent that played it."""
        assert self.recording
        steps = self.recording.tree()
        whole = {"return": self.total, "length": len(self.rewards), "seed": self.seed, "step": step}
        ending = {"terminated": self.terminated, "cut_short": self.cut_short}
        return steps | whole | ending | {"rewards": np.array(self.rewards[: len(steps["actions"])])}


def play(
    env: Environment,
    policy: "Policy",
    seed: int,
    recording: Recording | None = None,
    *,
    between_steps: Callable[[], None] = lambda: None,
) -> Rollout:
    def step(observation: np.ndarray, mask: np.ndarray) -> Outcome:
        action, reasons = policy.decide(observation, mask)
        if "q" in reasons:
            rollout.values.append((reasons["q"], mask, action))
        if recording:
            recording.add(env, observation, mask, action, reasons)
        return env.step(action)

    rollout = Rollout(seed, recording)
    policy.reset()
    return play_out(env, rollout, step, between_steps)


def play_out(
    env: Environment,
    rollout: Rollout,
    step: Callable[[np.ndarray, np.ndarray], Outcome],
    between_steps: Callable[[], None],
) -> Rollout:
    """`step` chooses an action for an observation and its mask, records it, and takes it."""
    (observation, mask), over = env.reset(rollout.seed), False
    while not over:
        observation, mask, reward, rollout.terminated, truncated = step(observation, mask)
        rollout.rewards.append(reward)
        over = rollout.terminated or truncated
        between_steps()
    if rollout.recording:
        rollout.recording.add(env, observation, mask, None, {})
    return rollout.ended_in(env)


def score_of(rollouts: Iterable[Rollout], info_keys: Sequence[str] = ()) -> Score:
    """`info_keys` are those that go first, if there are more than can be recorded."""
    keys, played = list(info_keys), [(one.total, one.cut_short, len(one.rewards), one.reported) for one in rollouts]
    returns, cut, lengths, reports = zip(*played, strict=True)
    for reported in reports:  # A key that only a later episode gives counts in the earlier ones too.
        signals_of(reported, keys)
    signals = defaultdict(list)
    for reported in reports:
        for name, value in signals_of(reported, keys).items():
            signals[name].append(value)
    return Score(list(returns), sum(cut), sum(lengths), {name: sum(one) / len(one) for name, one in signals.items()})


def evaluation_seeds(seed: int, name: str, episodes: int) -> list[int]:
    """Of a run's periodic evaluations, named "evaluation", or of its "final" one."""
    return [episode_seed(seed, name, number) for number in range(episodes)]


def series(
    env: Environment, play_one: Callable[[int], Rollout], seeds: Iterable[int], state: Tree | None = None
) -> Iterator[Rollout]:
    """An episode for each seed. `state` is what the environment had learned in training."""
    for number, seed in enumerate(seeds):
        if state is not None:
            env.attributes.restore_to_evaluate(state, seed, first=number == 0)
        yield play_one(seed)


def within(rollouts: Iterable[Rollout], steps: float, fewest: int = 2) -> Iterator[Rollout]:
    """As many as are expected to fit in that many steps."""
    spent = 0
    for count, rollout in enumerate(rollouts, 1):
        yield rollout
        spent += len(rollout.rewards)
        if count >= fewest and spent + spent / count > steps:
            return


def greedy_score(env: Environment, policy: "Policy", episodes: int, seed: int, state: Tree | None = None) -> Score:
    return score_of(series(env, partial(play, env, policy), range(seed, seed + episodes), state))
