"""A task whose rewards are in another unit, which should make no difference to an agent."""

from dataclasses import replace

import gymnasium as gym

from benchmarks.case import Case


def scaled(env: str, scale: float) -> gym.Env:
    return gym.wrappers.TransformReward(gym.make(env), lambda reward: float(reward) * scale)


def at_other_scales(name: str, case: Case) -> dict[str, Case]:
    return {
        f"{name}-times-{scale:g}": replace(
            case, env="benchmarks/scaled.py:scaled", env_kwargs={"env": case.env, "scale": scale}, goal=None
        )
        for scale in (1e-6, 1e6)
    }
