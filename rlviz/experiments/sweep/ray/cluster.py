"""A pool of Ray tasks. Import it only after `connection.prepare`."""

import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import OutOfMemoryError, RayError, WorkerCrashedError

from rlviz.agents.user_functions import UserFunction
from rlviz.core.errors import RlvizError
from rlviz.envs import resolve
from rlviz.experiments.sweep.jobs import ATTEMPTS, Progress, TrialJob, WorkerDiedError, perform
from rlviz.experiments.sweep.plan import Plan
from rlviz.experiments.sweep.ray.connection import connected
from rlviz.experiments.sweep.ray.transfer import Copies, copy_code, pack, unpack

MOST_SLOTS = 1_024
FILES = "environment"
"""The subfolder for the user's files.

Ray puts the job's own folder first on `sys.path`, where a user's `random.py` would shadow the standard module.
"""


@contextmanager
def ray_pool(address: str, plan: Plan, device: str) -> Iterator["RayPool"]:
    with tempfile.TemporaryDirectory(prefix="rlviz-ray-") as job:
        files = Path(job) / FILES
        files.mkdir()
        (files / "keep").touch()  # Ray sends no empty folder.
        copies = copy_code(plan, files)
        with connected(address, Path(job)):
            yield RayPool(copies, device)


class RayPool:
    def __init__(self, copies: Copies, device: str) -> None:
        self._copies, self._gpus = copies, int(device == "cuda")
        resources = ray.cluster_resources()
        if self._gpus and not resources.get("GPU"):
            raise RlvizError("The device 'cuda' asks Ray for a GPU for each trial, and this cluster has none.")
        # More than can run, so that no worker waits for a folder to travel and an autoscaler sees the demand.
        self.slots = min(2 * int(resources.get("CPU", 0)) + 2, MOST_SLOTS)
        self._most_cpus = max(1, *(node["Resources"].get("CPU", 0) for node in ray.nodes()))
        self.stopping = self._killed = False
        self._board: Any = ray.remote(num_cpus=0, max_restarts=-1)(Board).remote()
        self._task: Any = ray.remote(max_retries=ATTEMPTS - 1)(_perform_on_node)

    def run(self, job: TrialJob, progress: Progress) -> None:
        folder = job.folder
        travels = folder.path.exists() and not job.dry_run
        # While its copy is away, nothing else may train the run here.
        with folder.claimed() if travels else nullcontext():
            cause, archive = self._result(job, pack(folder) if travels else None, progress)
            if archive:
                unpack(archive, folder, job.config)
        if cause:
            raise RlvizError(cause)

    def kill(self) -> None:
        self._killed = True

    def _result(self, job: TrialJob, archive: bytes | None, progress: Progress) -> tuple[str, bytes | None]:
        cpus, begun = min(job.config.settings["threads"], self._most_cpus), False
        # With no GPU of its own, a trial must not take one that it happens to find.
        names: dict[str, Any] = self._copies.names | ({} if job.config.test_env else {"test_env": None})
        sent = replace(job, config=replace(job.config, **names), device="cuda" if self._gpus else "cpu")
        try:
            task = self._task.options(num_cpus=cpus, num_gpus=self._gpus)
            future = task.remote(sent, archive, self._copies.functions, self._board)
            while not ray.wait([future], timeout=0.5)[0]:
                if (step := _ask(self._board.read, job.name, self.stopping)) is not None:
                    begun = True
                    progress(step)
                if self._killed or (self.stopping and not begun):
                    ray.cancel(future, force=True)
                    return "", None
            return ray.get(future)
        except OutOfMemoryError:
            raise WorkerDiedError("The last time, its node ran out of memory.") from None
        except WorkerCrashedError:
            raise WorkerDiedError("Ray's logs on the node may say why.") from None
        except RayError as error:
            raise RlvizError(f"Ray could not run it: {str(error).strip().splitlines()[-1]}") from error


class Board:
    """The Ray actor through which tasks report their steps to the sweep, and learn whether it wants them to stop.

    Both sides repeat their messages regularly, so the actor may die and restart empty.
    """

    def __init__(self) -> None:
        self._steps: dict[str, int] = {}
        self._stopping = False

    def post(self, name: str, step: int) -> bool:
        self._steps[name] = step
        return self._stopping

    def read(self, name: str, stopping: bool) -> int | None:
        self._stopping |= stopping
        return self._steps.get(name)


def _ask(method: Any, *arguments: Any) -> Any:
    """Call a method of the `Board` and return its answer, or None if the board is not ready."""
    with suppress(RayError):
        return ray.get(method.remote(*arguments), timeout=2)
    return None


def _perform_on_node(
    job: TrialJob, archive: bytes | None, functions: list[str], board: Any
) -> tuple[str, bytes | None]:
    """Run a job on a node. Return the error's text or "", and the run's folder as a zip file.

    `archive` is the folder so far, if there is one. If Ray retries the task, it starts from that same archive.
    """
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as root, chdir(FILES):
        job = replace(job, root=root)
        for function in functions:
            UserFunction(resolve(function)).allow()
        if archive:
            unpack(archive, job.folder, job.config)
        cause = perform(job, partial(_ask, board.post, job.name), own_process=False)
        # The user knows their files by name, and not by where Ray put them.
        return cause.replace(f"{Path.cwd()}/", ""), pack(job.folder)
