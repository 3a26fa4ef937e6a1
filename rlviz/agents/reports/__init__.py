"""What there is to see in each agent, and the questions that it answers."""

from importlib import import_module
from typing import Any

from rlviz.agents.base import Agent
from rlviz.agents.reports.base import Report
from rlviz.errors import RlvizError
from rlviz.nn.learner import weights_of
from rlviz.tree import Tree


def make_report(agent: Agent) -> Report:
    """The agent `X` in `agents/x.py` has its `XReport` in `agents/reports/x.py`."""
    kind = type(agent)
    module = import_module(f"{__name__}.{kind.__module__.rpartition('.')[2]}")
    return getattr(module, f"{kind.__name__}Report")(agent)


def answer(agent: Agent, question: str, arguments: Tree) -> Any:
    """Every agent answers "weights" and "decide". Any other question is a method of its report."""
    if question == "weights":
        return weights_of(agent.learner.network)
    if question == "decide":
        return agent.policy().decide(**arguments)._asdict()
    method = None if question.startswith("_") else getattr(make_report(agent), question, None)
    if not callable(method):
        raise RlvizError(f"{type(agent).__name__} has no answer to {question!r}.")
    return method(**arguments)
