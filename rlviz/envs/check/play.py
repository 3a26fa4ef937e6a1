"""Plays an environment for the check within a budget of steps, and replays episodes with other actions."""

import math
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np

from rlviz.core.errors import RlvizError
from rlviz.core.tree import Tree
from rlviz.envs import Environment, Spaces
from rlviz.envs.action_spaces import UNBOUNDED, USUAL_BINS
from rlviz.envs.actions import Choices
from rlviz.envs.check.coverage import UNREPEATABLE, CannotJudgeError
from rlviz.envs.fields import part
from rlviz.envs.info import SUCCESS
from rlviz.envs.reward_terms import Row
from rlviz.envs.spaces import OutsideLevelsError

ENOUGH_STEPS, ENOUGH_EPISODES = 20_000, 250
"""Exploration ends once it has reached both of these, and has seen a reward other than 0.

So many episodes meet a crash that one in fifty has, 99 times in 100.
"""
OPENING = 10
"""The steps of an episode that is only begun, because episodes are too long to play that many to their end."""
MOST_CRASHES = 20
"""Exploration gives up after this many episodes in a row have crashed."""
KEPT_STATES = 64
"""The environment's state is kept from before each of so many first episodes, and then at each power of two."""
HOLD = 0.9
"""In every second episode, the chance of repeating the last action. That reaches states that uniform play does not."""
MOST_NUMBERS = 2**24
SAMPLED_ROWS = 600
ROUNDING = 1e-5

Action = tuple[int, ...]
"""The choice of each head, as its index in the mask."""
Choose = Callable[[int, np.ndarray], Action | None]
"""A function from the step number and the mask to an action, or to None to stop playing."""


@dataclass
class Walk:
    """The record of one episode, finished or not. `digests` and `observations` have one more item than `actions`."""

    seed: int
    uniform: bool = False
    actions: list[Action] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    numbers: list[dict[str, float]] = field(default_factory=list)
    digests: list[int] = field(default_factory=list)
    """A hash of each step's observation, mask, reward and ending, for comparing episodes."""
    views: list[int] = field(default_factory=list)
    """A hash of each observation alone."""
    observations: list[np.ndarray] = field(default_factory=list)
    """The encoded observations. It stays empty for images, and once the check has kept too many numbers."""
    terminated: bool = False
    ended: bool = False
    total: float = 0.0
    overshoot: float = 0.0
    """How far the episode went outside the declared bounds, as `Ranges.overshoots` measures it."""
    crash: str = ""
    """The error that ended the episode, if one did."""
    before: Tree | None = None
    """The environment's state before the reset, if it was kept."""

    def differs_from(self, other: "Walk") -> bool:
        """Whether the two differ in a step that both played."""
        return any(ours != theirs for ours, theirs in zip(self.digests, other.digests, strict=False))

    def following(self, swapped: Mapping[int, int] = {}, most_steps: float = math.inf) -> Choose:
        """Repeat this walk's actions, with the `swapped` choices replaced wherever the mask allows that."""

        def choose(time: int, mask: np.ndarray) -> Action | None:
            if time >= min(len(self.actions), most_steps) or not all(mask[one] for one in self.actions[time]):
                return None
            return tuple(swapped[one] if one in swapped and mask[swapped[one]] else one for one in self.actions[time])

        return choose

    @cached_property
    def features(self) -> np.ndarray:
        return np.array(self.observations, np.float64)

    @property
    def success(self) -> bool | None:
        return next((bool(one[SUCCESS]) for one in reversed(self.numbers) if SUCCESS in one), None)


