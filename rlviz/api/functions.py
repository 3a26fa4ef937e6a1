"""The functions of the Python interface."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

from rlviz.agents.registry import make_config
from rlviz.api.notebook import show
from rlviz.api.run import Run, findings_table
from rlviz.api.track import track
from rlviz.core.paths import expanded
from rlviz.envs import notebook_envs
from rlviz.training import launch, lifecycle
from rlviz.training.environments import check_named
from rlviz.training.evaluation.references import policies_of
from rlviz.training.progress import notebook_progress

__all__ = ["Run", "check", "open_run", "show", "track", "train"]


def train(
    agent: str,
    env: str | Callable[..., Any],
    steps: int | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    preset: str | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    device: str = "auto",
    runs: str | Path = "runs",
    name: str | None = None,
    references: Mapping[str, str | Callable[[Any], Any]] | None = None,
    background: bool = False,
    test_env: str | Callable[..., Any] | None = None,
    test_env_kwargs: Mapping[str, Any] | None = None,
    start_from: str | Callable[[Any], Any] | None = None,
) -> Run:
    """Train a new run in this process, and return it. The dashboard can watch and steer it meanwhile.

    With `background`, a worker process that outlives this one trains it, and this returns as soon as that has started.

    `env` is a name, or an environment's class or factory. Without `steps`, the run trains for as long as its preset
    suggests. `references` are policies to beat: functions from the environment's observation to its action. The agent
    first learns from `start_from`, which is such a function too.

    The agent and its references are also scored on `test_env`, which the agent never trains on. `test_env_kwargs` alone
    means the training environment, with those arguments changed.
    """
    options: dict[str, Any] = {"seed": seed, "preset": preset, "settings": settings, "env_kwargs": env_kwargs}
    options |= {"test_env": notebook_envs.name_of(test_env), "test_env_kwargs": test_env_kwargs}
    config = make_config(agent, notebook_envs.name_of(env), **options, **policies_of(references, start_from))
    if background:
        return Run(launch.start_run(config, expanded(runs).resolve(), name, steps, device).path)
    with ExitStack() as held:
        for source in config.sources:
            held.enter_context(notebook_envs.in_use(source))
        folder, trainer = lifecycle.create(config, expanded(runs), name, steps, device)
        with notebook_progress(folder) as progress:
            lifecycle.work(folder, trainer=trainer, progress=progress)
    return Run(folder.path)


def open_run(path: str | Path) -> Run:
    """The run in a folder, whether or not it is training. Opening and reading it runs none of its code."""
    return Run(path)


def check(
    env: str | Callable[..., Any],
    env_kwargs: Mapping[str, Any] | None = None,
    steps: int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Look for mistakes in an environment by playing it at random, for at most `steps` steps.

    Returns a table with a `code` and a `message` for each mistake. Its `attrs` hold each feature's range, what each
    action does, random play's return and episode lengths, and under `unjudged` the reason for each rule that could not
    be judged. Of the `settings`, `action_bins` and `max_episode_steps` change what is played.
    """
    found = check_named(notebook_envs.name_of(env), env_kwargs, settings, steps)
    return findings_table(found.findings, **found.summary)
