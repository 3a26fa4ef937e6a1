"""The list of agents. Only each agent's `config` is imported, so this module does not import PyTorch."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from rlviz.agents.user_functions import pinned
from rlviz.core.config.agent_spec import AgentSpec
from rlviz.core.config.run_config import RunConfig, as_json, whole
from rlviz.core.errors import RlvizError, unknown

FOLDERS = ("nec", "dqn", "pg")
AGENTS: dict[str, AgentSpec] = {name: import_module(f"rlviz.agents.{name}.config").SPEC for name in FOLDERS}


def agent_spec(name: str) -> AgentSpec:
    if name not in AGENTS:
        raise unknown("agent", name, AGENTS)
    return AGENTS[name]


def make_config(
    agent: str,
    env: str,
    *,
    seed: int = 0,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    references: Mapping[str, str] | None = None,
    test_env: str | None = None,
    test_env_kwargs: Mapping[str, Any] | None = None,
    start_from: str | None = None,
) -> RunConfig:
    """Check a user's choices and build a run's config: the defaults, then the preset, then the user's settings.

    In a run that starts from a rule, the agent's `from_rule` defaults come between the last two.

    `references` and `start_from` are as `references.policies_of` gives them.
    """
    spec = agent_spec(agent)
    env = _env_name("environment", env)
    test_env = None if test_env is None else _env_name("test environment", test_env)
    preset = preset or spec.preset_for(env)
    for name, given in [("settings", settings), ("env_kwargs", env_kwargs), ("test_env_kwargs", test_env_kwargs)]:
        if not isinstance(given, Mapping | None):
            raise RlvizError(f"{name} must be a dict, not {given!r}.")
    defaults = {**spec.preset(preset).settings, **(spec.settings.from_rule if start_from else {})}
    resolved = spec.settings.parse(defaults | pinned(spec.settings.declarations(), settings or {}))
    if start_from and not spec.settings.from_rule:
        raise RlvizError(f"The agent {agent} cannot start from a rule.")
    if resolved.imitate_steps and not start_from and agent != "pg":  # Policy gradient may imitate another run instead.
        raise RlvizError("imitate_steps needs a rule to imitate. Give one with --start-from, or start_from= in Python.")
    arguments, test_arguments = as_json(env_kwargs or {}), as_json(test_env_kwargs or {})
    seed = whole("seed", seed, 0, 2**63 - 1)
    further = dict(references or {}), test_env, test_arguments, start_from
    return RunConfig(agent, env, arguments, seed, preset, resolved.model_dump(), *further)


def _env_name(role: str, name: Any) -> str:
    if not isinstance(name, str) or not name.strip():
        raise RlvizError(f"The {role} must be an id, module:Id or file.py:Name, not {name!r}.")
    return name.strip()
