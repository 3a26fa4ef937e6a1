"""What docs/architecture.md does not ask of a new agent, it can do without."""

import numpy as np
import torch
from run_kit import train

from rlviz.agents.registry import AGENTS
from rlviz.config.settings import Settings
from rlviz.envs import Environment
from rlviz.nn.inference import Network
from rlviz.store.folder import RunFolder
from rlviz.training.footprint import estimate


def test_an_agent_without_a_replay_is_weighed_by_its_network():
    (network,) = estimate(Settings(hidden=[8]), Environment("CartPole-v1", {}).spaces)
    assert network.size == 32 * (4 * 8 + 8 * 2)


def test_a_network_without_a_view_acts_through_pytorch():
    class Doubling(Network):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.tensor(2.0))

        def forward(self, x):
            return self.weight * x

    assert Doubling().infer(np.array([[3]], np.float32)).tolist() == [[6]]


def test_an_agent_without_figures_of_its_own_has_the_common_ones(tmp_path, monkeypatch):
    monkeypatch.setitem(AGENTS, "fourth", AGENTS["pg"])
    run = train(tmp_path, "pg", steps=60)
    log = RunFolder(run.path).log
    log.update({"recipe": log.facts()["recipe"] | {"agent": "fourth"}})
    assert run.figure("network/weights").data
