"""The agent in one of a run's checkpoints, loaded on the CPU to answer questions or to play episodes.

Questions need none of the environment's code. Playing does. For a user's kernel, see `agents/user_functions.py`.
"""

import warnings
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from rlviz.agents import user_functions
from rlviz.core.config.run_config import RunConfig, whole
from rlviz.core.errors import RlvizError
from rlviz.core.tree import Tree
from rlviz.envs import Environment, notebook_envs, resolve
from rlviz.envs.generators import globals_kept
from rlviz.envs.loading import load_function
from rlviz.envs.vector.batch import stored_state
from rlviz.runs.store.folder import RunFolder
from rlviz.runs.store.forks import checkpoint_at
from rlviz.runs.store.score import Reference, Score
from rlviz.runs.store.state import RunState
from rlviz.runs.store.summary import Learned
from rlviz.runs.store.treefile import read_tree, write_tree
from rlviz.training.ablation import Ablated, Ablation
from rlviz.training.behaviour.study import arena_for, asked_steps, learned_by
from rlviz.training.environments import NO_STATISTICS, check_in_place, difference, make_environment, make_other_task
from rlviz.training.evaluation.episodes import EvaluationEnv, Player, Stage, evaluation_seeds, greedy, play, score_of
from rlviz.training.evaluation.recording import MOST_STEPS, Recording, packed_frames
from rlviz.training.evaluation.references import Function, action_of, name_of, player_of, sources_of
from rlviz.training.evaluation.videos import DRAWING_SECONDS

if TYPE_CHECKING:
    from rlviz.agents.base import Agent


