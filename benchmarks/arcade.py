"""MinAtar's games by id, as in `benchmarks.arcade:MinAtar/Breakout-v1`. Importing MinAtar does not register them."""

from minatar.gym import register_envs

register_envs()
