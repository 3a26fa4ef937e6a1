"""Jobs to put in place of a local worker's, which start without PyTorch."""

import os
import signal


def do_nothing(sweep, output, held):
    while sweep.receive():
        sweep.send("")


def die(sweep, output, held):
    sweep.receive()
    os.kill(os.getpid(), signal.SIGKILL)


def terminate_the_sweep(sweep, output, held):
    sweep.receive()
    os.kill(os.getppid(), signal.SIGTERM)
    sweep.receive()
