"""`RlvizCallback`, and the state that links a model to its run from one call of `learn` to the next."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any
from weakref import ReferenceType, WeakKeyDictionary, ref

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.vec_env import VecEnv

from rlviz.api.run import Run
from rlviz.api.track import fixed
from rlviz.core.config.description import Description
from rlviz.core.config.run_config import RunConfig, whole
from rlviz.core.errors import RlvizError
from rlviz.core.paths import expanded
from rlviz.runs.external.network import NetworkWatcher
from rlviz.runs.external.session import Session
from rlviz.runs.store.log import Change
from rlviz.sb3 import signals
from rlviz.sb3.environment import EvalEnv
from rlviz.sb3.evaluation import Evaluation, evaluation_settings
from rlviz.sb3.policy import PolicyWatcher
from rlviz.sb3.settings import Sliders, fixed_settings
from rlviz.sb3.stopping import Place, in_one_loop, present_place
from rlviz.sb3.task import Task, identify
from rlviz.training.evaluation.references import MOST_REFERENCES


@dataclass
class _Carried:
    """What is kept for a model between calls of `learn`, so that the next call continues the same run.

    It must hold no reference to the model, or the model would never be garbage-collected.
    """

    session: Session
    episodes: signals.Episodes
    schedules: dict[str, Any]
    env: ReferenceType[VecEnv]
    task: Task
    called_from: Place


_carried: WeakKeyDictionary[BaseAlgorithm, _Carried] = WeakKeyDictionary()


class RlvizCallback(BaseCallback):
    """Records `learn` as a run that the dashboard can watch and steer. The model's next `learn` continues that run.

    The dashboard's Stop button ends the current `learn`, and each later one that the same loop calls.

    `eval_env` is an id, a Gymnasium environment or a VecEnv, and not the one that trains. With it, the model is
    evaluated every `eval_every` steps beside random play and the `references`, and its best version is saved.
    They all play `test_env` too, if that is given. Its scores are only reported, and never choose the best version.
    """

    def __init__(
        self,
        name: str | None = None,
        runs: str | Path = "runs",
        eval_env: Any = None,
        *,
        test_env: Any = None,
        references: Mapping[str, Callable[[Any], Any]] | None = None,
        eval_every: int | None = None,
        eval_episodes: int = 3,
    ) -> None:
        super().__init__()
        self._name, self._root = name, expanded(runs).resolve()
        self._references = _checked(references, eval_env)
        self._eval_env = None if eval_env is None else EvalEnv(eval_env)
        if test_env is not None and eval_env is None:
            raise RlvizError("test_env is played with each evaluation, so it needs an eval_env.")
        if test_env is not None and (test_env is eval_env or (isinstance(test_env, str) and test_env == eval_env)):
            raise RlvizError("test_env must differ from eval_env, since eval_env chooses the best version.")
        self._test_env = None if test_env is None else EvalEnv(test_env, "test_env")
        self._eval_every = None if eval_every is None else whole("eval_every", eval_every, low=0)
        self._eval_episodes = whole("eval_episodes", eval_episodes, high=1_000)
        self._session: Session | None = None
        self._evaluation: Evaluation | None = None
        self._undo: Callable[[], None] | None = None
        self._others: list[BaseCallback] = []

    @property
    def run(self) -> Run:
        if not self._session or not self._session.folder:
            raise RlvizError("There is no run: learn() has not begun, or the run's folder could not be made.")
        return Run(self._session.folder.path)

    @property
    def stopped(self) -> bool:
        """Whether the dashboard's Stop button ended the last `learn`. A loop around `learn` can check it, and break."""
        return bool(self._session and self._session.stop_requested)

    def _on_training_start(self) -> None:
        for end in self._end, getattr(self.model, "_end_recording", self._end):
            end(KeyboardInterrupt())  # Close the last `learn`'s recording, in case it ended without our noticing.
        model, steps = self.model, int(self.locals["total_timesteps"]) - self.model.num_timesteps
        for env in filter(None, [self._eval_env, self._test_env]):
            env.check_against(model)
        carried, place = _carried.get(model), present_place()
        if not carried or not self._continues(carried.session):
            carried = _carried[model] = self._begin(steps, place)
        self._session, self._episodes = session, _ = carried.session, carried.episodes
        if session.stop_requested and in_one_loop(carried.called_from, place):
            advice = "To leave the loop, check the callback's `stopped`."
            session.warn("stop", f"The run was stopped, so each further learn() of this loop ends at once. {advice}")
            return
        carried.called_from = place
        with session.guarded():
            self._follow_new_env(carried)
            sliders = Sliders(model, carried.schedules)
            session.apply = sliders.apply
            session.watch("network", NetworkWatcher(model.policy))
            session.watch("sliders", sliders)
            session.watch("policy", policy := PolicyWatcher(model, self._eval_env))
            session.open(session.step + steps)
            carried.episodes.begin(model, anew=self.locals.get("reset_num_timesteps", True))
            if self._eval_env and session.tracker:
                references, test = self._references, self._test_env
                self._evaluation = Evaluation(session, model, self._eval_env, policy, references, steps, test)
            self._attach(session)

    def _on_rollout_start(self) -> None:
        self._release_others()

    def _on_step(self) -> bool:
        session = self._session
        assert session
        if not session.tracker:
            return not session.stop_requested
        session.step += self.model.n_envs
        try:
            self._episodes.step(session, self.locals["rewards"], self.locals["dones"], self.locals["infos"])
            if self._evaluation:
                self._evaluation.evaluate_if_due()
        except Exception:
            with session.guarded():
                raise
        return session.proceed()

    def _on_training_end(self) -> None:
        if self._session and self._session.tracker and self._evaluation:
            with self._session.guarded():
                self._evaluation.finish()
        self._end(None)

    def _continues(self, session: Session) -> bool:
        """Whether this `learn` should go on with that session's run instead of starting a new run."""
        path = session.folder and session.folder.path
        same = path and path.parent == self._root and self._name in (None, path.name)
        return session is self._session or bool(same and not session.broken)

    def _begin(self, steps: int, place: Place) -> _Carried:
        """Create a new run for the model, whose first `learn` takes that many `steps`."""
        model, schedules = self.model, dict[str, Any]()
        sliders, (values, defaults) = Sliders(model, schedules), fixed_settings(model)
        declared = fixed(values, defaults) | sliders.declarations(defaults)
        assert model.env
        task = identify(model.env, self._eval_env and self._eval_env.given)
        values |= sliders.values() | sliders.schedules(model.num_timesteps + steps) | task.settings
        algorithm, references = type(model).__name__, {name: name for name in self._references}
        config = RunConfig(
            f"sb3-{algorithm.lower()}", task.env, task.arguments, model.seed or 0, "", values, references
        )
        described: dict[str, Any] = signals.declared(model) | {"settings": declared, "seeded": model.seed is not None}
        session = Session(config, Description(title=f"{algorithm} (Stable-Baselines3)", **described))
        session.start_at(model.num_timesteps)
        if self._eval_env:
            for one, value in evaluation_settings(steps, self._eval_every, self._eval_episodes):
                session.declare(one, value)
        session.create(self._root, self._name, device=model.device.type, env_digests=task.digests)
        return _Carried(session, signals.Episodes(), schedules, ref(model.env), task, place)

    def _follow_new_env(self, carried: _Carried) -> None:
        """If `set_env` gave the model a different task, log that as a change, so that Compare does not pool the run."""
        session, env = carried.session, self.model.env
        if env is None or env is carried.env() or not session.folder:
            return
        task = identify(env, self._eval_env and self._eval_env.given)
        old, new = ({"env": one.env, "arguments": one.arguments} | one.settings for one in (carried.task, task))
        if changed := {key: value for key, value in new.items() if key in old and value != old[key]}:
            session.folder.log.settle(None, Change(session.step, "set_env", None, changed))
        carried.env, carried.task = ref(env), task

    def _attach(self, session: Session) -> None:
        """Hook into the model for this `learn`, by giving it a temporary subclass that wraps its training methods.

        Stable-Baselines3 tells a callback neither of an exception nor of an update, and the wrappers see both. A
        subclass leaves nothing of ours in the model's `__dict__`, which `save` pickles. A copy of the model has the
        original class.
        """
        model, own_class, logger = self.model, type(self.model), self.model.logger
        earlier = session.step - model.num_timesteps
        scalars = signals.Scalars(session, lambda: earlier + model.num_timesteps, evaluates=self._eval_env is not None)

        def followed(owner: Any, name: str) -> Callable[..., Any]:
            @wraps(method := getattr(owner, name))
            def call(*arguments: Any, **keywords: Any) -> Any:
                try:
                    result = method(*arguments, **keywords)
                except BaseException as error:
                    self._end(error)
                    raise
                if name == "train":
                    scalars.after_update(logger.name_to_value)
                return result

            return call

        def undo() -> None:
            model.__class__ = own_class
            self._release_others()
            logger.output_formats = [one for one in logger.output_formats if one is not scalars]

        names = [name for name in ("collect_rollouts", "train", "dump_logs") if hasattr(model, name)]
        methods = {name: followed(own_class, name) for name in names}
        members = {
            "__module__": own_class.__module__,
            "__reduce_ex__": lambda model, protocol: (object.__new__, (own_class,), vars(model)),
            "_end_recording": self._end,
        }
        model.__class__ = type(own_class.__name__, (own_class,), methods | members)
        logger.output_formats, self._undo = [*logger.output_formats, scalars], undo
        self._others = [one for one in _callbacks_in(self.locals.get("callback")) if one is not self]
        for other in self._others:  # A callback that starts after ours may still raise, which must end the run.
            vars(other)["on_training_start"] = followed(other, "on_training_start")

    def _release_others(self) -> None:
        while self._others:
            vars(self._others.pop()).pop("on_training_start", None)

    def _end(self, error: BaseException | None) -> None:
        undo, self._undo, self._evaluation = self._undo, None, None
        if undo:
            undo()
        if session := self._session:
            session.close(error)
            session.watchers, session.apply = {}, lambda name, value: None


def _callbacks_in(callback: Any) -> Iterator[BaseCallback]:
    if isinstance(callback, CallbackList):
        for one in callback.callbacks:
            yield from _callbacks_in(one)
    elif isinstance(callback, BaseCallback):
        yield callback


def _checked(references: Any, eval_env: Any) -> dict[str, Callable[[Any], Any]]:
    references = {} if references is None else references
    if not isinstance(references, Mapping) or not all(map(callable, references.values())):
        raise RlvizError('references must be a dict of names and functions, such as {"rule": rule}.')
    if len(references) > MOST_REFERENCES or not all(isinstance(name, str) and name != "random" for name in references):
        raise RlvizError(f'A run takes up to {MOST_REFERENCES} references, each with a name other than "random".')
    if references and eval_env is None:
        raise RlvizError("references play the evaluation's episodes, so they need an eval_env.")
    return dict(references)
