"""A pool of worker processes on this machine."""

import json
import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from queue import SimpleQueue
from typing import TextIO

from rlviz.errors import RlvizError
from rlviz.sweep.jobs import ATTEMPTS, TrialJob, WorkerDiedError
from rlviz.training.launch import start_python

Worker = subprocess.Popen[str]


@contextmanager
def local_pool(slots: int, output: Path) -> Iterator["LocalPool"]:
    """The workers' own output goes to a file. None of them outlives the block."""
    with output.open("a") as file:
        pool = LocalPool(slots, file)
        try:
            yield pool
        finally:
            pool.kill()


class LocalPool:
    def __init__(self, slots: int, output: TextIO) -> None:
        self.slots, self._output = slots, output
        self._steps: dict[str, int] = {}
        self._stopping = False
        self._workers: set[Worker] = set()
        self._guard = threading.Lock()  # Over those two, so that no worker is hired after a stop.
        self._idle: SimpleQueue[Worker | None] = SimpleQueue()  # None is a vacancy.
        for _ in range(slots):
            self._idle.put(self._hire())

    def check(self, job: TrialJob) -> None:
        self._ask("check", job)

    def train(self, job: TrialJob) -> None:
        self._steps[job.name] = 0
        try:
            self._ask("train", job)
        finally:
            del self._steps[job.name]

    def running(self) -> dict[str, int]:
        return self._steps.copy()

    def stop(self) -> None:
        with self._guard:
            self._stopping = True
            for worker in self._workers:
                _hang_up(worker)

    def kill(self) -> None:
        self.stop()
        for worker in self._workers.copy():
            self._dismiss(worker)

    def _ask(self, action: str, job: TrialJob) -> None:
        """Where a worker dies, a new one goes on from the trial's last checkpoint."""
        for _ in range(ATTEMPTS):
            began, outcome = time.time(), None
            if (worker := self._idle.get() or self._hire()) is None:
                self._idle.put(None)
                return
            try:
                outcome = self._converse(worker, action, job)
            finally:
                fit = outcome is not None and "CUDA" not in outcome  # An error of CUDA's stays with its process.
                if not fit:
                    self._dismiss(worker)
                self._idle.put(worker if fit else None)
            if outcome:
                raise RlvizError(outcome)
            if outcome is not None or self._stopping or _stopped_since(job, began):
                return
            ending = _ending(worker)
        raise WorkerDiedError(ending)

    def _converse(self, worker: Worker, action: str, job: TrialJob) -> str | None:
        """The cause of a failure, "" for a success, or None if the worker ended."""
        assert worker.stdout
        with suppress(BrokenPipeError, ValueError):  # It has died, or a stop has closed its pipe.
            print(json.dumps({"action": action, "job": asdict(job)}), file=worker.stdin, flush=True)
            for kind, value in map(json.loads, worker.stdout):
                if kind == "outcome":
                    return value
                self._steps[job.name] = value
        return None

    def _hire(self) -> Worker | None:
        with self._guard:
            if self._stopping:
                return None
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._output}
            self._workers.add(worker := start_python("rlviz.sweep.worker", **pipes))
            return worker

    def _dismiss(self, worker: Worker) -> None:
        with self._guard:
            if worker in self._workers:
                self._workers.remove(worker)
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(worker.pid, signal.SIGKILL)  # With any process that its environment started.
                worker.wait()
                _hang_up(worker)


def _hang_up(worker: Worker) -> None:
    assert worker.stdin
    with suppress(BrokenPipeError):
        worker.stdin.close()


def _stopped_since(job: TrialJob, moment: float) -> bool:
    """Whether the worker ended because someone stopped its run by force. That is no death to undo."""
    with suppress(RlvizError):
        state = job.folder.state()
        return state.status == "stopped" and state.updated >= moment
    return False


def _ending(worker: Worker) -> str:
    if worker.returncode >= 0:
        return f"The last time, it exited with status {worker.returncode}."
    hint = " The machine may be out of memory: try fewer jobs." if worker.returncode == -signal.SIGKILL else ""
    return f"The last time, it got signal {-worker.returncode} ({signal.strsignal(-worker.returncode)}).{hint}"
