"""What can be set and what is recorded, declared once and free of PyTorch."""

from rlviz.errors import unknown
from rlviz.spec.dqn import DQN
from rlviz.spec.kind import AgentKind
from rlviz.spec.nec import NEC
from rlviz.spec.pg import PG

AGENTS = {"nec": NEC, "dqn": DQN, "pg": PG}
DEVICES = ("auto", "cpu", "cuda")


def agent_kind(name: str) -> AgentKind:
    if name not in AGENTS:
        raise unknown("agent", name, AGENTS)
    return AGENTS[name]