class StoredAgent:
    """It loads the checkpoint, and imports PyTorch, on first use. It loads again once the run has a newer one."""

    def __init__(self, folder: RunFolder, at: int | str | None = None) -> None:
        """`at` is a step or "best". Without it, the checkpoint is the last."""
        self.folder, self._at = folder, at
        self._loaded: tuple[object, Agent] | None = None
        self._env_state: Tree | None = None

    def current(self) -> "Agent":
        """The agent as of the checkpoint. A newer checkpoint gives a new object, and never changes this one."""
        from rlviz.training.trainer import stored_agent

        # A resume can drop a checkpoint and write another of the same name, so its time counts too.
        files = [
            one for one in self.folder.checkpoints.files() if not isinstance(self._at, int) or one.step <= self._at
        ]
        version = [(file, file.path.stat().st_mtime_ns) for file in files[-1:]]
        if self._loaded is None or self._loaded[0] != version:
            state, loaded = self.folder.state(), checkpoint_at(self.folder, self._at)
            agent = stored_agent(state.config, self.folder.spaces, loaded.tree["trainer"])
            # A new fork has changes that no checkpoint holds yet.
            if self._at is None and state.step == loaded.file.step:
                agent.configure(agent.settings.parse(state.settings).resolved(self.folder.spaces))
            self._loaded, self._env_state = (version, agent), stored_state(loaded.tree["trainer"]["envs"])
        return self._loaded[1]

    def answer(self, question: str, arguments: Tree) -> Any:
        """Answer one of the agent's questions. The extra question "publish" writes a missing snapshot."""
        from rlviz.runs.tracking.snapshots import last_projection, mapped
        from rlviz.training.devices import limited_threads
        from rlviz.training.view import AgentView

        view = AgentView(self.current())
        with limited_threads(view.agent.settings.threads):
            if question != "publish":
                return view.answer(question, arguments)
            return write_tree(self.folder.snapshot_path, mapped(view.snapshot(), last_projection(self.folder)))

    def evaluate(
        self,
        episodes: int,
        seed: int,
        env_name: str | None = None,
        policy: str | Function | None = None,
        env_kwargs: Mapping[str, Any] | None = None,
    ) -> Score:
        """Score the agent, or `policy` in its place, on a new instance of the environment.

        `env_name` names the environment if it has moved. It warns if that may not be the task that the run trained on.
        `env_kwargs` changes some of the environment's arguments, which makes it another task on purpose.
        """
        from rlviz.training.devices import limited_threads

        if not isinstance(env_kwargs, Mapping | None):
            raise RlvizError(f"env_kwargs must be a dict, not {env_kwargs!r}.")
        episodes, seed = whole("episodes", episodes), whole("seed", seed, low=0, high=2**63 - 1)
        agent = self.current()
        with self._staged(env_name, env_kwargs) as stage, limited_threads(agent.settings.threads):
            return score_of(stage.series(self._player(policy), range(seed, seed + episodes)))

    def ablate(
        self, by: str | Sequence[str], keep: float | Sequence[float], episodes: int
    ) -> Generator[Ablated, None, None]:
        """Score one checkpoint with parts of its memory: for each order in `by`, each share in `keep`."""
        from rlviz.training.devices import limited_threads

        self.folder.require("memory")
        self.folder.require("checkpoints")
        study = Ablation(by, keep, episodes)
        private = StoredAgent(self.folder, self._at)  # A `Policy` in another thread may be using this one's agent.
        agent, env_state = private.current(), private._env_state
        with private._instance(None) as env, closing(env), limited_threads(agent.settings.threads):
            user_functions.allow(agent.settings)
            yield from study.scores(agent, Stage.restored(env, env_state), greedy(agent.policy()))

    def summarize(self, leaves: int) -> Learned:
        """Fit a tree of up to that many leaves to the agent, and play both on a new instance of the environment."""
        from rlviz.training.devices import limited_threads

        agent = self.current()
        with self._staged() as stage, limited_threads(agent.settings.threads):
            slow = (self.folder.state().evaluation or {}).get("slow")
            arena = arena_for(self.folder, stage, self._player(None), asked_steps(slow=bool(slow)))
            return learned_by(arena, agent.context.step, leaves)

    def record(self, seed: int, policy: str | None = None, origin: Tree | None = None) -> Tree:
        """Play one episode and return it with its frames. The agent plays it, or `policy` in its place.

        `origin` places it in an evaluation, as `_before_episode` explains. The episode keeps it.
        """
        from rlviz.training.devices import limited_threads

        agent, recording = self.current(), Recording(MOST_STEPS, DRAWING_SECONDS)
        with self._before_episode(seed, origin, policy) as env, limited_threads(agent.settings.threads):
            return play(env, self._player(policy), seed, recording).tree(agent.context.step) | {"origin": origin}

    def draw(self, episode: Tree) -> Tree:
        """Replay a stored episode's actions, and return its frames. It stops where the observations no longer match."""
        self.current()
        recording, seed = Recording(MOST_STEPS, DRAWING_SECONDS), episode["seed"]
        with self._before_episode(seed, episode.get("origin")) as env:
            observation, mask = env.reset(seed)
            for seen, action in zip(episode["observations"], episode["actions"].tolist(), strict=True):
                if not np.array_equal(observation, seen):
                    break
                recording.add(env, observation, mask, action, {})
                observation, mask, *_ = env.take(env.spaces.action_space.decode(action))
            else:
                recording.add(env, observation, mask, None, {})
        if not recording.moments:
            raise RlvizError("The environment does not start this episode again from its seed, so it cannot draw it.")
        return packed_frames(recording.frames)

    def add_reference(self, source: str) -> str:
        """Give the run one more policy to beat, and return its name. One that cannot play is refused."""
        state = self.folder.require("checkpoints")
        taken = [name for name, one in state.references.items() if not one.error and name != name_of(source)]
        ((name, source),) = sources_of([source], taken).items()
        if _needs_its_environment_alone(state):
            self._try_on_stored_episode(source)
            self.folder.put_reference(name, Reference(source))  # The run plays it at its next evaluation.
            return name
        player, seed = player_of(source), state.config.seed
        self.current()

        def played(stage: Stage, series: str, episodes: int) -> Score:
            return score_of(stage.series(player, evaluation_seeds(seed, series, episodes)))

        with nullcontext() if state.live else self.folder.claimed():
            state, facts = self.folder.state(), dict[str, Any]()
            with self._staged() as stage:
                early = played(stage, "evaluation", state.settings["eval_episodes"])
                if state.score:
                    finals = state.final_scores | {name: played(stage, "final", len(state.score.returns))}
                    facts["final_scores"] = {one: asdict(score) for one, score in finals.items()}
            if (test := state.test) and not state.live:  # A live run plays it at its next evaluation.
                with self._staged(test=True) as stage:
                    score = played(stage, test.series, len(test.score.returns))
                facts["test"] = asdict(replace(test, references=test.references | {name: score}))
            self.folder.log.update(facts)
            self.folder.put_reference(name, Reference(source, early))
        return name

    def environment(self, env_name: str | None = None) -> gym.Env:
        """A new instance of the user's environment, with the statistics that its wrappers had learned by the
        checkpoint.
        """
        self.current()
        with self._instance(env_name) as env:
            env.attributes.restore_to_evaluate(self._env_state or {}, seed=0, first=True)
        limit = self.folder.state().config.settings["max_episode_steps"]  # It has lifted the environment's own.
        return env.gym_env if limit == "auto" else gym.wrappers.TimeLimit(env.gym_env, limit)

    @contextmanager
    def _staged(
        self, env_name: str | None = None, changed: Mapping[str, Any] | None = None, *, test: bool = False
    ) -> Iterator[Stage]:
        """A stage on a new instance of the environment, with `changed` arguments, or of the test environment."""
        config = self.folder.state().config
        other = config.test if test else replace(config, test_env=None, test_env_kwargs=dict(changed or {})).test
        with self._instance(env_name, other) as env, closing(env):
            yield (Stage.on_other_task if other else Stage.restored)(env, self._env_state)

    @contextmanager
    def _before_episode(self, seed: int, origin: Tree | None, policy: str | None = None) -> Iterator[EvaluationEnv]:
        """An environment that is ready to be reset with this seed.

        `origin` says whether it is the "test" environment, and gives the "earlier" seeds of the episode's evaluation.
        Those are played first if the environment moves on from one episode to the next.
        """
        origin = origin or {"test": False, "earlier": []}
        with self._staged(test=origin["test"]) as stage:
            assert isinstance(stage.env, Environment)
            if earlier := origin["earlier"] * stage.env.attributes.moves_on:
                score_of(stage.series(self._player(policy), earlier))
            stage.prepare(seed, first=not earlier)
            yield stage.env

    def _player(self, policy: str | Function | None) -> Player:
        if policy is not None:
            return player_of(policy)
        user_functions.allow(self.current().settings)
        return greedy(self.current().policy())

    def _try_on_stored_episode(self, source: str) -> None:
        """Ask a reference for its action on each observation of the run's latest episode."""
        function, spaces, latest = load_function(source), self.folder.spaces, self.folder.episode_paths["latest"]
        if not latest.exists():
            raise RlvizError(
                f"{self.folder.name!r} has recorded no episode to try the reference on, and a second copy of its "
                "environment could disturb it. Add the reference after its next evaluation, or stop the run first."
            )
        for observation in read_tree(latest)["observations"]:
            action_of(function, spaces.decode(observation), spaces.action_space.checked)

    @contextmanager
    def _instance(self, env_name: str | None, other_task: RunConfig | None = None) -> Iterator[Environment]:
        state = self.folder.state()
        if _needs_its_environment_alone(state):
            raise RlvizError(
                f"A second copy of the environment could disturb {self.folder.name!r}. Stop the run first."
            )
        config = other_task or state.config
        config = config if env_name is None else replace(config, env=resolve(env_name))
        check_in_place(config.env)
        with globals_kept(), notebook_envs.in_use(config.env):
            env = (make_other_task if other_task else make_environment)(config, self.folder.spaces)
            doubts = [] if other_task else [difference(state, config.env, env)]
            if self._env_state is None and env.attributes.learns:
                doubts.append(NO_STATISTICS)
            yield env
        for doubt in filter(None, doubts):
            warnings.warn(f"{doubt} So the returns may not be those of the task that it trained on.", stacklevel=7)


def _needs_its_environment_alone(state: RunState) -> bool:
    """Whether the run is training, and a second copy of its environment could disturb that."""
    turns = state.evaluation["turns"] if state.evaluation else None
    return state.live and (turns in ("alone", "shared") or state.settings["eval_env"] == "training")
