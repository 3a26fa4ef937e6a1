"""Playing greedy episodes, for their returns or to watch."""

import io
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from rlviz.agents.base import Policy
from rlviz.analysis.values import action_gaps, overestimation
from rlviz.envs import Environment
from rlviz.store.score import Score
from rlviz.tree import Tree

FRAME_SIDE = 400


@dataclass
class Rollout:
    """One greedy episode: a step for each reward, and in `steps` and `frames` also the state after the last."""

    rewards: list[float] = field(default_factory=list)
    total: float = 0.0
    """The return, which is not the rewards' sum where a wrapper rescales them."""
    terminated: bool = False
    cut_short: bool = False
    values: list[tuple[np.ndarray, np.ndarray, int]] = field(default_factory=list)
    """(Q, mask, action) for every step, if the agent has action values."""
    steps: list[Tree] = field(default_factory=list)
    frames: list[bytes] = field(default_factory=list)

    def value_signals(self, gamma: float) -> dict[str, float]:
        if not self.values:
            return {}
        q, masks, actions = (np.array(column) for column in zip(*self.values, strict=True))
        chosen = q[np.arange(len(q)), actions]
        signals = {"overestimation": overestimation(chosen, np.array(self.rewards), self.terminated, gamma)}
        gaps = action_gaps(q, masks)
        return signals | {"action_gap": float(gaps.mean())} if len(gaps) else signals

    def video(self) -> Tree:
        """The first steps, to scrub through. Frame t is the JPEG in `frames[frame_ends[t - 1] : frame_ends[t]]`."""
        steps = self.steps[:-1]
        return {
            "return": self.total,
            "length": len(self.rewards),
            "terminated": self.terminated,
            "cut_short": self.cut_short,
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
    video_steps: int = 0,
    drawing_seconds: float = math.inf,
    between_steps: Callable[[], None] = lambda: None,
) -> Rollout:
    """The video ends early if drawing it takes longer than `drawing_seconds`."""
    rollout, over = Rollout(), False
    policy.reset()
    observation, mask = env.reset(seed)
    while True:
        action, reasons = policy.decide(observation, mask)
        if "q" in reasons and not over:
            rollout.values.append((reasons["q"], mask, action))
        if video_steps and len(rollout.steps) <= video_steps:
            rollout.steps.append({"observations": observation, "masks": mask, "actions": action, "reasons": reasons})
            started = time.monotonic()
            rollout.frames += _frame(env, observation)
            drawing_seconds -= time.monotonic() - started
            video_steps = video_steps if drawing_seconds > 0 else 1
        if over:
            rollout.total, rollout.cut_short = env.episode_return(), env.cut_short
            return rollout
        observation, mask, reward, rollout.terminated, truncated = env.step(action)
        rollout.rewards.append(reward)
        over = rollout.terminated or truncated
        between_steps()


def greedy_score(env: Environment, policy: Policy, episodes: int, seed: int, state: Tree | None = None) -> Score:
    """`state` is what the environment had learned in training."""
    returns, cut = [], 0
    for number in range(episodes):
        if state is not None:
            env.attributes.restore_to_evaluate(state, seed + number, first=number == 0)
        rollout = play(env, policy, seed + number)
        returns.append(rollout.total)
        cut += rollout.cut_short
    return Score(returns, cut)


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
