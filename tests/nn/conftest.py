import pytest

from rlviz.agents.registry import make_config
from rlviz.training.trainer import Trainer

EARLY = {
    "nec": {"warmup": 20, "consolidate_every": 40, "critic_from": 0},
    "dqn": {"warmup": 20, "train_every": 4, "target_every": 40, "layer_norm": False},
    "pg": {"episodes_per_update": 1},
}


@pytest.fixture(params=list(EARLY))
def agent(request):
    return request.param


@pytest.fixture
def body(agent):
    """The name of the agent's list of layers."""
    return "encoder.body" if agent == "nec" else "body"


@pytest.fixture
def start():
    """`start(agent, **settings)` gives a trainer on CartPole that makes its first updates within 80 steps."""

    def start(agent, device="cpu", **settings):
        settings = {"hidden": [8, 8], "learning_rate": 0.01} | EARLY[agent] | settings
        return Trainer(make_config(agent, "CartPole-v1", preset="default", settings=settings), device)

    return start
