"""The program that `launch` starts: `python -m rlviz.training.child JOB`, with the request on standard input."""

import json
import os
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from filelock import Timeout

from rlviz.config.run import RunConfig
from rlviz.errors import RlvizError
from rlviz.store import mailbox
from rlviz.store.folder import RunFolder
from rlviz.training.environments import make_environment
from rlviz.training.imitation import create_student
from rlviz.training.launch import REPLY
from rlviz.training.lifecycle import create, work
from rlviz.training.stored import StoredAgent

IDLE_SECONDS = 60


def start(config: dict[str, Any], root: str, name: str | None, steps: int, device: str) -> None:
    folder, trainer = create(RunConfig(**config), Path(root), name, steps, device)
    work(folder, trainer=trainer, own_process=True, claimed=partial(reply, str(folder.path), folder.output_path))


def imitate(path: str, steps: int) -> None:
    folder, trainer = create_student(RunFolder(path), None, steps)
    work(folder, trainer=trainer, own_process=True, claimed=partial(reply, str(folder.path), folder.output_path))


def resume(path: str, steps: int | None, device: str | None) -> None:
    folder = RunFolder(path)
    work(folder, steps, device, own_process=True, claimed=partial(reply, None, folder.output_path))


def describe(config: dict[str, Any]) -> None:
    with closing(make_environment(RunConfig(**config))) as env:
        reply(env.spaces.to_json())


def help_out(path: str) -> None:
    """Answer for a run that has no worker, until nobody has asked for a while."""
    folder = RunFolder(path)
    with suppress(Timeout), folder.lock("helper").acquire(timeout=0.2):
        reply(None)
        stored, asked = StoredAgent(folder), time.monotonic()
        while time.monotonic() - asked < IDLE_SECONDS and folder.log.path.exists() and not folder.is_locked("worker"):
            if mailbox.serve(folder, stored.answer):
                asked = time.monotonic()
            time.sleep(0.03)
    reply(None)


JOBS: dict[str, Callable[..., None]] = {
    "start": start,
    "imitate": imitate,
    "resume": resume,
    "describe": describe,
    "help": help_out,
}


def reply(value: Any, output: Path = Path(os.devnull), key: str = "value") -> None:
    """Answer the parent, then send all further output to a file, since the parent may be gone."""
    with suppress(BrokenPipeError):
        print(f"\n{REPLY}{json.dumps({key: value})}", flush=True)
    with output.open("a") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())


def serve(jobs: Mapping[str, Callable[..., None]]) -> None:
    try:
        jobs[sys.argv[1]](**json.load(sys.stdin))
    except RlvizError as error:
        reply(str(error), key="error")
        sys.exit(2)


if __name__ == "__main__":
    serve(JOBS)
