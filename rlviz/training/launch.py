"""Work in processes of its own, for the dashboard: it imports neither PyTorch nor an environment's code.

A child reads one JSON request, writes one reply as soon as its work is under way, and then goes on alone.
"""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import psutil

from rlviz.config.run import RunConfig, whole
from rlviz.envs import Spaces
from rlviz.errors import RlvizError
from rlviz.store import mailbox
from rlviz.store.folder import RunFolder
from rlviz.store.runs import check_name
from rlviz.training.stopping import HUNG

REPLY = "rlviz-reply:"
START_TIMEOUT = 120


def start_run(config: RunConfig, root: Path, name: str | None, steps: int, device: str) -> RunFolder:
    """Start a new run in a detached worker. Returns in a few seconds, once the run exists and is starting."""
    if name is not None:
        check_name(root, name)
    steps = whole("steps", steps)
    return RunFolder(spawn("start", config=asdict(config), root=str(root), name=name, steps=steps, device=device))


def start_student(teacher: RunFolder, steps: int) -> RunFolder:
    """Start a run that imitates another, in a detached worker. Returns once it is starting."""
    return RunFolder(spawn("imitate", path=str(teacher.path), steps=steps))


def resume_run(folder: RunFolder, steps: int | None = None, device: str | None = None) -> None:
    """Take a run up again in a detached worker. Returns once it is starting."""
    spawn("resume", path=str(folder.path), steps=steps, device=device)


def describe_environment(config: RunConfig) -> Spaces:
    return Spaces.from_json(spawn("describe", config=asdict(config)))


def ask(folder: RunFolder, question: str, **arguments: Any) -> Any:
    """Put a question to the run's worker, or else to a helper process that holds its last checkpoint."""

    def keep_served() -> None:
        if not folder.is_locked("worker") and not folder.is_locked("helper"):
            spawn("help", path=str(folder.path))

    return mailbox.ask(folder, question, arguments, keep_served)


def kill_worker(folder: RunFolder) -> None:
    """The last resort, for a worker that cannot hear a stop."""
    state = folder.state()
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(state.worker["pid"]) if state.live and state.worker else None
        if not process or not state.worker or abs(process.create_time() - state.worker["started"]) > 2:
            raise RlvizError(f"The run {folder.name!r} has no worker process of its own on this machine to end.")
        process.kill()
        with folder.lock("worker").acquire(timeout=10):
            folder.note(HUNG)
            folder.log.update({"status": "stopped", "activity": "", "worker": None})


def start_python(module: str, *arguments: str, **streams: Any) -> subprocess.Popen[str]:
    """Run one of rlviz's modules in a new session, where the terminal's Ctrl-C does not reach it."""
    # -P keeps the current folder from shadowing any module, which matters if that folder is someone else's run.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        env={**os.environ, **child_variables()},
        start_new_session=True,
        text=True,
        errors="replace",
        **streams,
    )


def child_variables() -> dict[str, str]:
    """The environment variables with which another process on this machine finds this very rlviz."""
    source = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"OPENBLAS_NUM_THREADS": os.environ.get("OPENBLAS_NUM_THREADS", "1"), "PYTHONPATH": os.pathsep.join(source)}


def spawn(job: str, program: str = "rlviz.training.child", /, **request: Any) -> Any:
    """Run one of a program's jobs in a new session, and return its reply."""
    process = start_python(program, job, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert process.stdin
    assert process.stdout
    deadline = threading.Timer(START_TIMEOUT, process.kill)
    deadline.start()
    last = f"it did not start within {START_TIMEOUT} seconds, or was killed"
    try:
        with process.stdin:
            json.dump(request, process.stdin)
        with process.stdout:
            for line in process.stdout:
                if line.startswith(REPLY):
                    reply = json.loads(line.removeprefix(REPLY))
                    if "error" in reply:
                        raise RlvizError(reply["error"])
                    return reply["value"]
                last = line.strip() or last
        raise RlvizError(f"The worker ended before it was ready: {last}")
    finally:
        deadline.cancel()
        threading.Thread(target=process.wait, daemon=True).start()  # Or it would linger as a zombie.
