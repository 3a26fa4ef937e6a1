"""A pool of worker processes on this machine. Each imports PyTorch once, then takes one job after another."""

import gc
import importlib
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from rlviz.core import system
from rlviz.core.errors import RlvizError
from rlviz.core.processes import Channel, Child, ChildDiedError, child_variables, redirect_output
from rlviz.envs import notebook_envs
from rlviz.experiments.sweep.jobs import ATTEMPTS, Progress, TrialJob, WorkerDiedError, perform


class LocalPool:
    """A `Pool` of child processes. What they print outside any trial goes to the file `output`.

    `held` is what `notebook_envs.packed` gives for the code that exists only in this process.
    """

    def __init__(self, slots: int, output: Path, held: bytes = b"") -> None:
        self.slots, self.stopping, self._output, self._held = slots, False, output, held
        self._workers: set[Child] = set()
        self._idle = [self._hire() for _ in range(slots)]

    def run(self, job: TrialJob, progress: Progress) -> None:
        """Run a job.

        If its worker dies, a new one resumes from the trial's last checkpoint, up to `ATTEMPTS` in all.
        """
        for _ in range(ATTEMPTS):
            began = time.time()
            try:
                if not self.stopping:
                    self._attempt(job, progress)
                return
            except ChildDiedError as death:
                if self.stopping or _stopped_since(job, began):
                    return
                fate = str(death)
        hint = " The machine may be out of memory: try fewer jobs." if fate.startswith("died of signal 9 ") else ""
        raise WorkerDiedError(f"The last time, it {fate}.{hint}")

    def kill(self) -> None:
        for worker in self._workers.copy():
            system.kill_with_children(worker.process)

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def _attempt(self, job: TrialJob, progress: Progress) -> None:
        """Run a job once, on an idle or new worker.

        The worker sends its step regularly, and each is answered by whether to stop. Its last message is the error's
        text, or "" for success.
        """
        try:
            worker = self._idle.pop()
        except IndexError:
            worker = self._hire()
        with ExitStack() as unfit:
            unfit.callback(worker.close)
            unfit.callback(self._workers.remove, worker)
            worker.send(job)
            while isinstance(message := worker.receive(), int):
                progress(message)
                worker.send(self.stopping)
            if "CUDA" not in message:  # A CUDA error would persist, so that worker is not reused.
                unfit.pop_all()
                self._idle.append(worker)
        if message:
            raise RlvizError(message)

    def _hire(self) -> Child:
        worker = Child(_work, self._output, self._held, variables=child_variables(filter(None, sys.path)))
        worker.end_with_us(at_once=False)  # So that a trial takes a checkpoint.
        self._workers.add(worker)
        return worker


def _work(sweep: Channel, output: Path, held: bytes) -> None:
    def report(step: int) -> bool:
        sweep.send(step)
        with suppress(EOFError):
            return sweep.receive()
        return True

    redirect_output(output)
    if held:
        notebook_envs.unpack(held)
    importlib.import_module("rlviz.training.worker")
    gc.freeze()  # The collection after each trial then passes over PyTorch's objects.
    with suppress(EOFError):
        while True:
            sweep.send(perform(sweep.receive(), report, own_process=True))
            gc.collect()


def _stopped_since(job: TrialJob, moment: float) -> bool:
    """Whether someone stopped the job's run by force since `moment`. Its worker must then not be restarted."""
    with suppress(RlvizError):
        state = job.folder.state()
        return state.status == "stopped" and state.updated >= moment
    return False
