"""The environment that a recipe names. Calling this runs the environment's code."""

from functools import partial

from rlviz.envs import EnvBatch, Environment
from rlviz.envs.spread import SpreadBatch, spread
from rlviz.spec.recipe import Recipe
from rlviz.spec.settings import Settings


def make_environment(recipe: Recipe, *, render: bool = False) -> Environment:
    return _maker(recipe)(render=render)


def make_batch(recipe: Recipe, settings: Settings) -> EnvBatch | SpreadBatch:
    return spread(recipe.env, _maker(recipe), settings.num_envs, recipe.seed, settings.env_processes)


def _maker(recipe: Recipe) -> partial[Environment]:
    """Unlike a closure, it can be sent to another process."""
    limit = recipe.settings["max_episode_steps"]
    return partial(
        Environment,
        recipe.env,
        recipe.env_kwargs,
        action_bins=recipe.settings["action_bins"],
        max_episode_steps=None if limit == "auto" else limit,
    )
