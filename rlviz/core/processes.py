"""Calling a function in a child process, and talking with it over its standard input and output.

A child is a fresh interpreter, not one of `multiprocessing`'s. Those either copy PyTorch and its threads, or run the
user's script again, and their parent cannot exit before them.
"""

import io
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import IO, Any, NamedTuple

from rlviz.core import system
from rlviz.core.errors import RlvizError
from rlviz.core.garbage import spare_imports

START_TIMEOUT = 120
STANDBY_SECONDS = 600
_MARK = b"rlviz-message\n"
"""The marker before each message. It is needed since a library may print to standard output as the child starts."""


class ChildDiedError(RlvizError):
    """A child process ended without answering. The message is the end of a sentence, such as "exited with code 3"."""


class _Failure(NamedTuple):
    message: str
    traceback: str


class Channel:
    """One end of a two-way pipe between processes. A message is anything that can be pickled."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing

    def send(self, message: Any) -> None:
        with suppress(OSError):  # `receive` tells what became of the other end.
            self._outgoing.write(_MARK + pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
            self._outgoing.flush()

    def receive(self) -> Any:
        """Wait for the next message and return it. Raises EOFError once the other end has closed."""
        for line in self._incoming:
            if line.endswith(_MARK):
                return pickle.load(self._incoming)
        raise EOFError

    def hang_up(self) -> None:
        self._incoming.close()
        with suppress(OSError):
            self._outgoing.close()


class Child(Channel):
    """A child process that runs `job(parent, *arguments)`, where `parent` is its `Channel` to this process.

    Ctrl-C does not reach it. A job that this process must not import is given as "module:function".
    """

    def __init__(self, job: Callable[..., None] | str, *arguments: Any, variables: Mapping[str, str] = {}) -> None:
        # -P keeps the current folder from shadowing any module, which matters if that folder is someone else's run.
        self.process = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-u",
                "-c",
                f"from {__name__} import main; main()  # {getattr(job, '__qualname__', job)}",
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, **child_variables(), **variables},
            **system.apart(),
        )
        super().__init__(self.process.stdout, self.process.stdin)  # type: ignore[arg-type]
        self._last_line = ""
        self._relay = threading.Thread(target=self._relay_output, args=(self.process.stderr,), daemon=True)
        self._relay.start()
        self.send((job, arguments))

    def receive(self) -> Any:
        """Wait for the child's next message and return it.

        If the job raised an RlvizError, that is raised here, with the child's traceback as its cause. If the child has
        ended, this raises ChildDiedError.
        """
        try:
            message = super().receive()
        except (EOFError, pickle.UnpicklingError):
            raise ChildDiedError(self._fate()) from None
        if isinstance(message, _Failure):
            raise RlvizError(message.message) from ChildProcessError(message.traceback)
        return message

    def end_with_us(self, *, at_once: bool) -> None:
        self._lifeline = system.end_with_us(self.process.pid, at_once=at_once)

    def close(self, seconds: float = 0) -> None:
        """Wait up to `seconds` for the child to exit, and then kill it and any process that it started."""
        self.hang_up()
        try:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(seconds)
        finally:
            system.kill_with_children(self.process)
            self.process.wait()
        self._relay.join(1.0)  # It ends with the child's last words, unless a stray process holds its pipe.

    def _fate(self) -> str:
        code = self.process.wait()
        self._relay.join(1.0)
        if code < 0:
            return f"died of signal {-code} ({signal.strsignal(-code)})"
        return f"exited with code {code}" + (f", after printing {self._last_line!r}" if self._last_line else "")

    def _relay_output(self, output: IO[bytes]) -> None:
        """Copy what the child prints to this process's standard output, which may be a run's log or a notebook."""
        with io.TextIOWrapper(output, "utf-8", "replace") as lines:
            for line in lines:
                self._last_line = line.strip() or self._last_line
                with suppress(OSError, ValueError):  # The child must not stall because that place is gone.
                    print(line, end="", flush=True)


def run_detached(job: Callable[..., None], *arguments: Any, variables: Mapping[str, str] = {}) -> Any:
    """Start a job that outlives this process, and return what it gives to `detach`."""
    return _reply_of(Child(job, *arguments, variables=variables))


class Standby:
    """Keeps one child process that has already called `prepare`, so that the next detached job need not wait for that.

    The child exits when this process does, or after `STANDBY_SECONDS` without a job.
    """

    def __init__(self, prepare: Callable[[], None]) -> None:
        self._prepare = prepare
        self._lock = threading.Lock()
        self._child: Child | None = None
        self._inherited: object = None

    def get_ready(self, variables: Mapping[str, str]) -> None:
        """Start the child unless one is waiting. It returns at once."""
        with self._lock:
            if not self._is_ready(variables):
                self._dismiss()
                self._child = Child(_stand_by, self._prepare, variables=variables)
                self._inherited = _inheritance(variables)
                expiry = threading.Timer(STANDBY_SECONDS, self._expire, [self._child])
                expiry.daemon = True
                expiry.start()

    def run_detached(self, job: Callable[..., None], *arguments: Any, variables: Mapping[str, str]) -> Any:
        """As the function `run_detached`, but in the waiting child if there is one."""
        with self._lock:
            child, self._child = (self._child, None) if self._is_ready(variables) else (None, self._child)
        if child is None:
            return run_detached(job, *arguments, variables=variables)
        child.send((job, arguments))
        return _reply_of(child)

    def _is_ready(self, variables: Mapping[str, str]) -> bool:
        return bool(self._child and self._child.process.poll() is None and self._inherited == _inheritance(variables))

    def _expire(self, child: Child) -> None:
        with self._lock:
            if self._child is child:
                self._dismiss()

    def _dismiss(self) -> None:
        if self._child:
            self._child.close()
        self._child = None


def _inheritance(variables: Mapping[str, str]) -> object:
    """What a child takes from this process as it starts. A job must get the current values."""
    return Path.cwd(), {**os.environ, **variables}


def _stand_by(parent: Channel, prepare: Callable[[], None]) -> None:
    prepare()
    _run_next(parent)


def _reply_of(child: Child) -> Any:
    deadline = threading.Timer(START_TIMEOUT, system.kill_with_children, [child.process])
    deadline.start()
    try:
        return child.receive()
    except ChildDiedError as death:
        fate = f"did not start within {START_TIMEOUT} seconds" if deadline.finished.is_set() else death
        raise RlvizError(f"The worker ended before it was ready: it {fate}.") from None
    finally:
        deadline.cancel()
        child.hang_up()
        threading.Thread(target=child.process.wait, daemon=True).start()  # Or it would linger as a zombie.


def detach(parent: Channel, reply: Any, output: Path = Path(os.devnull)) -> None:
    """In a detached job, send `reply` to the parent. Output goes to a file from now on, since the parent may exit."""
    redirect_output(output)
    parent.send(reply)


def redirect_output(path: Path) -> None:
    with path.open("a") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)


def child_variables(import_path: Iterable[str] = ()) -> dict[str, str]:
    """The environment variables that make another process on this machine import this same copy of rlviz."""
    source = [*map(str, import_path), str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {
        "OPENBLAS_NUM_THREADS": os.environ.get("OPENBLAS_NUM_THREADS", "1"),
        "PYTHONPATH": os.pathsep.join(source),
        "PYTHONIOENCODING": "utf-8",
    }


def main() -> None:
    """The entry point of every child. It receives a job and runs it.

    First it moves the pipes off standard input and output, where an environment that prints or reads would corrupt
    them.
    """
    spare_imports()
    incoming, outgoing = io.FileIO(os.dup(0)), io.FileIO(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    system.after_fork(outgoing.close)  # If a fork kept the pipe open, the parent could not see this process die.
    _run_next(Channel(io.BufferedReader(incoming), io.BufferedWriter(outgoing)))


def _run_next(parent: Channel) -> None:
    try:
        job, arguments = parent.receive()
    except EOFError:  # The parent has ended without giving a job.
        return
    try:
        (resolve_name(job) if isinstance(job, str) else job)(parent, *arguments)
    except RlvizError as error:
        parent.send(_Failure(str(error), traceback.format_exc()))
