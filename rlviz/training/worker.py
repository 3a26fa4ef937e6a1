"""The training loop, which joins a trainer to its run's folder. The command line, Python and the pages all use it."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from rlviz.core.errors import RlvizError
from rlviz.envs.environment import ENDLESS_CUT, NO_LIMIT
from rlviz.envs.info import MOST_KEYS
from rlviz.memory.user_rules import UserRuleError, refuse
from rlviz.runs.store.best import Best, best_checkpoint
from rlviz.runs.store.folder import RunFolder
from rlviz.runs.store.treefile import read_tree
from rlviz.runs.tracking.pacing import Throttle
from rlviz.runs.tracking.tracker import Tracker
from rlviz.training.evaluation.own_agents import AgentEvaluation
from rlviz.training.stopping import Stopper
from rlviz.training.teacher import TeacherError
from rlviz.training.trainer import Episode, Trainer
from rlviz.training.view import AgentView

MOST_CHECKPOINTS = 100
CUT_SHORT = (
    f"Some episodes were cut short at {ENDLESS_CUT:,} steps, since the environment declares no time limit. "
    "Their returns are those of the steps until then. A new run's max_episode_steps sets another limit."
)
MANY_KEYS = f"The environment's info has more than {MOST_KEYS} keys with numbers. The first {MOST_KEYS} are recorded."
NOTHING_LOST = "The run is saved at this step. To go on, give it a mended function or a built-in one, and resume it."
MEND_RULE = "The run is saved at this step. To go on, mend the rule and resume it."
OWN_LIMIT = "The environment cuts episodes itself, sooner than max_episode_steps"


class _StoppedWhilePlayingError(Exception):
    """Raised when Stop interrupts an evaluation. A resumed run plays it again, so that its log is unaffected."""


class Worker(AgentView):
    """Trains a run under a `Tracker`, which records and steers it. The worker adds evaluations and checkpoints."""

    def __init__(self, folder: RunFolder, trainer: Trainer, stopper: Stopper, progress: Callable[[int], None]) -> None:
        super().__init__(trainer.agent)
        self.folder, self.trainer, self.stopper = folder, trainer, stopper
        self.tracker = Tracker(folder, self, progress, trainer.aim)
        self.recorder = self.tracker.recorder
        self.evaluation = AgentEvaluation(folder, trainer, self.recorder, between_steps=self._attend_while_playing)
        self._notes = folder.state().notes
        self._best = best_checkpoint(folder)
        self._probe = read_tree(folder.probe_path) if folder.probe_path.exists() else None
        self._safety = Throttle(interval=45.0, share=0.05, wait_first=True)
        trainer.context.busy = self.recorder.busy

    def run(self) -> str:
        """Train until the target or a stop, and return the status that the run ends in."""
        status, arrived = "stopped", False
        try:
            with suppress(_StoppedWhilePlayingError), self.trainer.context.meter.timing("recording"):
                self._train()
                arrived = self.step >= self.tracker.target
            self.checkpoint()
            self.evaluation.terms.find(now=True)
            self.tracker.publish(last=True)
            # After Stop, still record the last episode. After SIGINT or SIGTERM, exit at once.
            self.stopper.requested, self.tracker.stop_requested = self.stopper.signal is not None, False
            with suppress(_StoppedWhilePlayingError):
                if arrived:
                    self.evaluation.finish()
                    status = "finished"
                else:
                    self.evaluation.record_episode()
            return status
        except UserRuleError as error:
            self.evaluation.due = False  # Or a resumed run would play it again before it takes a mended function.
            self.checkpoint()
            with suppress(UserRuleError):  # A snapshot may need the kernel too.
                self.tracker.publish(last=True)
            raise RlvizError(f"{error} {MEND_RULE if isinstance(error, TeacherError) else NOTHING_LOST}") from error
        finally:
            with suppress(RlvizError):  # Do not hide the error that ended the run.
                self.recorder.flush(activity="")
            self.evaluation.close()

    def change(self, name: str, value: Any) -> None:
        if name == "forget":
            if not np.isin(value, self.answer("ids", {})).any():
                raise RlvizError("The agent no longer holds any of what it was to forget.")
            self.checkpoint()
            self.recorder.add(self._margin())
        self.trainer.change(name, value)

    def end_row(self, *, costly: bool) -> dict[str, float]:
        return super().end_row(costly=costly) | self._margin()

    def _margin(self) -> dict[str, float]:
        if not (probe := self._probe):
            return {}
        scores = self.agent.policy().scores(probe["observation"][None])[0][0]
        return {"margin": float(scores[probe["action"]] - scores[probe["rival"]])}

    def checkpoint(self) -> None:
        if self.folder.checkpoints.files()[-1][:2] == (self.step, self.tracker.changes):
            return
        with self._safety.spending(), self.recorder.busy("taking a checkpoint"):
            save_checkpoint(
                self.folder, self.trainer, self.recorder.seconds, self.evaluation.due, self.evaluation.paid_until
            )
            undo_points = {change.step for change in self.folder.log.changes() if change.name == "forget"}
            self._best, budget = best_checkpoint(self.folder), self.trainer.settings.checkpoint_budget * 1e6
            self.folder.checkpoints.thin(MOST_CHECKPOINTS, budget, undo_points, self._best.step if self._best else None)

    def _evaluate_if_due(self) -> None:
        """Evaluate if it is time, and take a checkpoint if the score is the best so far."""
        self.evaluation.evaluate_if_due()
        if (latest := self.evaluation.latest) is not None and (not self._best or latest > self._best.value):
            self.checkpoint()
            self._best = Best(latest, self.step)

    def _train(self) -> None:
        self.tracker.publish()  # A fork, or a run that was killed, may lack the snapshot that is due at this step.
        self._evaluate_if_due()
        for allowed in self.tracker.turns():
            self.stopper.beat()
            if self.stopper.requested:
                return
            if allowed:
                self._advance(allowed)
            else:
                with self.trainer.context.meter.timing("resting"):
                    self.tracker.rest()
            if self.tracker.paused:
                self.tracker.publish()  # The snapshot goes first, since the video takes a while.
                self.evaluation.record_episode()
            if self._safety.due or self.tracker.checkpoint_requested:
                self.tracker.checkpoint_requested = False
                self.checkpoint()

    def _advance(self, allowed: int) -> None:
        settings = self.trainer.settings
        to_events = [every - self.step % every for every in (settings.eval_every, settings.checkpoint_every) if every]
        with self.tracker.stepping():
            episodes = self.trainer.advance(min([allowed, *to_events]), until_reset=self.evaluation.awaits_reset)
        for episode in episodes:
            self.recorder.episode(episode.number, episode.step, episode.total, episode.length)
            self._note_time_limit(episode)
            if episode.reported:
                self.evaluation.terms.observe(episode.total, episode.reported)
                if len(self.trainer.info_keys) >= MOST_KEYS and episode.reported.keys() - self.trainer.info_keys:
                    self._note_once(MANY_KEYS)
        for note in self.trainer.teacher.notes if self.trainer.teacher else ():
            self._note_once(note)
        if isinstance(failure := self.trainer.context.failure, TeacherError):
            raise failure
        if failure:
            self.folder.note(f"In step {self.step:,} the default stood in for a function of yours. {failure}")
            refuse(failure)
        self.evaluation.steps_taken()
        self._evaluate_if_due()
        if self.trainer.context.due(settings.checkpoint_every):
            self.checkpoint()

    def _note_time_limit(self, episode: Episode) -> None:
        """Update the run's notes about its time limit, going by how this episode ended."""
        declared, overridden = self.trainer.envs.spaces.time_limit, self.trainer.settings.max_episode_steps != "auto"
        if NO_LIMIT in self._notes:
            self._notes = self.folder.drop_note(NO_LIMIT)
        if episode.truncated and declared is None and episode.length == ENDLESS_CUT:
            self._note_once(CUT_SHORT)
        elif episode.truncated and overridden and episode.length < (declared or 0):
            advice = "Only an argument of its own can lift that limit, such as MiniGrid's max_steps."
            self._note_once(OWN_LIMIT, f": the first at {episode.length:,} steps. {advice}")

    def _note_once(self, start: str, rest: str = "") -> None:
        if not any(note.startswith(start) for note in self._notes):
            self._notes = self.folder.note(start + rest)

    def _attend_while_playing(self) -> None:
        self.stopper.beat()
        self.tracker.attend()
        if self.stopper.requested or self.tracker.stop_requested:
            raise _StoppedWhilePlayingError


def save_checkpoint(
    folder: RunFolder, trainer: Trainer, seconds: float, evaluation_due: bool = False, paid: int = 0
) -> None:
    """Write a checkpoint. Flush the log first, since the checkpoint records how many of its rows it covers."""
    marks = folder.log.marks()
    folder.log.sync()
    tree = {"trainer": trainer.state(), "marks": marks, "seconds": seconds}
    tree |= {"evaluation_due": evaluation_due, "evaluation_paid": paid}
    folder.checkpoints.put(trainer.step, max(0, marks["changes"]), tree, durable=True)
