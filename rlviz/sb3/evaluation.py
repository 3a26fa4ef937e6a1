"""Evaluating a model beside its references, and keeping its best version."""

import math
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import asdict
from functools import partial
from pickle import PicklingError
from typing import Any

import numpy as np

from rlviz.config.settings import Declaration, Settings
from rlviz.errors import RlvizError
from rlviz.external.session import Session
from rlviz.sb3.environment import EvalEnv
from rlviz.sb3.policy import PolicyWatcher
from rlviz.store.score import RANDOM, Reference, Score
from rlviz.store.treefile import PARTIAL, read_tree, write_tree
from rlviz.training.baselines import RANDOM_EPISODES, RANDOM_STEPS
from rlviz.training.episodes import Rollout, evaluation_seeds, score_of, within
from rlviz.training.evaluator import FINAL_EPISODES
from rlviz.training.recording import Recording
from rlviz.training.videos import VIDEO_STEPS, Videos

EVALUATIONS, FEWEST_STEPS = 10, 1_000
FINAL_SHARE = 0.1
"""Of the steps of one `learn`, which the final evaluation may take."""
EFFECT_SECONDS, EFFECT_SHARE = 0.5, 0.005
BEST_MODEL, BEST_STATISTICS = "best_model.zip", "best_vecnormalize.pkl"
SAVED = "The best model so far is in the run's folder"
Choose = Callable[..., Any]
"""From the environment's observation and its mask, and whether it is the `first`, to its action."""


