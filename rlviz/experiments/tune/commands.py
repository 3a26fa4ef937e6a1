"""A run's config as the command line that would make it."""

from typing import Any

from rlviz.agents import user_functions
from rlviz.agents.registry import make_config
from rlviz.core.config.run_config import RunConfig
from rlviz.core.config.text import as_typed
from rlviz.core.system import command_line
from rlviz.envs import notebook_envs


def own_settings(config: RunConfig) -> dict[str, Any]:
    """The settings that a user has to give to get this config, besides its preset and the rule that it starts from."""
    usual = make_config(config.agent, config.env, preset=config.preset, start_from=config.start_from).settings
    return {name: value for name, value in config.settings.items() if name in usual and value != usual[name]}


def needs_its_program(config: RunConfig) -> bool:
    """Whether the config names a class or a function that exists only in the program that made it, as in a notebook."""
    return bool(user_functions.held(config.settings)) or any(map(notebook_envs.is_held, config.sources))


def command_for(verb: str, config: RunConfig, steps: int, settings: dict[str, Any]) -> str | None:
    """`rlviz train` or `rlviz tune` for this config's task, or None if a command line cannot name all of that."""
    if needs_its_program(config) or None in [*config.env_kwargs.values(), *config.test_env_kwargs.values()]:
        return None
    options: dict[str, list[Any]] = {
        "--steps": [steps],
        "--seed": [config.seed] if config.seed else [],
        "--preset": [config.preset] * (config.preset != make_config(config.agent, config.env).preset),
        "--env-arg": _pairs(config.env_kwargs),
        "--test-env": [config.test_env] if config.test_env else [],
        "--test-env-arg": _pairs(config.test_env_kwargs),
        "--reference": [source for source in config.references.values() if source != config.start_source],
        "--start-from": [config.start_source] if config.start_source else [],
        "--set": _pairs(settings),
    }
    words = (word for flag, values in options.items() for value in values for word in (flag, value))
    return command_line("rlviz", verb, config.agent, config.env, *words)


def _pairs(values: dict[str, Any]) -> list[str]:
    return [f"{name}={as_typed(value)}" for name, value in values.items()]
