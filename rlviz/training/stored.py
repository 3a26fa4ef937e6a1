"""The agent in a run's last checkpoint, for questions. It runs on the CPU and needs no environment."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from rlviz.envs import Environment
from rlviz.store.folder import RunFolder
from rlviz.store.treefile import write_tree
from rlviz.tree import Tree

if TYPE_CHECKING:
    from rlviz.agents.base import Agent


class StoredAgent:
    """Loads on first use, and again once the run has a newer checkpoint. PyTorch is imported then."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self._loaded: tuple[object, Agent] | None = None

    def current(self) -> "Agent":
        """Later checkpoints leave the agent that this returns as it is."""
        from rlviz.training.trainer import stored_agent

        # A resume can drop a checkpoint and write another of the same name, so its time counts too.
        version = [(file, file.path.stat().st_mtime_ns) for file in self.folder.checkpoints.files()[-1:]]
        if self._loaded is None or self._loaded[0] != version:
            state, loaded = self.folder.state(), self.folder.load_checkpoint()
            if loaded.damaged:
                warnings.warn(loaded.warning, stacklevel=2)
            agent = stored_agent(state.recipe, self.folder.spaces, loaded.tree["trainer"])
            if state.step == loaded.file.step:  # A new fork has changes that no checkpoint holds yet.
                agent.configure(state.kind.settings.parse(state.settings))
            self._loaded = version, agent
        return self._loaded[1]

    def answer(self, question: str, arguments: Tree) -> Any:
        """Besides the agent's own questions, "publish" writes the snapshot that a fork or a crashed run lacks."""
        from rlviz.agents.reports import answer, make_report
        from rlviz.agents.reports.network import NetworkReport
        from rlviz.training.devices import limited_threads
        from rlviz.training.inspector import last_projection, take_snapshot

        agent = self.current()
        with limited_threads(agent.settings.threads):
            if question != "publish":
                return answer(agent, question, arguments)
            report = make_report(agent)
            snapshot = take_snapshot(report, NetworkReport(agent, report), last_projection(self.folder))
            return write_tree(self.folder.snapshot_path, snapshot)

    def evaluate(self, env: Environment, episodes: int, seed: int) -> np.ndarray:
        from rlviz.training.devices import limited_threads
        from rlviz.training.evaluator import greedy_returns

        agent = self.current()
        with limited_threads(agent.settings.threads):
            return greedy_returns(env, agent.policy(), episodes, seed)
