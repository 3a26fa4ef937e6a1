"""What runs on a Ray cluster's nodes. A task starts in the job's copy of what `cluster` sent along."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray

from rlviz.envs import resolve
from rlviz.errors import RlvizError
from rlviz.sweep import jobs
from rlviz.sweep.jobs import TrialJob
from rlviz.sweep.ray.transfer import pack, unpack

FILES = "environment"
"""A folder of its own, since Ray puts the job's folder first on the path, where a user's `random.py` would do harm."""


class Board:
    """The actor on which tasks leave their steps for the sweep, and find its wish to stop.

    Both sides keep repeating themselves, so it may die and come back empty.
    """

    def __init__(self) -> None:
        self._steps: dict[str, int] = {}
        self._stopping = False

    def post(self, name: str, step: int) -> bool:
        self._steps[name] = step
        return self._stopping

    def collect(self, stopping: bool) -> dict[str, int]:
        steps, self._steps, self._stopping = self._steps, {}, self._stopping or stopping
        return steps


def check(job: TrialJob) -> str:
    """The cause of a failure, or nothing."""
    with chdir(FILES):
        try:
            jobs.check(job)
        except RlvizError as error:
            return _without_folder(error)
    return ""


def train(job: TrialJob, parcel: bytes | None, board: Any) -> tuple[str, bytes | None]:
    """The cause of a failure or nothing, and the run's folder. A retry starts from the same parcel again."""
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as root, chdir(FILES):
        job, cause = replace(job, root=root), ""
        try:
            if parcel:
                unpack(parcel, job.folder, resolve(job.config.env))
            with _posting(job, board) as steps:
                jobs.train(job, lambda step: steps.update(step=step), own_process=False)
        except RlvizError as error:
            cause = _without_folder(error)
        return cause, pack(job.folder)


@contextmanager
def _posting(job: TrialJob, board: Any) -> Iterator[dict[str, int]]:
    latest, ended = {"step": 0}, threading.Event()

    def post() -> None:
        while not ended.is_set():
            with suppress(ray.exceptions.RayError, RlvizError):  # The board is restarting, or there is no run yet.
                if ray.get(board.post.remote(job.name, latest["step"]), timeout=2):
                    job.folder.log.send({"stop": None})
            ended.wait(0.25)

    thread = threading.Thread(target=post, daemon=True)
    thread.start()
    try:
        yield latest
    finally:
        ended.set()
        thread.join()


def _without_folder(error: RlvizError) -> str:
    """The user knows their files by name, and not by where Ray put them."""
    return str(error).replace(f"{Path.cwd()}/", "")
