"""A pool of Ray tasks. Import it only after `connection.prepare`."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import OutOfMemoryError, RayError, WorkerCrashedError

from rlviz.config.run import RunConfig
from rlviz.errors import RlvizError
from rlviz.sweep.jobs import ATTEMPTS, TrialJob, WorkerDiedError
from rlviz.sweep.ray import tasks
from rlviz.sweep.ray.connection import connected
from rlviz.sweep.ray.transfer import copy_environment, pack, unpack

MOST_SLOTS = 1_024


@contextmanager
def ray_pool(address: str, base: RunConfig, device: str) -> Iterator["RayPool"]:
    with tempfile.TemporaryDirectory(prefix="rlviz-ray-") as job:
        files = Path(job) / tasks.FILES
        files.mkdir()
        (files / "keep").touch()  # Ray sends no empty folder.
        env = copy_environment(base, files)
        with connected(address, Path(job)):
            yield RayPool(env, device)


class RayPool:
    def __init__(self, env: str, device: str) -> None:
        self._env, self._gpus = env, int(device == "cuda")
        resources = ray.cluster_resources()
        if self._gpus and not resources.get("GPU"):
            raise RlvizError("The device 'cuda' asks Ray for a GPU for each trial, and this cluster has none.")
        # More than can run, so that no worker waits for a folder to travel and an autoscaler sees the demand.
        self.slots = min(2 * int(resources.get("CPU", 0)) + 2, MOST_SLOTS)
        self._most_cpus = max(1, *(node["Resources"].get("CPU", 0) for node in ray.nodes()))
        self._stopping = self._killed = False
        self._board: Any = ray.remote(num_cpus=0, max_restarts=-1)(tasks.Board).remote()
        self._collecting = self._collect()
        self._check, self._train = (ray.remote(max_retries=ATTEMPTS - 1)(one) for one in (tasks.check, tasks.train))
        self._out: set[str] = set()
        self._heard: dict[str, int] = {}

    def check(self, job: TrialJob) -> None:
        if cause := self._result(self._check, job):
            raise RlvizError(cause)

    def train(self, job: TrialJob) -> None:
        folder = job.folder
        self._out.add(job.name)
        try:
            # While its copy is away, nothing else may train the run here.
            with folder.claimed() if folder.path.exists() else nullcontext():
                cause, parcel = self._result(self._train, job, pack(folder), self._board) or ("", None)
                if parcel:
                    unpack(parcel, folder, job.config.env)
        finally:
            self._out.remove(job.name)
        if cause:
            raise RlvizError(cause)

    def running(self) -> dict[str, int]:
        if ray.wait([self._collecting], timeout=0)[0]:
            with suppress(RayError):
                self._heard |= ray.get(self._collecting)
            self._collecting = self._collect()
        return {name: self._heard[name] for name in self._out.copy() if name in self._heard}

    def stop(self) -> None:
        self._stopping = True

    def kill(self) -> None:
        self._stopping = self._killed = True

    def _collect(self) -> Any:
        return self._board.collect.remote(self._stopping)

    def _result(self, task: Any, job: TrialJob, *arguments: Any) -> Any:
        """What a task returns, or None if it was called off."""
        if self._stopping:
            return None
        cpus = min(job.config.settings["threads"], self._most_cpus)
        # With no GPU of its own, a trial must not take one that it happens to find.
        sent = replace(job, config=replace(job.config, env=self._env), device="cuda" if self._gpus else "cpu")
        try:
            future = task.options(num_cpus=cpus, num_gpus=self._gpus).remote(sent, *arguments)
            while not ray.wait([future], timeout=0.2)[0]:
                if self._killed or (self._stopping and job.name not in self._heard):
                    ray.cancel(future, force=True)
                    return None
            return ray.get(future)
        except OutOfMemoryError:
            raise WorkerDiedError("The last time, its node ran out of memory.") from None
        except WorkerCrashedError:
            raise WorkerDiedError("Ray's logs on the node may say why.") from None
        except RayError as error:
            raise RlvizError(f"Ray could not run it: {str(error).strip().splitlines()[-1]}") from error
