"""Adapts a Stable-Baselines3 model to the evaluator, and decides when it is evaluated."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from rlviz.core.config.settings import Declaration, Settings
from rlviz.core.errors import RlvizError
from rlviz.runs.external.session import Session
from rlviz.runs.store.score import TEST_FAILED, Reference
from rlviz.runs.store.treefile import read_tree, write_tree
from rlviz.sb3.best import Version, save_best
from rlviz.sb3.check import EvalEnvCheck
from rlviz.sb3.environment import EvalEnv
from rlviz.sb3.policy import PolicyWatcher
from rlviz.training.behaviour.study import Study
from rlviz.training.evaluation.episodes import Choose, EvaluationEnv, Move, Player, Stage
from rlviz.training.evaluation.evaluator import Budget, Evaluator
from rlviz.training.evaluation.references import player_of
from rlviz.training.evaluation.videos import Videos
from rlviz.training.run_lines import traced

EVALUATIONS, FEWEST_STEPS = 10, 1_000
FINAL_SHARE = 0.1
"""The final evaluation's step budget, as a share of one `learn`'s steps.

It may take up to all of those steps if it needs more episodes to report a standard error.
"""
EFFECT_SECONDS, EFFECT_SHARE = 0.5, 0.005
TIMED_STEPS = 5

_best_versions: WeakKeyDictionary[Session, Version] = WeakKeyDictionary()
"""Each run's best model so far. It is kept here because a run can span several calls of `learn`."""


