"""CartPole with eight features of pure noise, which an encoder has to learn to ignore."""

from typing import Any

import gymnasium as gym
import numpy as np

NOISE_FEATURES = 8


class NoisyCartPole(gym.ObservationWrapper):
    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(gym.make("CartPole-v1", render_mode=render_mode))
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (4 + NOISE_FEATURES,), np.float32)

    def observation(self, observation: Any) -> np.ndarray:
        return np.concatenate([observation, self.np_random.standard_normal(NOISE_FEATURES)], dtype=np.float32)
