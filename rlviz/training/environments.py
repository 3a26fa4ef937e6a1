"""The environment that a config names, and whether it is still the one that a run had. Making it runs its code."""

import sys
from collections.abc import Mapping
from contextlib import closing, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

from rlviz.agents.registry import make_config
from rlviz.checking import Check, check_environment, cut_short_by
from rlviz.config.run import RunConfig
from rlviz.config.settings import Settings
from rlviz.envs import EnvBatch, Environment, Spaces, notebook_envs
from rlviz.envs.attributes import differing
from rlviz.envs.generators import globals_kept
from rlviz.envs.source import source_digest
from rlviz.envs.spaces import OutsideLevelsError
from rlviz.envs.vector.subprocess_envs import SubprocessEnvs, spread
from rlviz.errors import RlvizError
from rlviz.store.state import RunState

NO_STATISTICS = "The run was stored without the statistics that its environment learned in training."


def make_environment(config: RunConfig, encoding: Spaces | None = None, *, render: bool = False) -> Environment:
    return _maker(config, encoding)(render=render)


def make_batch(config: RunConfig, settings: Settings, encoding: Spaces | None = None) -> EnvBatch | SubprocessEnvs:
    return spread(config.env, _maker(config, encoding), settings.num_envs, config.seed, settings.env_processes)


def check_named(name: str, kwargs: Mapping[str, Any] | None = None, settings: Mapping[str, Any] | None = None) -> Check:
    """The environment as a run with these settings would have it. What it prints goes to the standard error."""
    config = make_config("dqn", name, env_kwargs=kwargs, settings=settings)
    with globals_kept(), notebook_envs.in_use(config.env), redirect_stdout(sys.stderr):
        try:
            env = make_environment(config)
        except OutsideLevelsError as error:
            return cut_short_by(error)
        with closing(env):
            return check_environment(env)


def identity(name: str, env: Environment, earlier: list[str]) -> dict[str, Any]:
    """The facts by which a run knows its environment again."""
    digest = source_digest(name)
    digests = earlier if digest is None or [digest] == earlier[-1:] else [*earlier, digest]
    return {"env_digests": digests, "env_constants": env.attributes.constants}


def difference(state: RunState, name: str, env: Environment) -> str:
    """How the environment of that name differs from the one that the run last trained on, if it does."""
    if state.env_digests and source_digest(name) not in (None, state.env_digests[-1]):
        return f"The environment's file has changed since the run was trained on it: {name.rpartition(':')[0]}."
    if names := differing(state.env_constants, env.attributes.constants):
        return (
            f"The environment is not the same task as in training: it differs in {names}. "
            "If it draws that as it is made, give it a fixed seed to draw from."
        )
    return ""


def check_in_place(name: str) -> None:
    file = name.rpartition(":")[0]
    if file.endswith(".py") and not Path(file).is_file():
        raise RlvizError(
            f"There is no file {file}. If the run's environment has moved, say where it is now: "
            "--env FILE.py:NAME for rlviz resume and rlviz eval, or env= in Python."
        )


def _maker(config: RunConfig, encoding: Spaces | None) -> partial[Environment]:
    """Unlike a closure, it can be sent to another process."""
    limit = config.settings["max_episode_steps"]
    return partial(
        Environment,
        config.env,
        config.env_kwargs,
        action_bins=config.settings["action_bins"],
        max_episode_steps=None if limit == "auto" else limit,
        seed=config.seed,
        encoding=encoding,
    )
