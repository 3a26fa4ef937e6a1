"""Imitation learning in the manner of DAgger: a teacher labels each state, and the student takes over the playing."""

from functools import cached_property
from typing import Any

import numpy as np

from rlviz.agents.base import Context, make_agent
from rlviz.agents.pg.policy import GreedyPolicy
from rlviz.agents.pg.rollout import Batch, Trajectory
from rlviz.agents.registry import agent_spec
from rlviz.core.tree import Tree

HOLD_OUT_EVERY = 5
TEACHER_SHARE = 0.5
"""The teacher's chance of playing a step falls from 1 to 0 over this share of the imitation."""
IMITATION_RATE = 4
"""The learning rate while imitating, as a multiple of the setting. Labels are far less noisy than advantages."""
REHEARSED_STEPS = 1_024
"""How many earlier steps are added to each update. The steps of a new trajectory are too correlated to use alone."""
KEPT_TRAJECTORIES = 1_024
KEPT_OBSERVATIONS = 10_000


class Imitation:
    """The teacher of an imitating run, and the labelled trajectories that the student has collected.

    `teacher` holds another agent's "kind", "settings", "context" and "agent" state. It is saved in the student's own
    state, so the student can resume and fork exactly even after the teacher's run is deleted. It is None where the
    teacher is a user's rule, which the trainer asks.
    """

    def __init__(self, teacher: Tree | None, context: Context, envs: int) -> None:
        self.teacher, self.context, self.envs = teacher, context, envs
        self.episodes = 0
        self.lessons: list[Trajectory] = []

    @cached_property
    def _policies(self) -> list[Any]:
        """A copy of the teacher's greedy policy for each environment, since a recurrent one keeps a state."""
        if self.teacher is None:
            return []
        settings = agent_spec(self.teacher["kind"]).settings.parse(self.teacher["settings"])
        agent = make_agent(self.teacher["kind"], settings, self.context.spaces, seed=0)
        agent.context.load(self.teacher["context"])
        agent.load(self.teacher["agent"])
        return [agent.policy() for _ in range(self.envs)]

    def begin_episode(self, env: int) -> bool:
        """Reset the teacher for a new episode. Returns whether that episode is held out, to be scored only."""
        if self.teacher:
            self._policies[env].reset()
        self.episodes += 1
        return self.episodes % HOLD_OUT_EVERY == 0

    def teacher_plays(self, imitate_steps: int) -> bool:
        """Draw whether this step plays the teacher's action. The student's own mistakes show it how to recover."""
        return self.context.rng.random() * TEACHER_SHARE * imitate_steps > self.context.step

    def labels(self, observations: np.ndarray, masks: np.ndarray) -> np.ndarray:
        return np.array(
            [policy.decide(observations[env], masks[env]).action for env, policy in enumerate(self._policies)]
        )

    def rehearse(self, fresh: list[Trajectory]) -> Batch:
        """Return a batch of the fresh trajectories and some random earlier ones, and keep the fresh ones for later."""
        earlier = [self.lessons[index] for index in self.context.rng.permutation(len(self.lessons))]
        steps = np.cumsum([len(trajectory.actions) for trajectory in earlier])
        batch = Batch(fresh + earlier[: np.searchsorted(steps, REHEARSED_STEPS) + 1])
        self.lessons = (fresh + self.lessons)[:KEPT_TRAJECTORIES]
        sizes = np.cumsum([len(trajectory.observations) for trajectory in self.lessons])
        del self.lessons[np.searchsorted(sizes, KEPT_OBSERVATIONS) + 1 :]
        return batch

    def state(self) -> Tree:
        return {
            "teacher": self.teacher,  # Nothing ever changes it, so it needs no copy.
            "memories": [policy.state.copy() for policy in self._policies if isinstance(policy, GreedyPolicy)],
            "episodes": self.episodes,
            "lessons": [trajectory.state() for trajectory in self.lessons],
        }

    def load(self, state: Tree) -> None:
        self.episodes = state["episodes"]
        self.lessons = [Trajectory.restore(trajectory) for trajectory in state["lessons"]]
        for env, memory in enumerate(state["memories"]):
            self._policies[env].state = memory.copy()
