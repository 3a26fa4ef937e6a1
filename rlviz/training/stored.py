"""The agent in a run's last checkpoint, for questions. It runs on the CPU. Only playing needs the environment."""

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from rlviz.config.run import whole
from rlviz.envs import Environment, notebook_envs, resolve
from rlviz.envs.generators import globals_kept
from rlviz.envs.vector.batch import stored_state
from rlviz.errors import RlvizError
from rlviz.store.folder import RunFolder
from rlviz.store.score import Score
from rlviz.store.treefile import write_tree
from rlviz.training.environments import NO_STATISTICS, check_in_place, difference, make_environment
from rlviz.tree import Tree

if TYPE_CHECKING:
    from rlviz.agents.base import Agent


class StoredAgent:
    """Loads on first use, and again once the run has a newer checkpoint. PyTorch is imported then."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self._loaded: tuple[object, Agent] | None = None
        self._env_state: Tree | None = None

    def current(self) -> "Agent":
        """Later checkpoints leave the agent that this returns as it is."""
        from rlviz.training.trainer import stored_agent

        # A resume can drop a checkpoint and write another of the same name, so its time counts too.
        version = [(file, file.path.stat().st_mtime_ns) for file in self.folder.checkpoints.files()[-1:]]
        if self._loaded is None or self._loaded[0] != version:
            state, loaded = self.folder.state(), self.folder.load_checkpoint()
            if loaded.damaged:
                warnings.warn(loaded.warning, stacklevel=2)
            agent = stored_agent(state.config, self.folder.spaces, loaded.tree["trainer"])
            if state.step == loaded.file.step:  # A new fork has changes that no checkpoint holds yet.
                agent.configure(agent.settings.parse(state.settings).resolved(self.folder.spaces))
            self._loaded, self._env_state = (version, agent), stored_state(loaded.tree["trainer"]["envs"])
        return self._loaded[1]

    def answer(self, question: str, arguments: Tree) -> Any:
        """Besides the agent's own questions, "publish" writes the snapshot that a fork or a crashed run lacks."""
        from rlviz.tracking.snapshots import last_projection, mapped
        from rlviz.training.devices import limited_threads
        from rlviz.training.view import AgentView

        view = AgentView(self.current())
        with limited_threads(view.agent.settings.threads):
            if question != "publish":
                return view.answer(question, arguments)
            return write_tree(self.folder.snapshot_path, mapped(view.snapshot(), last_projection(self.folder)))

    def evaluate(self, episodes: int, seed: int, env_name: str | None = None) -> Score:
        """On a new instance of the environment, which `env_name` says where to find now. Warns of any doubt."""
        from rlviz.training.devices import limited_threads
        from rlviz.training.episodes import greedy_score

        episodes, seed = whole("episodes", episodes), whole("seed", seed, low=0, high=2**63 - 1)
        agent = self.current()
        with self._instance(env_name) as env, closing(env), limited_threads(agent.settings.threads):
            return greedy_score(env, agent.policy(), episodes, seed, self._env_state)

    def environment(self, env_name: str | None = None) -> gym.Env:
        """A new instance as `evaluate` plays on it, but with the user's own observations and actions."""
        self.current()
        with self._instance(env_name) as env:
            env.attributes.restore_to_evaluate(self._env_state or {}, seed=0, first=True)
        limit = self.folder.state().config.settings["max_episode_steps"]  # It has lifted the environment's own.
        return env.gym_env if limit == "auto" else gym.wrappers.TimeLimit(env.gym_env, limit)

    @contextmanager
    def _instance(self, env_name: str | None) -> Iterator[Environment]:
        state = self.folder.state()
        if state.live and state.evaluation and state.evaluation["turns"] in ("alone", "shared", "asked"):
            raise RlvizError(
                f"A second copy of the environment could disturb {self.folder.name!r}. Stop the run first."
            )
        config = state.config if env_name is None else replace(state.config, env=resolve(env_name))
        check_in_place(config.env)
        with globals_kept(), notebook_envs.in_use(config.env):
            env = make_environment(config, self.folder.spaces)
            doubts = [difference(state, config.env, env)]
            if self._env_state is None and env.attributes.learns:
                doubts.append(NO_STATISTICS)
            yield env
        for doubt in filter(None, doubts):
            warnings.warn(f"{doubt} So the returns may not be those of the task that it trained on.", stacklevel=5)
