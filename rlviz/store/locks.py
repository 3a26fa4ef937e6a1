"""File locks, which the system frees when their holder dies. So a held lock tells a live process from a dead one."""

from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from rlviz.errors import RlvizError


def is_held(lock: FileLock) -> bool:
    try:
        with lock.acquire(timeout=0.01, poll_interval=0.002):
            return False
    except Timeout:
        return True
    except OSError:
        return False  # Nothing runs in a folder that cannot be written.


@contextmanager
def holding(lock: FileLock, refusal: str) -> Iterator[None]:
    try:
        lock.acquire(timeout=0.5)  # `is_held` takes it for an instant.
    except Timeout:
        raise RlvizError(refusal) from None
    try:
        yield
    finally:
        lock.release()