def evaluation_settings(steps: int, every: int | None, episodes: int) -> list[tuple[Declaration, int]]:
    """The settings `eval_every` and `eval_episodes`, each with its value, for a `learn` of that many `steps`."""
    declared = Settings.declarations()
    every = max(FEWEST_STEPS, steps // EVALUATIONS) if every is None else every
    return [(declared["eval_every"], every), (declared["eval_episodes"], episodes)]


class _StoppedError(Exception):
    """Raised inside an evaluation to end it early, when the user has pressed Stop."""


class Evaluation:
    """Runs the periodic and the final evaluations during one call of `learn`, which trains for `steps` steps."""

    def __init__(
        self,
        session: Session,
        model: Any,
        env: EvalEnv,
        policy: PolicyWatcher,
        references: Mapping[str, Callable[[Any], Any]],
        steps: int,
        test_env: EvalEnv | None = None,
    ) -> None:
        assert session.tracker
        self._session, self._tracker, self._steps = session, session.tracker, steps
        self._model, self._env, self._policy, self._references = model, env, policy, references
        self._test_env, self._test = test_env, partial(self._test_stage, test_env) if test_env else None
        self._folder, self._recorder = folder, recorder = self._tracker.folder, self._tracker.recorder
        self._last, self._began = session.step, recorder.seconds
        self._best = max((one for _, one in folder.log.signal("eval_return") if one is not None), default=-math.inf)
        videos = Videos(folder, recorder, policy.with_reasons)
        self._evaluator = Evaluator(folder, recorder, session.info_keys, self._attend, videos, self._reference)
        self._check = EvalEnvCheck(folder, env, session.terms, self._attend)
        for declared, value in evaluation_settings(steps, None, 3):
            if declared.name not in session.values:
                session.declare(declared, value)
        known = folder.state().references
        for name in references:
            if name not in known or known[name].error:
                folder.put_reference(name, Reference(name))
        with policy.looking(), env.borrowed():
            session.facts(spaces=env.describe().to_json())
            with suppress(RlvizError):  # The first evaluation will report it.
                self._evaluator.step_seconds = _step_seconds(env)
        if test_env:
            with policy.looking(), test_env.borrowed():
                test_env.describe()

    def evaluate_if_due(self) -> None:
        every, step, last = self._session.values["eval_every"], self._session.step, self._last
        self._last = step
        if every and step // every > last // every:
            with self._working():
                self._check.play_if_due(step, slow=self._evaluator.slow)
                episodes = self._session.values["eval_episodes"]
                score = self._evaluator.periodic(self._prepared(), self._agent, episodes, test=self._test)
                if score.mean > self._best:
                    self._best = score.mean
                    self._keep_as_best()

    def finish(self) -> None:
        """Run the final evaluation unless the run was stopped, and then add feature attributions to the stored
        episodes.
        """
        if not self._session.stop_requested and self._session.values["eval_every"]:
            with self._working():
                best = _best_versions.get(self._session)
                budget = Budget(steps=FINAL_SHARE * self._steps, at_most=self._steps)
                earlier = self._earlier(best) if best else None
                with traced(self._folder, self._env, self._agent, self._evaluator.step_seconds) as agent:
                    self._evaluator.final(self._prepared(), agent, budget, earlier, self._test)
                if (state := self._folder.state()).best_score is state.score:
                    self._keep_as_best()
                study = Study(self._folder, self._attend, self._policy.with_reasons, self._reference)
                study.finish(Stage(self._env), self._agent, self._session.step, self._steps, slow=self._evaluator.slow)
                self._check.play_if_due(self._session.step, slow=self._evaluator.slow, last=True)
        with self._policy.looking():
            self._policy.between_steps(self._session)
            seconds = max(EFFECT_SECONDS, EFFECT_SHARE * (self._recorder.seconds - self._began))
            for path in self._folder.episode_paths.values():
                if path.exists() and len(self._policy.observations()):
                    write_tree(path, self._policy.with_effects(read_tree(path), seconds))

    @contextmanager
    def _working(self) -> Iterator[None]:
        """The context of an evaluation: it stops the training clock, and puts the policy in evaluation mode.

        An exception inside becomes a warning, so that training and its recording go on. An `OSError` is passed on.
        """
        recorder, test = self._recorder, self._test_env.borrowed() if self._test_env else nullcontext()
        with recorder.clock.stopped(), recorder.busy("evaluating"), self._policy.looking(), self._env.borrowed(), test:
            try:
                yield
            except _StoppedError:
                pass
            except OSError:
                raise
            except Exception as error:
                self._folder.state()  # If the run's folder has gone, this raises, and the recording ends.
                cause = error if isinstance(error, RlvizError) else repr(error)
                self._session.warn("evaluation", f"An evaluation failed, and training goes on without it. {cause}")
        for note in self._folder.state().notes:
            if note.startswith(("The reference ", TEST_FAILED)):
                self._session.warn(note, note)

    def _prepared(self) -> Stage:
        """Score any references that still need it, and return the `Stage` that the model is to play on."""
        stage = Stage(self._env)
        self._evaluator.play_references(stage, self._session.values["eval_episodes"])
        return stage

    def _test_stage(self, env: EvalEnv) -> Stage:
        if env.normalizer(self._model) is not self._env.normalizer(self._model):
            raise RlvizError("eval_env and test_env have VecNormalize in different places. Wrap both alike.")
        return Stage(env)

    def _agent(self, env: EvaluationEnv, seed: int) -> Choose:
        first = True

        def choose(observation: Any, mask: Any) -> Move:
            nonlocal first
            assert isinstance(env, EvalEnv)
            action = self._policy.act(env.raw_observation, env.raw_mask, first=first or env.lost_life)
            first = False
            return Move(action)

        return choose

    @contextmanager
    def _earlier(self, version: Version) -> Iterator[tuple[Stage, Player]]:
        with version.loaded_into(self._model), self._policy.looking():
            yield Stage(self._env), self._agent

    def _reference(self, name: str) -> Player:
        if name not in self._references:
            raise RlvizError("The function of this reference is not among the references of this RlvizCallback.")
        return player_of(self._references[name])

    def _keep_as_best(self) -> None:
        _best_versions[self._session] = Version(self._model)
        save_best(self._model, self._session, self._folder)

    def _attend(self) -> None:
        self._tracker.attend()
        if self._tracker.stop_requested:
            raise _StoppedError


def _step_seconds(env: EvalEnv) -> float:
    """Estimate the seconds that one environment step takes.

    It is the minimum over a few random steps, so that a busy machine does not make the environment look slow.
    """
    (_, mask), draw, times = env.reset(0), env.random_actions(0), []
    for _ in range(TIMED_STEPS):
        started = time.perf_counter()
        _, mask, _, terminated, truncated = env.take(draw(mask))
        times.append(time.perf_counter() - started)
        if terminated or truncated:
            break
    return min(times)
