"""Greedy episodes on an environment of their own: scores for the log, and one episode to watch."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from rlviz.agents.base import Policy
from rlviz.analysis.values import action_gaps, overestimation
from rlviz.envs import Environment
from rlviz.tree import Tree

ENDLESS_LIMIT = 1_000
"""Where an evaluation during training is cut, if the environment declares no limit."""
FRAME_SIDE = 400
FIRST_SEED = 1_000_000
"""Evaluations during training all start from the same seeds, apart from those that `Run.evaluate` uses by default."""


@dataclass
class Rollout:
    """One greedy episode: a step for each reward, and in `steps` and `frames` also the state after the last."""

    rewards: list[float] = field(default_factory=list)
    terminated: bool = False
    values: list[tuple[np.ndarray, np.ndarray, int]] = field(default_factory=list)
    """(Q, mask, action) for every state, if the agent has action values."""
    steps: list[Tree] = field(default_factory=list)
    frames: list[bytes] = field(default_factory=list)

    def value_signals(self, gamma: float) -> dict[str, float]:
        if not self.values:
            return {}
        q, masks, actions = (np.array(column) for column in zip(*self.values, strict=True))
        chosen = q[np.arange(len(q)), actions]
        tail = 0.0 if self.terminated else chosen[-1]
        signals = {"overestimation": overestimation(chosen[:-1], np.array(self.rewards), tail, gamma)}
        gaps = action_gaps(q[:-1], masks[:-1])
        return signals | {"action_gap": float(gaps.mean())} if len(gaps) else signals

    def film(self) -> Tree:
        """The first steps, to scrub through. Frame t is the JPEG in `frames[frame_ends[t - 1] : frame_ends[t]]`."""
        steps = self.steps[:-1]
        return {
            "return": sum(self.rewards),
            "length": len(self.rewards),
            "terminated": self.terminated,
            "rewards": np.array(self.rewards[: len(steps)]),
            **{name: np.array([step[name] for step in steps]) for name in ("observations", "masks", "actions")},
            "reasons": {name: np.array([step["reasons"][name] for step in steps]) for name in steps[0]["reasons"]},
            "frames": np.frombuffer(b"".join(self.frames), np.uint8),
            "frame_ends": np.cumsum([len(frame) for frame in self.frames], dtype=np.int64),
        }


def play(
    env: Environment,
    policy: Policy,
    seed: int,
    *,
    limit: int | None = None,
    filmed_steps: int = 0,
    between_steps: Callable[[], None] = lambda: None,
) -> Rollout:
    rollout, over = Rollout(), False
    policy.reset()
    observation, mask = env.reset(seed)
    while True:
        action, reasons = policy.decide(observation, mask)
        if "q" in reasons:
            rollout.values.append((reasons["q"], mask, action))
        if filmed_steps and len(rollout.steps) <= filmed_steps:
            rollout.steps.append({"observations": observation, "masks": mask, "actions": action, "reasons": reasons})
            rollout.frames += _frame(env, observation)
        if over:
            return rollout
        observation, mask, reward, rollout.terminated, truncated = env.step(action)
        rollout.rewards.append(reward)
        over = rollout.terminated or truncated or len(rollout.rewards) == limit
        between_steps()


def greedy_returns(env: Environment, policy: Policy, episodes: int, seed: int) -> np.ndarray:
    return np.array([sum(play(env, policy, seed + number).rewards) for number in range(episodes)], dtype=float)


def _frame(env: Environment, observation: np.ndarray) -> list[bytes]:
    """The environment's picture, or else the observation's, as a list of one JPEG or none."""
    pixels = env.render()
    if pixels is None:
        pixels = env.spaces.picture(observation)
    if pixels is None:
        return []
    image, jpeg = Image.fromarray(pixels), io.BytesIO()
    image.reduce(-(-max(image.size) // FRAME_SIDE)).save(jpeg, "JPEG", quality=85)
    return [jpeg.getvalue()]
