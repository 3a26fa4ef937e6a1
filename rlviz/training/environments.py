"""Making and checking a run's environment, and noticing when it differs from the one that the run trained on.

Making an environment runs the user's code.
"""

import math
import sys
from collections.abc import Mapping
from contextlib import closing, redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rlviz.agents.registry import AGENTS, agent_spec, make_config
from rlviz.core.config.run_config import RunConfig, whole
from rlviz.core.config.settings import Settings
from rlviz.core.errors import RlvizError
from rlviz.envs import EnvBatch, Environment, Spaces, notebook_envs, resolve
from rlviz.envs.attributes import differing, shared_objects
from rlviz.envs.check import MOST_STEPS, Check, check_environment, cut_short_by
from rlviz.envs.copies import SLOW_SECONDS, likeness, sample
from rlviz.envs.describe import OtherSpacesError
from rlviz.envs.generators import globals_kept
from rlviz.envs.source import source_digest
from rlviz.envs.spaces import OutsideLevelsError
from rlviz.envs.vector.subprocess_envs import SubprocessEnvs, spread
from rlviz.runs.store.state import RunState
from rlviz.training.evaluation.random_figure import random_figure

SLOW_CHECK_SECONDS = 20
"""On a slow environment, the check's budget is halved until it should take no longer than this."""
PROFILED_SECONDS = 2.5e-4
"""From this time a step, the environment would dominate most runs, so the check shows where its time goes."""
NO_STATISTICS = "The run was stored without the statistics that its environment learned in training."
SAME_AS_TRAINING = (
    "The test environment seems to be the same task as the training one: it has the same constants, and its first "
    "steps are the same. Check that its arguments take effect."
)
TEST_LATER = "To test a run after training instead, use rlviz eval with --env-arg or --env."


def make_environment(config: RunConfig, encoding: Spaces | None = None, *, render: bool = False) -> Environment:
    return _maker(config, encoding)(render=render)


def make_other_task(config: RunConfig, training: Spaces) -> Environment:
    """Make an environment for an agent that trained on another. It must observe and accept what `training` does."""
    try:
        env = make_environment(config, training)
    except OtherSpacesError as error:
        raise RlvizError(f"Its {error.part} is not that of the training environment.") from error
    if env.spaces.action_space != training.action_space:
        env.close()
        raise RlvizError("Its actions are not those that the agent trains with: their ranges or their names differ.")
    return env


def try_test(config: RunConfig, envs: EnvBatch | SubprocessEnvs) -> list[str]:
    """Refuse a test environment that cannot be made, or that disturbs training's. Returns notes for the run."""
    if not config.test:
        return []
    if config.settings["eval_env"] == "training":
        raise RlvizError(f'A test needs a second environment, which eval_env = "training" rules out. {TEST_LATER}')
    if not (config.settings["eval_every"] or config.settings["final_episodes"] not in (0, "auto")):
        raise RlvizError("The test is played with each evaluation, and this run has none. Set eval_every above 0.")
    with envs.lent() as env:
        state, alone, shared = env.attributes.state(), sample(env), shared_objects(env.gym_env)
        try:
            with closing(make_other_task(config.test, envs.spaces)) as test:
                replaced = any(shared.get(name, one) is not one for name, one in shared_objects(env.gym_env).items())
                same = sample(test).steps == alone.steps
                env.attributes.restore(state)
                alike = likeness(env, test, alone)
        except RlvizError as error:
            raise RlvizError(f"Cannot use the test environment. {error}") from error
        env.attributes.restore(state)
        # Where a seed gives different steps each time, playing them again can show nothing.
        disturbed = alike == "shared" or sample(env).steps != alone.steps if alone.repeats else replaced
        if disturbed or alone.uses_shared_data:
            raise RlvizError(
                "The test environment disturbs the training one, so the agent could train on the test's data. Keep "
                f"what each loads or changes in `self`, not in a class or a module. {TEST_LATER}"
            )
    return [SAME_AS_TRAINING] * (same and alike == "faithful")


def moved(config: RunConfig, env: str) -> RunConfig:
    """The config with its environment in a new place. A test environment from the same file moves with it."""
    env, (file, _, name) = resolve(env), (config.test_env or "").rpartition(":")
    together = file.endswith(".py") and file == config.env.rpartition(":")[0] and ".py:" in env
    return replace(config, env=env, test_env=f"{env.rpartition(':')[0]}:{name}" if together else config.test_env)


def resolved(config: RunConfig) -> RunConfig:
    """The config with the paths of its environments made absolute, so that a run can use them from any folder."""
    return replace(config, env=resolve(config.env), test_env=config.test_env and resolve(config.test_env))


def make_batch(config: RunConfig, settings: Settings, encoding: Spaces | None = None) -> EnvBatch | SubprocessEnvs:
    make = _maker(config, encoding)
    return spread(config.env, make, settings.num_envs, config.seed, settings.env_processes, settings.seed_repeats())


