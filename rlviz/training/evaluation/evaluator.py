"""The evaluator of every run that plays episodes: its periodic and final scores, its references' and its test's.

It does not know what kind of agent plays, or when. `own_agents` decides that for our agents, and
`sb3.evaluation` for the callback's.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from functools import partial
from statistics import fmean
from typing import NamedTuple

from rlviz.core.errors import RlvizError
from rlviz.envs import random_play
from rlviz.envs.copies import SLOW_SECONDS
from rlviz.memory.user_rules import UserRuleError
from rlviz.runs.store.folder import RunFolder
from rlviz.runs.store.score import RANDOM, TEST_FAILED, TEST_SERIES, HeldOut, Reference, Score
from rlviz.runs.tracking.recorder import Recorder
from rlviz.training.evaluation.episodes import Player, Rollout, Stage, evaluation_seeds, play, score_of, within
from rlviz.training.evaluation.references import player_of, random_player, random_rollouts
from rlviz.training.evaluation.videos import VIDEO_STEPS, Videos

SLOW_RANDOM_SHARE, SLOW_RANDOM_SECONDS = 0.1, 5.0
"""On a slow environment, random play may take that share of the run's steps, or that many seconds if that is more."""
FINAL_EPISODES, PAIRED_RANDOM_STEPS = 100, 10_000
BEST_SHARE = 0.4
"""An earlier best version of the agent may take this share of the final evaluation's steps."""

Earlier = AbstractContextManager[tuple[Stage, Player]]
"""An earlier version of the agent, and where it plays."""
Staging = Callable[[], Stage]
"""Gives the stage of the test environment, which it may first have to make."""


class Budget(NamedTuple):
    """What a final evaluation may play."""

    episodes: int = FINAL_EPISODES
    steps: float = math.inf
    at_most: float = 0
    """The steps that it may stretch to, to reach enough episodes to quote an error."""
    shared: bool = False
    """Whether the steps of an earlier best version come out of `steps`."""


