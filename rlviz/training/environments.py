"""The environment that a recipe names. Calling this runs the environment's code."""

from rlviz.envs import Environment
from rlviz.spec.recipe import Recipe


def make_environment(recipe: Recipe, *, render: bool = False) -> Environment:
    limit = recipe.settings["max_episode_steps"]
    return Environment(
        recipe.env,
        recipe.env_kwargs,
        action_bins=recipe.settings["action_bins"],
        max_episode_steps=None if limit == "auto" else limit,
        render=render,
    )
