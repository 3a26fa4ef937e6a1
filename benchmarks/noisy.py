"""Tasks with features of pure noise, which an agent has to learn to ignore."""

from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.catch import Catch


class Noisy(gym.ObservationWrapper):
    def __init__(self, env: gym.Env, useful: int, useless: int) -> None:
        super().__init__(env)
        self.useless = useless
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (useful + useless,), np.float32)

    def observation(self, observation: Any) -> np.ndarray:
        return np.concatenate([observation, self.np_random.standard_normal(self.useless)], dtype=np.float32)


class NoisyCartPole(Noisy):
    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(gym.make("CartPole-v1", render_mode=render_mode), 4, 8)


class NoisyMountainCar(Noisy):
    def __init__(self) -> None:
        super().__init__(gym.make("MountainCar-v0"), 2, 4)


class NoisyCatch(Noisy):
    """The game's state in place of its frames."""

    def __init__(self) -> None:
        super().__init__(Catch(), 3, 4)

    def observation(self, observation: Any) -> np.ndarray:
        game: Any = self.unwrapped
        return super().observation([game.paddle, game.column, game.row])
