"""A local worker, `python -m rlviz.sweep.worker`. It imports PyTorch once, then takes one job after another.

Jobs come on standard input, and steps and outcomes go to standard output, a line of JSON each. The end of the input
means stop, so a worker also takes a checkpoint and leaves when its sweep is killed.
"""

import gc
import importlib
import json
import os
import signal
import threading
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, TextIO

from rlviz.errors import RlvizError
from rlviz.sweep import jobs


def main() -> None:
    heard, said = _private_streams()
    waiting: SimpleQueue[str] = SimpleQueue()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job inherits it ignored.
    threading.Thread(target=_listen, args=(heard, waiting), daemon=True).start()
    importlib.import_module("rlviz.training.worker")
    gc.freeze()  # The collection after each trial then passes over PyTorch's objects.
    while True:
        _say(said, "outcome", _obey(json.loads(waiting.get()), said))
        gc.collect()


def _obey(message: dict[str, Any], said: TextIO) -> str:
    job = jobs.TrialJob.from_json(message["job"])
    try:
        if message["action"] == "check":
            jobs.check(job)
        else:
            jobs.train(job, partial(_say, said, "step"), own_process=True)
    except RlvizError as error:
        return str(error)
    return ""


def _private_streams() -> tuple[TextIO, TextIO]:
    """The pipes, moved to where an environment that prints or reads cannot get at them."""
    heard, said = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return heard, said


def _listen(heard: TextIO, waiting: SimpleQueue[str]) -> None:
    for line in heard:
        waiting.put(line)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


def _say(said: TextIO, kind: str, value: Any) -> None:
    with suppress(BrokenPipeError):
        print(json.dumps([kind, value]), file=said, flush=True)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
