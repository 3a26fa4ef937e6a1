"""CartPole that shows positions alone, so that a policy must remember to know how fast things move."""

import gymnasium as gym
from gymnasium.wrappers import TransformObservation

POSITIONS = [0, 2]


class HiddenVelocity(TransformObservation):
    def __init__(self, render_mode: str | None = None) -> None:
        env = gym.make("CartPole-v1", render_mode=render_mode)
        whole = env.observation_space
        assert isinstance(whole, gym.spaces.Box)
        seen = gym.spaces.Box(whole.low[POSITIONS], whole.high[POSITIONS])
        super().__init__(env, lambda observation: observation[POSITIONS], seen)