class Evaluator:
    """Plays evaluations and writes their scores to the run's log.

    `between_steps` is called after every step, and may raise to cut an evaluation short. `load` builds a reference (a
    policy that the agent is compared with) from its stored source.
    """

    step_seconds = 0.0
    """What a step of the environment takes, once its user has measured that."""

    def __init__(
        self,
        folder: RunFolder,
        recorder: Recorder,
        info_keys: Sequence[str],
        between_steps: Callable[[], None],
        videos: Videos | None = None,
        load: Callable[[str], Player] = player_of,
    ) -> None:
        self.folder, self.recorder, self.videos = folder, recorder, videos or Videos(folder, recorder)
        self._seed, self._info_keys = folder.state().config.seed, info_keys
        self._between_steps, self._load = between_steps, load

    @property
    def slow(self) -> bool:
        return self.step_seconds >= SLOW_SECONDS

    def periodic(
        self, stage: Stage, agent: Player, episodes: int, gamma: float = 1.0, test: Staging | None = None
    ) -> Score:
        """Play the same episodes as every periodic evaluation does, and log the result. `gamma` is that of Q."""
        signals: dict[str, list[float]] = defaultdict(list)

        def with_signals(rollout: Rollout) -> Rollout:
            for name, value in (rollout.value_signals(stage.env.spaces, gamma) if self.recorder.full else {}).items():
                signals[name].append(value)
            return rollout

        seeds = evaluation_seeds(self._seed, "evaluation", episodes)
        with self.videos.evaluation():
            rollouts = self._filmed(stage, agent, seeds, self.videos.frames_wanted())
            # The references played earlier, when a wrapper may have scaled the same observations differently.
            score = replace(score_of(map(with_signals, rollouts), self._info_keys), starts=[])
        tested = self._test(test, agent, Budget(episodes), final=False) if test else None
        self.recorder.add({name: fmean(values) for name, values in signals.items()} | score.periodic_signals())
        self.recorder.add(tested.signals() if tested else {})
        self.recorder.flush(latest_score=asdict(score), test=tested and asdict(tested))
        return score

    def final(
        self, stage: Stage, agent: Player, budget: Budget, best: Earlier | None = None, test: Staging | None = None
    ) -> None:
        """Score the agent, its earlier best version and the references on the same fresh episodes, and log that."""
        seeds, own_share = evaluation_seeds(self._seed, "final", budget.episodes), 1 - BEST_SHARE * budget.shared
        with self.videos.evaluation():
            rollouts = self._filmed(stage, agent, seeds, VIDEO_STEPS)
            steps = budget.steps * (own_share if best else 1)
            score = best_score = score_of(within(rollouts, steps, budget.at_most), self._info_keys)
        seeds = seeds[: len(score.returns)]
        if best:
            with best as (its_stage, earlier):
                rollouts = its_stage.series(earlier, seeds, between_steps=self._between_steps)
                best_score = score_of(within(rollouts, BEST_SHARE * budget.steps, budget.at_most), self._info_keys)
        scored = self._scores(stage, seeds, self.folder.state().references, "in the final evaluation")
        for name in scored:
            self.folder.note_reference(name, "")
        finals = {name: asdict(one) for name, one in scored.items()}
        paired = self._paired_random(stage, seeds)
        scores = {"score": asdict(score), "best_score": asdict(best_score), "final_scores": finals}
        tested = self._test(test, agent, budget, final=True) if test else None
        self.recorder.flush(**scores, paired_random=paired and asdict(paired), test=tested and asdict(tested))

    def film(self, stage: Stage, agent: Player) -> None:
        """Draw the first episode of the periodic evaluations. It logs nothing."""
        next(self._filmed(stage, agent, evaluation_seeds(self._seed, "evaluation", 1), VIDEO_STEPS))

    def play_references(self, stage: Stage, episodes: int) -> None:
        """Score each reference that has no score yet.

        A user's reference plays the first `episodes` seeds of the periodic evaluations. Random play has seeds of its
        own.
        """
        state = self.folder.state()
        for name, reference in state.references.items():
            if reference.error:
                continue
            try:
                if name == RANDOM:
                    self._play_at_random(stage, reference, state.target)
                elif not reference.score or len(reference.score.returns) != episodes:
                    seeds = evaluation_seeds(self._seed, "evaluation", episodes)
                    score = self._score(stage, self._load(reference.source), seeds)
                    self.folder.put_reference(name, Reference(reference.source, score))
            except RlvizError as error:
                self.folder.put_reference(name, Reference(reference.source, reference.score, str(error)))

    def _play_at_random(self, stage: Stage, known: Reference, target: int) -> None:
        """Score random play, unless that is done.

        On a slow environment the score may rest on too few episodes. It is played again once the run can afford twice
        as many steps.
        """
        allowed = max(SLOW_RANDOM_SHARE * target, SLOW_RANDOM_SECONDS / self.step_seconds) if self.slow else math.inf
        if known.complete or (known.score and allowed < 2 * known.score.steps):
            return
        rollouts = random_rollouts(stage, self._between_steps, slow=self.slow)
        score = score_of(within(rollouts, allowed), self._info_keys)
        complete = random_play.is_enough(len(score.returns), score.steps, slow=self.slow)
        self.folder.put_reference(RANDOM, Reference(RANDOM, score, complete=complete))

    def _paired_random(self, stage: Stage, seeds: list[int]) -> Score | None:
        """Random play on the final evaluation's own episodes, so that the verdict can tell skill from their luck."""
        if self.slow or self.folder.state().references[RANDOM].error:
            return None
        rollouts = stage.series(random_player, seeds, between_steps=self._between_steps)
        try:
            return score_of(within(rollouts, PAIRED_RANDOM_STEPS))
        except RlvizError:  # The agent's own score must not be lost for this.
            return None

    def _test(self, staged: Staging, agent: Player, budget: Budget, *, final: bool) -> HeldOut | None:
        """Score the agent, random play and the references on the same episodes of the test environment.

        If that environment fails, the run gets a note and goes on.
        """
        state, step = self.folder.state(), self.recorder.subject.step
        for note in state.notes:
            if note.startswith(TEST_FAILED):
                self.folder.drop_note(note)
        try:
            stage, seeds = staged(), evaluation_seeds(self._seed, TEST_SERIES[final], budget.episodes)
            rollouts = stage.series(agent, seeds, between_steps=self._between_steps)
            score = score_of(within(rollouts, budget.steps, budget.at_most), self._info_keys)
            earlier, seeds = state.test, seeds[: len(score.returns)]
            again = earlier and not (final or earlier.final) and len(earlier.score.returns) == len(seeds)
            others = dict(earlier.references) if earlier and again else {}
            if RANDOM not in others:
                rollouts = stage.series(random_player, seeds, between_steps=self._between_steps)
                allowed = 2 * score.steps + PAIRED_RANDOM_STEPS * (not self.slow)
                others[RANDOM] = score_of(within(rollouts, allowed), self._info_keys)
        except UserRuleError:  # The agent's own kernel has failed, not the test.
            raise
        except RlvizError as error:
            self.folder.note(f"{TEST_FAILED} At step {step:,}: {error}")
            return None
        others |= self._scores(stage, seeds, state.references.keys() - others.keys(), "on the test environment")
        return HeldOut(step, final, score if final else replace(score, starts=[]), others)

    def _scores(self, stage: Stage, seeds: list[int], names: Collection[str], where: str) -> dict[str, Score]:
        """The scores of those of the user's references. One that fails is left out, with a note that says `where`."""
        scores = {}
        for name, reference in self.folder.state().references.items():
            if name in names and name != RANDOM and not reference.error:
                try:
                    scores[name] = self._score(stage, self._load(reference.source), seeds)
                except RlvizError as error:
                    self.folder.note_reference(name, f"failed {where}, so it is not compared there. {error}")
        return scores

    def _score(self, stage: Stage, player: Player, seeds: Iterable[int]) -> Score:
        return score_of(stage.series(player, seeds, between_steps=self._between_steps), self._info_keys)

    def _filmed(self, stage: Stage, agent: Player, seeds: Iterable[int], frames: int) -> Iterator[Rollout]:
        """Play and record an episode for each seed. Only the first is drawn, for up to `frames` steps."""
        for number, seed in enumerate(stage.seeded(seeds)):
            play_it = partial(play, stage.env, agent, seed, between_steps=self._between_steps)
            yield self.videos.record(play_it, 0 if number else frames, slow=self.slow)
            if not number and (failure := stage.env.render_failure):
                self.folder.note(failure)