def check_named(
    name: str,
    kwargs: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    steps: int | None = None,
) -> Check:
    """Run the environment check on the environment that a run with these settings would have.

    Anything that the environment prints goes to the standard error.
    """
    # A setting of only some agents has no bearing on the environment. Policy gradient takes every kind of action.
    particular = {key for spec in AGENTS.values() for key in spec.settings.model_fields} - {*Settings.model_fields}
    shared = {key: value for key, value in (settings or {}).items() if key not in particular}
    config = make_config("pg", name, env_kwargs=kwargs, settings=shared)
    steps = None if steps is None else whole("steps", steps)
    with globals_kept(), notebook_envs.in_use(config.env), redirect_stdout(sys.stderr):
        try:
            with closing(make_environment(config)) as env:
                return _check_with_random_play(env, steps)
        except OutsideLevelsError as error:
            return cut_short_by(error)


def _check_with_random_play(env: Environment, asked_steps: int | None) -> Check:
    """Run the check, and add random play's score to its summary.

    The amount of play is the same on every machine, unless the environment is slow or the user asks for another.
    """
    state, step_seconds = env.attributes.state(), sample(env).seconds
    slow, steps = step_seconds >= SLOW_SECONDS, asked_steps or MOST_STEPS
    # Halving makes the budget the same for step times that differ only a little.
    while slow and not asked_steps and steps * step_seconds > SLOW_CHECK_SECONDS and steps > 1:
        steps //= 2
    try:
        random_play, crash = random_figure(env, steps if slow or asked_steps else math.inf, slow=slow), ""
    except OutsideLevelsError:
        raise
    except RlvizError as error:
        random_play, crash = None, f"An episode of random play crashed. {error}"
    env.attributes.restore(state)
    check = check_environment(env, steps)
    if "steps" not in check.summary:
        return check
    if crash and "crashed" not in check.findings:
        check.unjudged.pop("crashed", None)
        check = replace(check, findings={"crashed": crash} | check.findings)
    if step_seconds < PROFILED_SECONDS:
        check.summary.pop("slowest", None)
    if slow and not asked_steps:
        check.summary["notes"].append(
            f"A step takes {step_seconds * 1e3:,.0f} ms, so the check was limited to {steps:,} steps. "
            "To play more, give --steps to rlviz check, or steps= in Python."
        )
    return replace(check, summary=check.summary | {"random_play": random_play})


def identity(name: str, env: Environment, earlier: list[str]) -> dict[str, Any]:
    """What a run stores to recognise its environment later: digests of its source, and checksums of its constants."""
    digest = source_digest(name)
    digests = earlier if digest is None or [digest] == earlier[-1:] else [*earlier, digest]
    return {"env_digests": digests, "env_constants": env.attributes.constants}


def difference(state: RunState, name: str, env: Environment) -> str:
    """A sentence on how this environment differs from the one that the run last trained on. Empty if it does not."""
    trained = state.config.env
    other_source = bool(state.env_digests) and source_digest(name) not in (None, state.env_digests[-1])
    if name != trained and (other_source or _names_another(trained, name, env)):
        return f"{name} is another environment: the run was trained on {trained}."
    if other_source:
        return f"The environment's file has changed since the run was trained on it: {name.rpartition(':')[0]}."
    if names := differing(state.env_constants, env.attributes.constants):
        return (
            f"The environment is not the same task as in training: it differs in {names}. "
            "If it draws that as it is made, give it a fixed seed to draw from."
        )
    return ""


def _names_another(trained: str, name: str, env: Environment) -> bool:
    """Whether the name refers to another class, function or id than the run's. A file that only moved is the same.

    Names of things defined in a notebook cannot be compared, and count as the same.
    """
    if notebook_envs.is_held(trained) or notebook_envs.is_held(name):
        return False
    targets = {name.rpartition(":")[2]}
    if spec := env.gym_env.spec:  # An id may leave out its version, and a function may only make a registered one.
        targets |= {spec.id, spec.id.rpartition("-v")[0]}
    return trained.rpartition(":")[2] not in targets


def check_in_place(name: str) -> None:
    file = name.rpartition(":")[0]
    if file.endswith(".py") and not Path(file).is_file():
        raise RlvizError(
            f"There is no file {file}. If the run's environment has moved, say where it is now: "
            "--env FILE.py:NAME for rlviz resume and rlviz eval, or env= in Python."
        )


def _maker(config: RunConfig, encoding: Spaces | None) -> partial[Environment]:
    """A function that makes the environment. It is a `partial`, because a closure cannot be sent to a subprocess."""
    limit = config.settings["max_episode_steps"]
    return partial(
        Environment,
        config.env,
        config.env_kwargs,
        action_form=agent_spec(config.agent).action_form,
        action_bins=config.settings["action_bins"],
        max_episode_steps=None if limit == "auto" else limit,
        seed=config.seed,
        encoding=encoding,
    )