class Ranges:
    """The declared bounds of each feature, or of a whole picture, and the extremes that were seen."""

    def __init__(self, space: gym.Space, spaces: Spaces) -> None:
        self.names = spaces.feature_names or ("the picture",)
        self.low, self.high = np.full(len(self.names), np.inf), np.full(len(self.names), -np.inf)
        bounds = [_bounds(part(space, one.path), one.pooled_shape, spaces.is_image) for one in spaces.fields]
        self.declared_low, self.declared_high = np.concatenate(bounds, axis=1)
        self.ever_changed = False
        """Whether any two observations differed."""
        self._first_low: np.ndarray | None = None

    def include(self, low: np.ndarray, high: np.ndarray) -> float:
        """Update the observed ranges with an episode's extremes, and return that episode's largest overshoot."""
        self._first_low = low if self._first_low is None else self._first_low
        self.ever_changed |= bool((low != high).any() or (low != self._first_low).any())
        low, high = (low.min(keepdims=True).ravel(), high.max(keepdims=True).ravel()) if low.ndim > 1 else (low, high)
        self.low, self.high = np.minimum(self.low, low), np.maximum(self.high, high)
        return float(self.overshoots(low, high).max())

    def overshoots(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """How far each feature's extremes lie outside its bounds, as a share of its declared range. 0 is inside.

        Where one bound is infinite, the range that has been seen stands in for the declared one.
        """
        below = self.declared_low - ROUNDING * np.abs(self.declared_low) - low
        above = high - (self.declared_high + ROUNDING * np.abs(self.declared_high))
        declared = self.declared_high - self.declared_low
        width = np.where(declared < UNBOUNDED, declared, self.high - self.low)
        return np.maximum(below, above).clip(0) / np.maximum(width, 1e-12)


class Player:
    def __init__(self, env: Environment, between_steps: Callable[[], None]) -> None:
        self.env, self._between_steps = env, between_steps
        actions = env.spaces.action_space
        self.choices = actions if isinstance(actions, Choices) else actions.binned([USUAL_BINS] * actions.size)
        """What the check chooses from. It plays real numbers in bins, so that it can compare one with another."""
        self._all_allowed = np.ones(self.choices.size, bool)
        self.walks: list[Walk] = []
        self.openings: list[Walk] = []
        self.ranges = Ranges(env.gym_env.observation_space, env.spaces)
        self.steps, self.most_steps = 0, math.inf
        self._rng = np.random.default_rng(2**40)
        self._state = env.attributes.state()
        env.attributes.restore_to_evaluate(self._state, 0, first=True)

    @property
    def spent(self) -> bool:
        return self.steps >= self.most_steps

    def explore(self) -> None:
        rewarded = False
        while not self.spent:
            number = len(self.walks)
            uniform = number % 2 == 0
            before = self.env.attributes.state() if number < KEPT_STATES or number & (number - 1) == 0 else None
            walk = self.play(number, self.random(0 if uniform else HOLD), keep=True)
            walk.uniform, walk.before = uniform, before
            self.walks.append(walk)
            rewarded |= any(walk.rewards)
            if self.steps >= ENOUGH_STEPS and len(self.walks) >= ENOUGH_EPISODES and rewarded:
                break
            if number >= MOST_CRASHES and all(one.crash for one in self.walks[-MOST_CRASHES:]):
                break
        self._state = self.env.attributes.state()

    def begin_more(self) -> None:
        """Begin as many more episodes as exploration fell short by, to meet a crash in a rare start."""
        seeds = range(len(self.walks), ENOUGH_EPISODES if not any(walk.crash for walk in self.walks) else 0)
        self.openings = [self.play(seed, self.random(most_steps=OPENING)) for seed in seeds if not self.spent]

    def require_repeatable(self) -> None:
        """Call it before comparing replays, which tells nothing if they differ by chance."""
        if not self._is_repeatable:
            raise CannotJudgeError(UNREPEATABLE)

    @cached_property
    def _is_repeatable(self) -> bool:
        firsts = (self.replay(walk.seed, walk.following(most_steps=OPENING)) for walk in self.walks[:3])
        return not any(self.replay(one.seed, one.following()).differs_from(one) for one in firsts)

    def random(self, hold: float = 0, most_steps: float = math.inf) -> Choose:
        last: Action = ()
        heads = list(zip(self.choices.starts.tolist(), self.choices.heads, strict=True))

        def choose(time: int, mask: np.ndarray) -> Action | None:
            nonlocal last
            if time >= most_steps:
                return None
            if not (last and all(mask[choice] for choice in last)) or self._rng.random() >= hold:
                drawn = tuple(start + int(self._rng.random() * count) for start, count in heads)
                allowed = all(mask[choice] for choice in drawn)
                last = drawn if allowed else tuple(self.choices.places(self.choices.sample(self._rng, mask)).tolist())
            return last

        return choose

    def replay(self, seed: int, choose: Choose, like: Walk | None = None) -> Walk:
        """Play an episode from a restored state and reseeded generators, so that even an unseeded one repeats."""
        self.env.attributes.restore_to_evaluate(self._state, seed, first=True)
        return self.play(seed, choose, like=like)

    def play(
        self, seed: int, choose: Choose, *, keep: bool = False, like: Walk | None = None, global_seed: int | None = None
    ) -> Walk:
        """Play one episode with `choose`.

        It stops early if the budget runs out, if the environment crashes, or once a step differs from `like`'s.
        """
        env, walk = self.env, Walk(seed)
        if not (seen := self._attempt(walk, env.reset, seed, global_seed)):
            return walk
        (observation, mask), outcome = seen, (0.0, False, False)
        roomy = keep and not env.spaces.is_image and self.steps * observation.size < MOST_NUMBERS
        low = high = observation
        while True:
            walk.views.append(zlib.crc32(observation.data))
            walk.digests.append(hash((walk.views[-1], zlib.crc32(mask.data), *map(repr, outcome))))
            if roomy:
                walk.observations.append(observation)
            elif keep:
                low, high = np.minimum(low, observation), np.maximum(high, observation)
            strayed = like is not None and like.digests[len(walk.actions) : len(walk.digests)] != walk.digests[-1:]
            allowed = mask if len(mask) == self.choices.size else self._all_allowed
            if walk.ended or strayed or self.spent or (action := choose(len(walk.actions), allowed)) is None:
                break
            if not (seen := self._attempt(walk, env.take, self._decoded(action))):
                break
            observation, mask, reward, walk.terminated, truncated = seen
            walk.actions.append(action)
            walk.rewards.append(reward)
            walk.numbers.append(env.numbers)
            walk.ended, outcome = walk.terminated or truncated, (reward, walk.terminated, truncated)
            self._between_steps()
        if roomy:
            low, high = walk.features.min(0), walk.features.max(0)
        walk.total = sum(walk.rewards) if walk.crash else env.episode_return()
        walk.overshoot = self.ranges.include(low, high) if keep else 0.0
        return walk

    def _attempt(self, walk: Walk, call: Callable[..., Any], *arguments: Any) -> Any:
        """Count a reset or a step, and return its result. If it crashes, record that in the walk and return None."""
        self.steps += 1
        try:
            return call(*arguments)
        except OutsideLevelsError:
            raise
        except RlvizError as error:
            walk.crash = str(error)
            return None

    def _decoded(self, action: Action) -> Any:
        return self.choices.decode(action - self.choices.starts if self.choices.encoded_shape else action[0])

    def sample_rows(self) -> list[Row]:
        """A sample of steps and of episodes' last steps, for `find_terms`. Empty if a wrapper rescales the rewards."""
        walks = [walk for walk in self.walks if walk.rewards]
        if not all(math.isclose(sum(walk.rewards), walk.total, rel_tol=1e-4, abs_tol=1e-9) for walk in walks):
            return []
        rows: list[Row] = [row for walk in walks for row in zip(walk.rewards, walk.numbers, strict=True)]
        ends: list[Row] = [(walk.rewards[-1], walk.numbers[-1]) for walk in walks]
        return [row for some in (rows, ends) for row in some[:: 1 + 2 * len(some) // SAMPLED_ROWS]]


def _bounds(space: gym.Space, shape: tuple[int, ...], is_image: bool) -> np.ndarray:
    """Low and high for each number. An image's cells share theirs."""
    size = 1 if is_image else math.prod(shape)
    if isinstance(space, gym.spaces.MultiBinary):
        return np.tile([[0.0], [1.0]], size)
    if isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
        low = np.ravel(space.start)
        return np.array([low, low + np.ravel(space.n if isinstance(space, gym.spaces.Discrete) else space.nvec) - 1])
    assert isinstance(space, gym.spaces.Box)
    if size == space.low.size:
        return np.array([space.low.ravel(), space.high.ravel()], np.float64)
    return np.tile([[float(space.low.min())], [float(space.high.max())]], size)
