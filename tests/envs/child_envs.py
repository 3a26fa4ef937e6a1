"""Environments for the tests of subprocesses, in a file that a child can load."""

import itertools
import os
import signal
import sys
import time

import gymnasium as gym
import numpy as np

SLOPE = 1.0


class Hill(gym.Env):
    """Short episodes with masks and both endings. Outside the process `home`, it does `fault` at its 30th step."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = gym.spaces.Discrete(3)

    def __init__(self, fault=None, home=None, seeded=True, pause=0):
        self.fault, self.home, self.seeded, self.pause = fault, home, seeded, pause
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed if self.seeded else int.from_bytes(os.urandom(4)))
        self.place, self.time = self.np_random.standard_normal(2), 0
        return self.place, self.info()

    def step(self, action):
        self.steps, self.time = self.steps + 1, self.time + 1
        time.sleep(self.pause)
        if self.fault and self.steps == 30 and os.getpid() != self.home:
            getattr(self, self.fault)()
        self.place = self.place + SLOPE * (action - 1) + self.np_random.standard_normal(2)
        return self.place, self.place[0], self.place[0] > 2, self.time == 7, self.info()

    def info(self):
        return {"action_mask": np.arange(3) != self.np_random.integers(3)}

    def close(self):
        if self.fault == "speak" and self.steps >= 30 and os.getpid() != self.home:
            print("closed")

    def speak(self):
        print(f"torch: {'torch' in sys.modules}")

    def fail(self):
        raise ZeroDivisionError("the wheel came off")

    def crash(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def quit(self):
        sys.exit(3)

    def interrupt(self):
        for process in (os.getpid(), self.home):
            os.kill(process, signal.SIGINT)

    def hang(self):
        os.kill(self.home, signal.SIGINT)
        time.sleep(600)

    def spin(self):
        print(os.getpid())
        sum(itertools.repeat(0))  # Compiled code that lets no other thread run, and no signal handler.
