"""When and where one of our agents is evaluated, and how much of that its run can afford."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rlviz.core.errors import RlvizError
from rlviz.core.tree import Tree
from rlviz.envs import Environment
from rlviz.envs.copies import SLOW_SECONDS, likeness, sample
from rlviz.envs.generators import globals_kept
from rlviz.envs.vector.batch import stored_state
from rlviz.runs.store.best import best_checkpoint
from rlviz.runs.store.folder import RunFolder
from rlviz.runs.store.score import RANDOM
from rlviz.runs.tracking.recorder import Recorder
from rlviz.runs.tracking.terms import TermFinder
from rlviz.training.behaviour.study import Study
from rlviz.training.environments import make_environment, make_other_task
from rlviz.training.evaluation.episodes import Player, Stage, greedy
from rlviz.training.evaluation.evaluator import FINAL_EPISODES, Budget, Earlier, Evaluator, Staging
from rlviz.training.run_check import RunCheck
from rlviz.training.run_lines import traced
from rlviz.training.trainer import Trainer, stored_agent

SLOW_SHARE, SLOW_FINAL_SHARE = 0.1, 0.2
"""On a slow environment, the steps that the periodic and the final evaluations may take for each training step.

Together they make 23% of all steps. Up to half of the final share goes to random play.
"""
ORDINARY_LENGTH = 2_000
"""On a fast environment, only episodes longer than this put the next evaluation off."""
FINAL_STEPS = 20_000

TURNS = "Evaluation takes its turn on the training environment, between episodes, since {}."
REASONS = {
    "asked": "eval_env says so",
    "alone": "a second copy could not be made",
    "shared": "two copies disturb each other",
    "different": "a second copy is not the same task",
    "unrepeatable": "one seed gives different episodes, so no copy can be shown to be the same task",
}
LEAVES_TRACES = " If the environment carries something over that rlviz cannot put back, evaluation affects training."


class AgentEvaluation:
    """Schedules a run's evaluations, and gives the `Evaluator` an environment to play on.

    That is a second copy of the environment where one can be made and behaves the same. Otherwise evaluation takes
    turns with training on the one environment, between episodes.
    """

    def __init__(
        self, folder: RunFolder, trainer: Trainer, recorder: Recorder, between_steps: Callable[[], None]
    ) -> None:
        state = folder.state()
        self.folder, self.recorder, self.trainer = folder, recorder, trainer
        self.due, self.paid_until = state.evaluation_due, state.evaluation_paid
        """Whether an evaluation is waiting, and the step by which training has used up the budget for those so far."""
        self.latest: float | None = None
        """The mean return of an evaluation that has just been played."""
        self.terms = TermFinder(folder)
        self._evaluator = Evaluator(folder, recorder, trainer.info_keys, between_steps)
        self._check = RunCheck(folder, self.terms, between_steps)
        self._study = Study(folder, between_steps)
        self._copy: Environment | None = None
        self._test_env: Environment | None = None
        self._setup = state.evaluation
        if self._setup:
            self._evaluator.step_seconds = self._setup["seconds"]

    @property
    def awaits_reset(self) -> bool:
        """Whether evaluation is waiting for the training episode to end, so that it can borrow that environment."""
        if self._setup is None:
            return bool(self.trainer.settings.eval_every or self.due or self.trainer.envs.side_by_side > 1)
        return self.due and not self._on_copy

    def steps_taken(self) -> None:
        """Note that an evaluation is due, if training has just passed a multiple of `eval_every` and can afford one."""
        self.due |= bool(self.trainer.context.due(self.trainer.settings.eval_every) and self._affordable_episodes())

    def evaluate_if_due(self) -> None:
        self.latest = None
        if self.awaits_reset and not self.trainer.envs.between_episodes:
            return
        if self.awaits_reset and self._setup is None:
            with self._working("trying the environment"):
                self._set_up()
        if self.due:
            with self._working("evaluating"):
                self._evaluate()
            self.due = False

    def finish(self) -> None:
        """Play the final evaluation and complete the environment check. The trainer must take no step afterwards."""
        settings, step, evaluator = self.trainer.settings, self.trainer.step, self._evaluator
        wanted = settings.final_episodes
        if wanted == "auto":
            wanted = FINAL_EPISODES if settings.eval_every else 0
        if not wanted:
            self.record_episode(unwatched_too=True)
        if not (wanted or self.recorder.full):
            return
        with self._working("evaluating"), self._environment(lent=False) as (env, state):
            if not self._setup:  # The environment was never timed, but it cannot be slower than training was.
                evaluator.step_seconds = self.recorder.seconds / max(step, 1)
                if evaluator.slow:
                    evaluator.step_seconds = sample(env).seconds
            stage = Stage.restored(env, state)
            evaluator.play_references(stage, settings.eval_episodes)
            if wanted:
                budget = self._final_budget(wanted)
                with traced(self.folder, env, self._agent(), evaluator.step_seconds if self._setup else None) as agent:
                    evaluator.final(stage, agent, budget, self._earlier_best(env, state), self._test(state))
                self._study.finish(stage, self._agent(), step, step, slow=evaluator.slow)
            self._check.play_if_due(env, state, step, slow=evaluator.slow, last=True)

    def record_episode(self, *, unwatched_too: bool = False) -> None:
        """Draw a new episode for the pages when a run has paused or stopped. It logs no score."""
        videos = self._evaluator.videos
        stale = self.recorder.full and self.trainer.settings.eval_every and videos.drawn_at != self.trainer.step
        if stale and self._on_copy and not self._slow and (unwatched_too or videos.has_audience):
            with self._working("evaluating"), self._environment() as (env, state):
                self._evaluator.film(Stage.restored(env, state), self._agent())

    def close(self) -> None:
        for env in filter(None, [self._copy, self._test_env]):
            env.close()

    @property
    def _on_copy(self) -> bool:
        return self._setup is not None and self._setup["turns"] is None

    @property
    def _slow(self) -> bool:
        return self._setup is not None and self._setup["slow"]

    @property
    def _share(self) -> float:
        """How many evaluation steps are allowed for each training step."""
        settings = self.trainer.settings
        if settings.eval_share != "auto":
            return settings.eval_share
        ordinary = settings.eval_episodes * ORDINARY_LENGTH / max(1, settings.eval_every)
        return SLOW_SHARE if self._slow else max(SLOW_SHARE, ordinary)

    @property
    def _rationed(self) -> bool:
        """Whether evaluations wait until training has paid for them, as they do on a slow environment."""
        return self._slow or self.trainer.settings.eval_share != "auto"

    def _affordable_episodes(self) -> int:
        """How many evaluation episodes fit in the step budget now.

        A rationed run waits until it has trained enough to pay for them, and expects them to be as long as training's.
        Any other run plays them all, unless the last evaluation was so long that it has not been paid for yet.
        """
        context, wanted = self.trainer.context, self.trainer.settings.eval_episodes
        if not self._rationed:
            return wanted if context.step >= self.paid_until else 0
        saved = max(0, context.step - self.paid_until) * self._share
        return min(wanted, int(saved * max(1, context.episode) / context.step))

    def _final_budget(self, episodes: int) -> Budget:
        step = self.trainer.step
        if self.trainer.settings.final_episodes != "auto":
            return Budget(episodes)
        if not self._slow:
            steps = max(step, min(FINAL_STEPS, 10 * step))
            return Budget(episodes, steps, at_most=max(steps, FINAL_STEPS))
        random, share = self.folder.state().references[RANDOM].score, SLOW_FINAL_SHARE * step
        return Budget(episodes, max(share / 2, share - (random.steps if random else 0)), shared=True)

    def _set_up(self) -> None:
        """Try the environment: time its steps, and find out whether evaluation can use a second copy of it."""
        envs, cause = self.trainer.envs, ""
        with envs.lent() as env:
            alone = sample(env)
            if alone.uses_shared_data:
                turns: str | None = "shared"
            elif not alone.repeats or self.trainer.settings.eval_env == "training":
                turns = "asked" if alone.repeats else "unrepeatable"
            else:
                try:
                    turns = likeness(env, self._opened_copy(), alone)
                except RlvizError as error:
                    turns, cause = "alone", f" {error}"
                turns = None if turns == "faithful" else turns
            if turns and sample(env).steps[-1] is None and alone.steps[-1] is not None:  # Making the copy broke it.
                self.close()
                self._copy = None
                env.reopen()
        if turns == "shared" and envs.side_by_side > 1:
            raise RlvizError("The environment's copies disturb each other. Train a new run with num_envs=1.")
        if turns and self.trainer.settings.eval_every:
            self.folder.note(TURNS.format(REASONS[turns]) + LEAVES_TRACES * (not alone.repeats) + cause)
        self._setup = {"turns": turns, "slow": alone.seconds >= SLOW_SECONDS, "seconds": alone.seconds}
        self._evaluator.step_seconds = alone.seconds
        if self._slow and self.trainer.settings.eval_every and self.trainer.settings.eval_share == "auto":
            self.folder.note(
                f"A step of the environment takes {alone.seconds * 1e3:,.0f} ms, so evaluations are fewer and smaller "
                "than eval_every and eval_episodes ask. eval_share and final_episodes set how much they get."
            )
        self.recorder.flush(evaluation=self._setup)

    def _evaluate(self) -> None:
        settings = self.trainer.settings
        with self._environment() as (env, state):
            stage = Stage.restored(env, state)
            self._evaluator.play_references(stage, settings.eval_episodes)
            if self._on_copy:  # The training environment is checked only once training is over.
                self._check.play_if_due(env, state, self.trainer.step, slow=self._slow)
            episodes = max(1, self._affordable_episodes())
            score = self._evaluator.periodic(stage, self._agent(), episodes, settings.gamma, self._test(state))
            if self._on_copy and not self._rationed:
                self._study.look_if_due(stage, self._agent(), self.trainer.step)
        self.paid_until = (self.paid_until if self._rationed else self.trainer.step) + int(score.steps / self._share)
        self.latest = score.mean

    def _test(self, state: Tree) -> Staging | None:
        """The run's test, if it has one. Its steps are not charged, so the run trains as it would without it."""
        if not (config := self.trainer.config.test):
            return None

        def staged() -> Stage:
            self._test_env = self._test_env or make_other_task(config, self.trainer.envs.spaces)
            return Stage.on_other_task(self._test_env, state)

        return staged

    def _agent(self) -> Player:
        return greedy(self.trainer.agent.policy())

    def _earlier_best(self, env: Environment, state: Tree) -> Earlier | None:
        """The agent of the best checkpoint, with what the environment had learned by then. None if that is the last."""
        if not (best := best_checkpoint(self.folder)) or best.step == self.trainer.step:
            return None
        try:
            stored = self.folder.load_checkpoint(best.step).tree["trainer"]
        except RlvizError as error:
            self.folder.note(f"The best checkpoint could not be played, so the last one counts as the best. {error}")
            return None
        agent = stored_agent(self.trainer.config, env.spaces, stored)
        return nullcontext((Stage.restored(env, stored_state(stored["envs"]) or state), greedy(agent.policy())))

    @contextmanager
    def _working(self, activity: str) -> Iterator[None]:
        with self.recorder.clock.stopped(), self.recorder.busy(activity), globals_kept():
            yield

    @contextmanager
    def _environment(self, *, lent: bool = True) -> Iterator[tuple[Environment, Tree]]:
        """Yields the environment to evaluate on, and the state that the training environment has reached."""
        envs = self.trainer.envs
        state = envs.first.attributes.state()
        if self._on_copy:
            yield self._opened_copy(), state
        else:
            with envs.lent() if lent else nullcontext(envs.first) as env:
                yield env, state

    def _opened_copy(self) -> Environment:
        # A copy that cannot be used still stays open, since closing it may close a simulator that training shares.
        if self._copy is None:
            self._copy = make_environment(self.trainer.config, self.trainer.envs.spaces, render=self.recorder.full)
        return self._copy
