"""One machine and a queue of jobs: choose the next, so that the important ones are not late."""

from typing import Any

import gymnasium as gym
import numpy as np

QUEUE, JOBS = 5, 40


class Scheduling(gym.Env):
    """A job has a length in minutes, a weight, and minutes until it is due. Each late minute costs its weight."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3 * QUEUE,), np.float32)
    action_space = gym.spaces.Discrete(QUEUE)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.queue, self.done = np.array([self._job() for _ in range(QUEUE)], np.float32), 0
        return self.queue.flatten(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        minutes = self.queue[action, 0]
        self.queue[:, 2] -= minutes
        cost = self.queue[:, 1] @ np.clip(-self.queue[:, 2], 0, minutes)
        self.queue[action] = self._job()
        self.done += 1
        return self.queue.flatten(), -float(cost), False, self.done == JOBS, {}

    def _job(self) -> np.ndarray:
        return self.np_random.integers([5, 1, 30], [61, 6, 241])
