"""Playing episodes: one loop for our agents, other programs' agents, references and random play."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from rlviz.agents.values import action_gaps, chosen_values, overestimation
from rlviz.core.tree import Tree
from rlviz.envs import Environment, Spaces
from rlviz.envs.generators import episode_seed
from rlviz.envs.info import Reported, signals_of
from rlviz.runs.store.score import QUOTABLE_EPISODES, Score
from rlviz.training.evaluation.recording import Played, Recording

if TYPE_CHECKING:
    from rlviz.agents.base import Policy


class EvaluationEnv(Played, Protocol):
    """What `play` needs of an environment. `envs.Environment` implements it and documents each member."""

    raw_observation: Any
    reported: Reported
    cut_short: bool
    lost_life: bool

    @property
    def render_failure(self) -> str: ...

    def reset(self, seed: int) -> tuple[np.ndarray, np.ndarray]: ...

    def take(self, action: Any) -> tuple[np.ndarray, np.ndarray, float, bool, bool]: ...

    def episode_return(self) -> float: ...

    def random_actions(self, seed: int) -> Callable[[np.ndarray], Any]: ...

    def checked(self, action: Any) -> Any: ...


class Move(NamedTuple):
    """A player's choice at one step."""

    action: Any
    """The action in the form that the environment's `step` takes."""
    encoded: Any = None
    """The action as the agent's action space encodes it, if the player knows that."""
    reasons: Tree = {}  # noqa: RUF012


Choose = Callable[[np.ndarray, np.ndarray], Move]
"""Chooses a move, given an encoded observation and the mask of allowed actions."""
Player = Callable[[EvaluationEnv, int], Choose]
"""An agent, a reference or random play. Given the environment and the seed, it returns a `Choose` for one episode."""


@dataclass
class Rollout:
    """The outcome of one episode that has been played."""

    seed: int = 0
    recording: Recording | None = None
    rewards: list[float] = field(default_factory=list)
    total: float = 0.0
    """The return, which is not the rewards' sum where a wrapper rescales them."""
    terminated: bool = False
    cut_short: bool = False
    reported: Reported = field(default_factory=dict)
    given: Counter[tuple[str, bool]] = field(default_factory=Counter)
    """How many steps gave each key of `info`, counted apart by whether its value was other than 0."""
    values: list[tuple[np.ndarray, np.ndarray, Any]] = field(default_factory=list)
    """(Q, mask, action) for every step, if the agent has action values. Q looks no further than the first lost life."""
    start: int = 0
    """A CRC of the first observation."""
    checksum: int = 0
    """A CRC of all the episode's observations, to tell whether two episodes were the same."""

    def value_signals(self, spaces: Spaces, gamma: float) -> dict[str, float]:
        """The signals `overestimation` and `action_gap` for this episode. Empty if the agent has no Q."""
        if not self.values:
            return {}
        q, masks, actions = (np.array(column) for column in zip(*self.values, strict=True))
        chosen, ended = chosen_values(spaces.choices, q, actions), self.terminated or len(q) < len(self.rewards)
        signals = {"overestimation": overestimation(chosen, np.array(self.rewards[: len(q)]), ended, gamma)}
        gaps = action_gaps(spaces.choices, q, masks)
        return signals | {"action_gap": float(gaps.mean())} if len(gaps) else signals

    def tree(self, step: int) -> Tree:
        """The episode as it is stored. A long one keeps only its first steps. `step` is the run's step when it was
        played.
        """
        assert self.recording
        steps = self.recording.tree()
        whole = {"return": self.total, "length": len(self.rewards), "seed": self.seed, "step": step}
        ending = {"terminated": self.terminated, "cut_short": self.cut_short}
        return steps | whole | ending | {"rewards": np.array(self.rewards[: len(steps["actions"])])}


def greedy(policy: "Policy") -> Player:
    """A player for one of our agents, which always takes its best action."""

    def begin(env: EvaluationEnv, seed: int) -> Choose:
        def choose(observation: np.ndarray, mask: np.ndarray) -> Move:
            if env.lost_life:  # In training, too, a recurrent policy starts each life afresh.
                policy.reset()
            encoded, reasons = policy.decide(observation, mask)
            return Move(env.spaces.action_space.decode(encoded), encoded, reasons)

        policy.reset()
        return choose

    return begin


