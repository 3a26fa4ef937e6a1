"""Starting work in separate processes, so that the dashboard imports neither PyTorch nor an environment's code.

Each public function runs the private one below it in a child process, which replies as soon as its work has started.
"""

import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import lru_cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import psutil
from filelock import Timeout

from rlviz.agents import user_functions
from rlviz.agents.registry import AGENTS
from rlviz.core.config.run_config import RunConfig, whole
from rlviz.core.errors import RlvizError
from rlviz.core.processes import Channel, Standby, child_variables, detach, run_detached
from rlviz.core.tree import Tree
from rlviz.envs import Spaces, notebook_envs
from rlviz.envs.fresh_import import require_not_loading
from rlviz.runs.store import mailbox
from rlviz.runs.store.folder import RunFolder
from rlviz.runs.store.runs import check_name
from rlviz.runs.store.summary import Learned
from rlviz.training.environments import check_named, make_environment
from rlviz.training.imitation import create_student
from rlviz.training.lifecycle import create, work
from rlviz.training.stopping import HUNG
from rlviz.training.stored import StoredAgent
from rlviz.training.worth import measure

IDLE_SECONDS = 60


def _load_agents() -> None:
    from rlviz.memory.sumtree import SumTree

    for module in ("rlviz.training.worker", *(f"rlviz.agents.{name}.agent" for name in AGENTS)):
        import_module(module)
    SumTree(1).assign_one(0, 1.0, 1.0)  # Numba sets itself up at the first call of any kernel.


_STANDBY = Standby(_load_agents)


def expect_run() -> None:
    """Have a worker load PyTorch now, while the user is still choosing, so that `start_run` need not wait for that."""
    _STANDBY.get_ready(_worker_variables())


def _worker_variables() -> dict[str, str]:
    return child_variables(filter(None, sys.path))


def start_run(config: RunConfig, root: Path, name: str | None, steps: int | None, device: str) -> RunFolder:
    """Start a new run in a detached worker. Returns in a few seconds, once the run exists and is starting.

    An environment or a reference that exists only in this process, such as a class from a notebook, is sent along.
    """
    require_not_loading()
    if name is not None:
        check_name(root, name)
    held = notebook_envs.packed([*config.sources, *user_functions.held(config.settings)])
    arguments = config, root, name, steps if steps is None else whole("steps", steps), device
    return RunFolder(_STANDBY.run_detached(_train_with, held, *arguments, variables=_worker_variables()))


def _train_with(parent: Channel, held: bytes, *arguments: Any) -> None:
    notebook_envs.unpack(held)
    _train_new(parent, create, *arguments)


def start_student(teacher: RunFolder, steps: int) -> RunFolder:
    """Start a run that imitates another, in a detached worker. Returns once it is starting."""
    return RunFolder(run_detached(_train_new, create_student, RunFolder(teacher.path), None, steps))


def _train_new(parent: Channel, make: Callable[..., tuple[RunFolder, Any]], *arguments: Any) -> None:
    folder, trainer = make(*arguments)
    work(folder, trainer=trainer, own_process=True, claimed=partial(detach, parent, folder.path, folder.output_path))


def resume_run(folder: RunFolder, steps: int | None = None, device: str | None = None) -> None:
    """Resume a run in a detached worker. Returns once it is starting."""
    run_detached(_resume, folder.path, steps, device)


def _resume(parent: Channel, path: Path, steps: int | None, device: str | None) -> None:
    folder = RunFolder(path)
    work(folder, steps, device, own_process=True, claimed=partial(detach, parent, None, folder.output_path))


def describe_environment(config: RunConfig) -> Spaces:
    return Spaces.from_json(run_detached(_describe, config))


def _describe(parent: Channel, config: RunConfig) -> None:
    with closing(make_environment(config)) as env:
        detach(parent, env.spaces.to_json())


def check(config: RunConfig) -> tuple[dict[str, str], dict[str, Any]]:
    """Run the environment check in a child process, and return its findings and its summary."""
    return run_detached(_check, config)


