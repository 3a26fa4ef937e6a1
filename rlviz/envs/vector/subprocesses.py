"""The worker's end of a subprocess that steps environments. `rlviz.envs.vector.child` is the other end."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import IO, Any

from rlviz.errors import RlvizError

SECONDS_TO_CLOSE = 10.0
SECONDS_TO_CLOSE_IF_BUSY = 1.0
"""Short, since a child that still owes an answer may be hung."""


class ChildTracebackError(Exception):
    """Stands as the cause of a child's error, to show where in the environment's code it arose."""


class Child:
    """Runs one request at a time.

    It is a fresh interpreter, not one of `multiprocessing`'s: those either copy PyTorch and its threads, or run the
    user's script again. Its own session keeps Ctrl-C from it, so that it is still there for the last checkpoint.
    """

    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        lifeline, held = os.pipe()
        self._lifeline, self._busy = os.fdopen(held, "wb"), False
        path = os.pathsep.join(map(str, [*sys.path, Path(__file__).parents[3]]))
        with theirs, os.fdopen(lifeline, "rb"):
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", "rlviz.envs.vector.child", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=(theirs.fileno(), lifeline),
                env={"OMP_NUM_THREADS": "1", **os.environ, "OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": path},
                start_new_session=True,
                errors="replace",
            )
            _kill_on_hangup(lifeline, self._process.pid)
        self._relays = [
            threading.Thread(target=_relay, args=(getattr(self._process, name), name), daemon=True)
            for name in ("stdout", "stderr")
        ]
        for relay in self._relays:
            relay.start()

    def ask(self, method: str, *arguments: Any) -> None:
        self._busy = True
        with suppress(ConnectionError):  # `answer` tells what became of it.
            self._connection.send_bytes(pickle.dumps((method, arguments), pickle.HIGHEST_PROTOCOL))

    def answer(self) -> Any:
        try:
            result, trace = self._connection.recv()
        except (EOFError, OSError):
            raise RlvizError(f"A process that steps the environment {self._fate()}.") from None
        self._busy = False
        if trace:
            raise RlvizError(result) from ChildTracebackError(trace)
        return result

    def _fate(self) -> str:
        try:
            code = self._process.wait(SECONDS_TO_CLOSE_IF_BUSY)
        except subprocess.TimeoutExpired:
            return "is exiting"
        return f"exited with code {code}" if code >= 0 else f"died of signal {-code} ({signal.strsignal(-code)})"


def dismiss(children: Sequence[Child]) -> None:
    """Lets them all close their environments at once, then ends whatever is left of them."""
    started = time.monotonic()
    try:
        for child in children:
            child._connection.close()
        for child in children:
            deadline = started + (SECONDS_TO_CLOSE_IF_BUSY if child._busy else SECONDS_TO_CLOSE)
            with suppress(subprocess.TimeoutExpired):
                child._process.wait(deadline - time.monotonic())
    finally:
        for child in children:
            child._process.kill()
            child._lifeline.close()
            child._process.wait()
    for child in children:
        for relay in child._relays:
            relay.join(1.0)  # It ends with the child's last words, unless a stray process holds its pipe.


def _kill_on_hangup(pipe: int, group: int) -> None:
    """Has Linux kill the process group once nobody holds the pipe's other end, however the holder went.

    No code in the child could do that while the environment hangs in a compiled loop. Elsewhere a child leaves
    when it finds its connection closed.
    """
    if sys.platform == "linux":
        import fcntl

        fcntl.fcntl(pipe, fcntl.F_SETOWN, -group)
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


def _relay(output: IO[str], stream: str) -> None:
    """What an environment prints goes where the worker's own output goes by then: a run's log, or a notebook."""
    with output:
        for line in output:
            with suppress(OSError, ValueError):  # The child must not stall because that place is gone.
                print(line, end="", file=getattr(sys, stream), flush=True)