def play(
    env: EvaluationEnv,
    player: Player,
    seed: int,
    recording: Recording | None = None,
    *,
    between_steps: Callable[[], None] = lambda: None,
) -> Rollout:
    """Play one episode from a seed. `between_steps` is called after each step, and may raise to end it."""
    rollout, choose = Rollout(seed, recording), player(env, seed)
    (observation, mask), over, first_life = env.reset(seed), False, True
    rollout.start = zlib.crc32(observation.tobytes())
    while not over:
        action, encoded, reasons = choose(observation, mask)
        rollout.checksum = zlib.crc32(observation.tobytes(), rollout.checksum)
        if "q" in reasons and first_life:
            rollout.values.append((reasons["q"], mask, encoded))
        if recording:
            recording.add(env, observation, mask, action, reasons)
        observation, mask, reward, rollout.terminated, truncated = env.take(action)
        rollout.rewards.append(reward)
        if env.numbers:
            rollout.given.update(zip(env.numbers, map(bool, env.numbers.values()), strict=True))
        over, first_life = rollout.terminated or truncated, first_life and not env.lost_life
        between_steps()
    if recording:
        recording.add(env, observation, mask, None, {})
    rollout.total, rollout.cut_short, rollout.reported = env.episode_return(), env.cut_short, env.reported
    return rollout


class Stage(NamedTuple):
    """An environment to play a series of episodes on, with what must be done to it before each one."""

    env: EvaluationEnv
    prepare: Callable[..., None] = lambda seed, first: None
    """It is called before each episode, with its seed and whether it is the `first` of the series."""

    @classmethod
    def restored(cls, env: Environment, state: Tree | None) -> "Stage":
        """A stage that first puts the environment in the `state` that it had reached in training, if that is known."""
        return cls(env) if state is None else cls(env, partial(env.attributes.restore_to_evaluate, state))

    @classmethod
    def on_other_task(cls, env: Environment, state: Tree | None) -> "Stage":
        """A stage on another task than training's, which takes only the statistics from training's `state`."""
        return cls.restored(env, env.attributes.take_statistics(state or {}))

    def seeded(self, seeds: Iterable[int]) -> Iterator[int]:
        """Gives each seed once the environment is ready to play it."""
        for number, seed in enumerate(seeds):
            self.prepare(seed, first=number == 0)
            yield seed

    def series(self, player: Player, seeds: Iterable[int], **options: Any) -> Iterator[Rollout]:
        """An episode for each seed. The options are those of `play`."""
        return (play(self.env, player, seed, **options) for seed in self.seeded(seeds))


def score_of(rollouts: Iterable[Rollout], info_keys: Sequence[str] = ()) -> Score:
    """Sum up episodes as a `Score`.

    Only so many keys of `info` are recorded. `info_keys` are the ones that training already records, and have priority.
    """
    played, given = [], Counter[tuple[str, bool]]()
    for one in rollouts:
        course = one.checksum, one.total, hash(tuple(one.rewards))
        played.append((one.total, one.cut_short, len(one.rewards), one.reported, course, one.start))
        given.update(one.given)
    keys, (returns, cut, lengths, reports, courses, starts) = list(info_keys), zip(*played, strict=True)
    for reported in reports:  # A key that only a later episode gives counts in the earlier ones too.
        signals_of(reported, keys)
    signals = defaultdict(list)
    for reported in reports:
        for name, value in signals_of(reported, keys).items():
            signals[name].append(value)
    means = {name: sum(values) / len(values) for name, values in signals.items()}
    steps = sum(lengths)
    levels = [key for key in keys if given[key, False] == steps - given[key, True] < steps / 2]
    return Score(list(returns), sum(cut), steps, means, len(courses) > len(set(courses)) == 1, levels, list(starts))


def evaluation_seeds(seed: int, name: str, episodes: int) -> list[int]:
    """The seeds of a run's evaluation episodes. `name` is "evaluation" for the periodic ones, or "final".

    On the test environment it is "test" or "final test".
    """
    return [episode_seed(seed, name, number) for number in range(episodes)]


def within(rollouts: Iterable[Rollout], steps: float, at_most: float = 0) -> Iterator[Rollout]:
    """Stop a series of episodes before the next one is expected to exceed a budget of `steps`.

    It always gives at least two. While there are too few to quote a standard error, the budget is `at_most` if that is
    larger.
    """
    spent = 0
    for count, rollout in enumerate(rollouts, 1):
        yield rollout
        spent += len(rollout.rewards)
        allowed = max(steps, at_most) if count < QUOTABLE_EPISODES else steps
        if count >= 2 and spent + spent / count > allowed:
            return


def greedy_score(env: Environment, policy: "Policy", episodes: int, seed: int, state: Tree | None = None) -> Score:
    """The score of one of our agents over that many episodes, whose seeds count up from `seed`."""
    return score_of(Stage.restored(env, state).series(greedy(policy), range(seed, seed + episodes)))