def _check(parent: Channel, config: RunConfig) -> None:
    settings = {name: config.settings[name] for name in ("action_bins", "max_episode_steps")}
    found = check_named(config.env, config.env_kwargs, settings)
    detach(parent, (found.findings, found.summary))


def add_reference(folder: RunFolder, source: str) -> str:
    return run_detached(_stored, folder.path, None, "add_reference", source)


def play(
    folder: RunFolder, seed: int, at: int | None = None, policy: str | None = None, origin: Tree | None = None
) -> Tree:
    """Play and record one episode, with the agent of a checkpoint or with a reference in its place."""
    return run_detached(_stored, folder.path, at, "record", seed, policy, origin)


def summarize(folder: RunFolder, leaves: int) -> Learned:
    return run_detached(_stored, folder.path, None, "summarize", leaves)


def draw(folder: RunFolder, episode: Tree) -> Tree:
    """Return a stored episode with frames added, by replaying its actions in the environment."""
    played = {name: episode.get(name) for name in ("seed", "actions", "observations", "origin")}
    return episode | run_detached(_stored, folder.path, None, "draw", played)


def _stored(parent: Channel, path: Path, at: int | None, method: str, *arguments: Any) -> None:
    detach(parent, getattr(StoredAgent(RunFolder(path), at), method)(*arguments))


def measure_worth(folder: RunFolder, columns: list[str], episodes: int) -> None:
    """Start to measure what the run's memory is worth. Returns once that has begun, and `read_worth` has the points."""
    run_detached(_measure_worth, folder.path, columns, episodes)


def _measure_worth(parent: Channel, path: Path, columns: list[str], episodes: int) -> None:
    measure(RunFolder(path), columns, episodes, started=partial(detach, parent, None))


def ask(folder: RunFolder, question: str, at: int | None = None, **arguments: Any) -> Any:
    """Ask the run's agent a question, and wait for the answer.

    A live run's worker answers. For a stopped run, or for the checkpoint at step `at`, a helper process is started that
    loads the checkpoint and answers.
    """

    def keep_served() -> None:
        if (at is not None or not folder.is_locked("worker")) and not folder.is_locked("helper"):
            folder.require("checkpoints")
            run_detached(_help_out, folder.path)

    if at is None:
        return mailbox.ask(folder, question, arguments, keep_served)
    return mailbox.ask(folder, question, {"at": at, "arguments": arguments}, keep_served, mailbox.PAST)


def _help_out(parent: Channel, path: Path) -> None:
    """The helper process: it answers questions from checkpoints, and exits when none has come for a while."""
    folder = RunFolder(path)
    earlier = lru_cache(maxsize=1)(partial(StoredAgent, folder))

    def recall(question: str, letter: Tree) -> Any:
        return earlier(letter["at"]).answer(question, letter["arguments"])

    with suppress(Timeout), folder.lock("helper").acquire(timeout=0.2):
        detach(parent, None)
        stored, asked = StoredAgent(folder), time.monotonic()
        while (
            time.monotonic() - asked < IDLE_SECONDS and folder.log.path.exists() and not folder.dismissal_path.exists()
        ):
            served = 0 if folder.is_locked("worker") else mailbox.serve(folder, stored.answer)
            if served + mailbox.serve(folder, recall, mailbox.PAST):
                asked = time.monotonic()
            time.sleep(0.03)
    detach(parent, None)  # Another helper may have been quicker.


def kill_worker(folder: RunFolder) -> None:
    """Kill the worker's process. This is the last resort, for a worker that does not respond to Stop."""
    state = folder.state()
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(state.worker["pid"]) if state.live and state.worker else None
        if not process or not state.worker or abs(process.create_time() - state.worker["started"]) > 2:
            raise RlvizError(f"The run {folder.name!r} has no worker process of its own on this machine to end.")
        process.kill()
        with folder.lock("worker").acquire(timeout=10):
            folder.note(HUNG)
            folder.log.update({"status": "stopped", "activity": "", "worker": None})
