"""What a pool of workers is asked to do, and how a worker does it, on this machine or another."""

import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

from rlviz.config.run import RunConfig
from rlviz.errors import RlvizError
from rlviz.store.folder import RunFolder
from rlviz.training import lifecycle

ATTEMPTS = 3
"""How often a trial is started in all, if its worker keeps dying. A trial that raises an error is not tried again."""


@dataclass(frozen=True)
class TrialJob:
    """One trial, to be trained from wherever it has got to. Every field is JSON."""

    root: str
    name: str
    config: RunConfig
    steps: int
    device: str

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(**{**data, "config": RunConfig(**data["config"])})

    @property
    def folder(self) -> RunFolder:
        return RunFolder(Path(self.root) / self.name)


class WorkerDiedError(RlvizError):
    def __init__(self, how: str) -> None:
        super().__init__(f"Its worker died {ATTEMPTS} times. {how}")


class Pool(Protocol):
    """`check` and `train` block, raise RlvizError, and may be called from `slots` threads at once."""

    slots: int

    def check(self, job: TrialJob) -> None: ...

    def train(self, job: TrialJob) -> None: ...

    def running(self) -> dict[str, int]:
        """The step of each trial that is being trained."""

    def stop(self) -> None:
        """Have every trial take a checkpoint and end, and start no other."""

    def kill(self) -> None:
        """End every trial now."""


def check(job: TrialJob) -> None:
    """Build the agent and its environment, and write nothing."""
    from rlviz.training.trainer import Trainer

    with _explained():
        Trainer(job.config, job.device).close()


def train(job: TrialJob, progress: Callable[[int], None], *, own_process: bool) -> None:
    folder, trainer = job.folder, None
    with _explained():
        if not folder.path.exists():
            folder, trainer = lifecycle.create(job.config, Path(job.root), job.name, job.steps, job.device)
        device = None if job.device == "auto" else job.device
        output = folder.output_path.open("a", buffering=1, encoding="utf-8")
        with output, redirect_stdout(output), redirect_stderr(output):
            lifecycle.work(folder, job.steps, device, trainer=trainer, own_process=own_process, progress=progress)


@contextmanager
def _explained() -> Iterator[None]:
    """Whatever a trial raises becomes its cause, and the worker lives on for the next one."""
    try:
        yield
    except RlvizError:
        raise
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        raise RlvizError(f"{type(error).__name__}: {error}") from error
