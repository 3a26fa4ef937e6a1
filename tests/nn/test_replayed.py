"""A loss is recorded and replayed only if it is marked `replayed`, and then it gives what it gives unmarked."""

import importlib
import inspect
import pkgutil
from collections import Counter, namedtuple

import numpy as np
import pytest
import torch

import rlviz.agents
from rlviz.agents.registry import make_config
from rlviz.core.config.settings import Settings
from rlviz.nn.accel import graphs
from rlviz.nn.learner import Learner, replayed
from rlviz.nn.meter import Meter
from rlviz.training.trainer import Trainer

Batch = namedtuple("Batch", "x")
BATCH = Batch(np.float32([[1.0], [3.0]]))
UPDATES = graphs.PLAIN_CALLS["cpu"] + 50

NEC = {"warmup": 20, "train_every": 4, "memory_learning_rate": 1e-3}
CRITIC = NEC | {"critic_from": 30, "consolidate_every": 30, "critic_hidden": [8]}
PG = {"steps_per_update": 8, "episodes_per_update": 100}
CASES = {
    "DQN.loss": ("dqn", "CartPole-v1", {"warmup": 20, "train_every": 4}, {"advantage_learning": 0.3}),
    "RuleCopy._loss": ("dqn", "CartPole-v1", {"warmup": 20, "imitate_steps": 150}, {"rule_margin": 0.5}),
    "NEC.loss": ("nec", "CartPole-v1", NEC, {"kernel_delta": 0.1}),
    "RuleKeys.loss": ("nec", "CartPole-v1", {"keys": "rule", "imitate_steps": 150}, {"learning_rate": 0.003}),
    "QCritic.loss": ("nec", "MountainCar-v0", CRITIC, {"learning_rate": 0.003}),
    "PolicyGradient.loss": ("pg", "CartPole-v1", PG, {"entropy_bonus": 0.3, "clip_range": 0.01}),
    "PolicyGradient._imitation_loss": (
        "pg",
        "MountainCar-v0",
        PG | {"steps_per_update": 2, "imitate_steps": 1_000},
        {"learning_rate": 0.003},
    ),
}
"""For each replayed loss: an agent, an environment and settings that use it, and live changes that alter its update."""


def lean(observation):
    return int(observation[2] > 0)


def one_weight():
    network = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(network.weight)
    settings = Settings.parse({"optimizer": "sgd", "learning_rate": 0.05, "clip_method": "none"})
    return Learner(network, settings, torch.device("cpu"), Meter())


def test_a_plain_loss_follows_a_python_number_that_changes():
    learner = one_weight()

    def loss(batch):
        return learner.network(batch.x).square().mean(), batch.x.sum() * learner.updates

    assert [learner.minimize(loss, BATCH)[0] for _ in range(UPDATES)] == [4 * update for update in range(UPDATES)]


def test_a_plain_loss_may_use_a_distribution_that_validates_its_arguments():
    learner = one_weight()

    def loss(batch):
        normal = torch.distributions.Normal(learner.network.weight, 1.0, validate_args=True)
        return (-normal.log_prob(batch.x).mean(),)

    for _ in range(UPDATES):
        learner.minimize(loss, BATCH)
    assert learner.network.weight.item() == pytest.approx(BATCH.x.mean(), abs=1e-4)


def test_a_marked_loss_stops_running_its_python():
    learner, calls = one_weight(), []

    @replayed
    def loss(batch):
        calls.append(1)
        return ((learner.network(batch.x) - batch.x).square().mean(),)

    for _ in range(UPDATES):
        learner.minimize(loss, BATCH)
    assert len(calls) < UPDATES - 40
    assert learner.network.weight.item() == pytest.approx(1)


def test_every_replayed_loss_of_an_agent_has_a_case():
    names = [found.name for found in pkgutil.walk_packages(rlviz.agents.__path__, "rlviz.agents.")]
    members = [member for name in names for member in vars(importlib.import_module(name)).values()]
    members += [method for member in members if inspect.isclass(member) for method in vars(member).values()]
    assert {one.__qualname__ for one in members if inspect.isfunction(one) and hasattr(one, "replayed")} == set(CASES)


@pytest.mark.parametrize("loss", CASES)
def test_a_replayed_loss_gives_the_plain_run_bit_for_bit(loss, monkeypatch):
    agent, env, settings, changes = CASES[loss]
    replays, replay = Counter(), graphs._Graph.replay

    def counted(graph, arguments):
        replays[getattr(arguments[0], "__qualname__", None)] += 1
        return replay(graph, arguments)

    def start(**settings):
        rule = {"references": {"rule": f"{__file__}:lean"}, "start_from": "rule"} if loss.startswith("Rule") else {}
        return Trainer(make_config(agent, env, preset="default", settings={"hidden": [8]} | settings, **rule))

    def run(plain_calls):
        """The run's final state, and how often the loss was replayed before and after the live changes."""
        monkeypatch.setitem(graphs.PLAIN_CALLS, "cpu", plain_calls)
        trainer = start(learning_rate=0.01, **settings)
        if "imitate_steps" in settings and agent == "pg":
            trainer.agent.imitate(start().state() | {"kind": agent})
        trainer.advance(100)
        before = replays.pop(loss, 0)
        for name, value in changes.items():
            trainer.change(name, value)
        trainer.advance(60)
        return trainer.state(), (before, replays.pop(loss, 0))

    monkeypatch.setattr(graphs._Graph, "replay", counted)
    (state, counts), (plain_state, plain_counts) = run(1), run(10**6)
    assert min(counts) >= 5  # The first two replays of a graph only make it.
    assert plain_counts == (0, 0)
    np.testing.assert_equal(state, plain_state)
