"""The three agents, behind the protocol in `base`. They know no files and no screens."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
import torch

from rlviz.agents.base import Agent, Context
from rlviz.envs import Spaces
from rlviz.spec.settings import Settings

CLASSES = {"nec": "NEC", "dqn": "DQN", "pg": "PolicyGradient"}


def make_agent(kind: str, settings: Settings, spaces: Spaces, seed: int, device: str = "cpu") -> Agent:
    # Imported on demand, so that a policy-gradient run does not wait for the others' compiled kernels.
    build: Callable[[Any, Context], Agent] = getattr(import_module(f"rlviz.agents.{kind}"), CLASSES[kind])
    # PyTorch's constructors draw from the global generator. Every weight is drawn again from the run's own.
    with torch.random.fork_rng(devices=[]):
        return build(settings, Context(spaces, torch.device(device), np.random.default_rng(seed)))