def evaluation_settings(steps: int, every: int | None, episodes: int) -> list[tuple[Declaration, int]]:
    declared = Settings.declarations()
    every = max(FEWEST_STEPS, steps // EVALUATIONS) if every is None else every
    return [(declared["eval_every"], every), (declared["eval_episodes"], episodes)]


class _StoppedError(Exception):
    """A stop cuts an evaluation short."""


class Evaluation:
    def __init__(
        self,
        session: Session,
        model: Any,
        env: EvalEnv,
        policy: PolicyWatcher,
        references: Mapping[str, Choose],
        steps: int,
    ) -> None:
        assert session.tracker
        self._session, self._tracker = session, session.tracker
        self._model, self._env, self._policy = model, env, policy
        self._folder, self._recorder, self._steps = self._tracker.folder, self._tracker.recorder, steps
        self._references: dict[str, Choose] = {RANDOM: lambda observation, mask, first: env.random_action(mask)}
        self._references |= {name: _ignoring_masks(one) for name, one in references.items()}
        self._last, self._began = session.step, self._recorder.seconds
        self._best = max(
            (one for _, one in self._folder.log.signal("eval_return") if one is not None), default=-math.inf
        )
        self._videos = Videos(self._folder, self._recorder, policy.with_reasons)
        for declared, value in evaluation_settings(steps, None, 3):
            if declared.name not in session.values:
                session.declare(declared, value)
        with policy.looking(), env.borrowed():
            session.facts(spaces=env.describe().to_json())

    def evaluate_if_due(self) -> None:
        every, step, last = self._session.values["eval_every"], self._session.step, self._last
        self._last = step
        if every and step // every > last // every:
            with self._working():
                seeds = evaluation_seeds(self._session.config.seed, "evaluation", self._session.values["eval_episodes"])
                score = self._own_score(seeds, math.inf, self._videos.frames_wanted())
                self._recorder.add(score.periodic_signals())

    def finish(self) -> None:
        """The final evaluation, unless it was stopped. Then the stored episodes get their features' effects."""
        with self._working():
            if not self._session.stop_requested and self._session.values["eval_every"]:
                seeds = evaluation_seeds(self._session.config.seed, "final", FINAL_EPISODES)
                score = self._own_score(seeds, FINAL_SHARE * self._steps, VIDEO_STEPS)
                played = [name for name, one in self._folder.state().references.items() if one.score and name != RANDOM]
                finals = {name: self._score_of(name, seeds[: len(score.returns)]) for name in played}
                self._recorder.flush(
                    score=asdict(score), final_scores={name: asdict(one) for name, one in finals.items() if one}
                )
        with self._policy.looking():
            self._policy.between_steps(self._session)
            seconds = max(EFFECT_SECONDS, EFFECT_SHARE * (self._recorder.seconds - self._began))
            for path in filter(lambda one: one.exists() and len(self._policy.met), self._folder.episode_paths.values()):
                write_tree(path, self._policy.with_effects(read_tree(path), seconds))

    @contextmanager
    def _working(self) -> Iterator[None]:
        recorder = self._recorder
        with recorder.clock.stopped(), recorder.busy("evaluating"), self._policy.looking(), self._env.borrowed():
            try:
                yield
            except _StoppedError:
                pass
            except (OSError, sqlite3.Error, RlvizError):
                raise
            except Exception as error:  # Most likely the environment's, so all else can still be recorded.
                self._session.warn("evaluation", f"An evaluation failed, and training goes on without: {error!r}.")

    def _own_score(self, seeds: list[int], budget: float, frames: int) -> Score:
        self._play_references()
        rollouts = (
            self._videos.record(partial(self._play, self._policy.act, seed), 0 if number else frames)
            for number, seed in enumerate(seeds)
        )
        with self._videos.evaluation():
            score = score_of(within(rollouts, budget), self._session.info_keys)
        if score.mean > self._best:
            self._best = score.mean
            self._save()
        return score

    def _play_references(self) -> None:
        """Each once, on the periodic evaluations' episodes."""
        seed, known = self._session.config.seed, self._folder.state().references
        for name in self._references:
            if name not in known or not (known[name].score or known[name].error):
                count = RANDOM_EPISODES if name == RANDOM else self._session.values["eval_episodes"]
                score = self._score_of(name, evaluation_seeds(seed, "evaluation", count))
                self._folder.put_reference(name, Reference(name, score, "" if score else "It could not be played."))

    def _score_of(self, name: str, seeds: list[int]) -> Score | None:
        try:
            rollouts = (self._play(self._references[name], seed) for seed in seeds)
            return score_of(within(rollouts, RANDOM_STEPS if name == RANDOM else math.inf), self._session.info_keys)
        except _StoppedError:
            raise
        except Exception as error:
            self._session.warn(f"reference {name}", f"The reference {name!r} could not be played: {error!r}.")
            return None

    def _play(self, choose: Choose, seed: int, recording: Recording | None = None) -> Rollout:
        env, rollout, over = self._env, Rollout(seed, recording), False
        env.action_space.seed(seed)
        observation, mask = env.reset(seed)
        while not over:
            action = choose(observation, mask, first=not rollout.rewards)
            if recording:
                stored = (
                    action - env.spaces.choices.values[0][0] if env.discrete else np.ravel(action).astype(np.float32)
                )
                allowed = np.ones(env.spaces.actions, bool) if mask is None or not env.discrete else mask.astype(bool)
                recording.add(env, env.spaces.encode(observation), allowed, stored, {})
            observation, mask, reward, rollout.terminated, over = env.step(action)
            rollout.rewards.append(reward)
            self._tracker.attend()
            if self._tracker.stop_requested:
                raise _StoppedError
        if recording:
            recording.add(env, env.spaces.encode(observation), allowed, None, {})
        rollout.total, rollout.cut_short, rollout.reported = env.total, env.cut_short, env.reported
        return rollout

    def _save(self) -> None:
        """In Stable-Baselines3's own format, which holds pickles. rlviz never loads them."""
        savers = {BEST_MODEL: self._model, BEST_STATISTICS: self._model.get_vec_normalize_env()}
        for name, owner in savers.items():
            try:
                if owner is not None:
                    owner.save(str(unfinished := self._folder.path / f".{name}{PARTIAL}"))
                    unfinished.replace(self._folder.path / name)
            except (TypeError, AttributeError, PicklingError) as error:
                return self._session.warn("save", f"The best model could not be saved: {error!r}.")
        for note in self._folder.state().notes:
            if note.startswith(SAVED):
                self._folder.drop_note(note)
        self._folder.note(f"{SAVED}, as {BEST_MODEL}, from step {self._session.step:,}.")
        return None


def _ignoring_masks(function: Callable[[Any], Any]) -> Choose:
    return lambda observation, mask, first: function(deepcopy(observation))
