"""Sparing Python's garbage collector the objects that imports create, in the processes that rlviz owns.

Importing PyTorch and Numba creates several hundred thousand objects, which live until the process ends. The collector
would scan them again and again during the imports and at exit, and that is a quarter of a short command's time.
"""

import atexit
import gc
import sys
from functools import cache


@cache
def spare_imports() -> None:
    """Call it as a process starts. It changes the whole process, so it is not for a user's own program."""
    modules = 0

    def skip_if_importing(phase: str, info: dict[str, int]) -> None:
        nonlocal modules
        if phase != "start" or modules == len(sys.modules):
            return
        modules = len(sys.modules)
        if gc.get_freeze_count():  # Someone has frozen objects on purpose, and `unfreeze` would undo that.
            gc.callbacks.remove(skip_if_importing)
        else:
            # This moves every object to the oldest generation without a scan. A full collection still frees them.
            gc.freeze()
            gc.unfreeze()

    gc.callbacks.append(skip_if_importing)
    atexit.register(gc.freeze)
