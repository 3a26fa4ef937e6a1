"""The CPU cores that this process may use, and how many of them stand idle."""

import os

import psutil


def allowed_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def free_cores() -> int:
    """This thread's core, and as many more as stand idle while it sleeps for a moment."""
    busy, allowed = psutil.cpu_percent(interval=0.1, percpu=True), allowed_cores()
    return max(1, round(len(allowed) - sum(share for core, share in enumerate(busy) if core in allowed) / 100))
