"""The loop that joins a trainer to its folder. The command line, Python and the dashboard all run this one."""

import time
from collections.abc import Callable
from contextlib import suppress

from rlviz.errors import RlvizError
from rlviz.store.folder import RunFolder
from rlviz.store.log import CONTROLS, Change, Command
from rlviz.tracking.pacing import Pace, Throttle
from rlviz.training.evaluator import Evaluator
from rlviz.training.inspector import Inspector
from rlviz.training.limits import LimitNotes
from rlviz.training.recorder import Recorder, row_every
from rlviz.training.stopping import Stopper
from rlviz.training.trainer import Trainer

MOST_CHECKPOINTS = 100


class _StoppedWhilePlayingError(Exception):
    """A stop cuts an evaluation short. The resumed run plays it again, so its log is that of an unbroken run."""


class Worker:
    def __init__(self, folder: RunFolder, trainer: Trainer, stopper: Stopper, progress: Callable[[int], None]) -> None:
        state = folder.state()
        self.folder, self.trainer, self.stopper, self.progress = folder, trainer, stopper, progress
        self.target = state.target
        self.recorder = Recorder(folder.log, trainer, state.seconds)
        self.inspector = Inspector(folder, self.recorder)
        self.evaluator = Evaluator(folder, self.recorder, between_steps=self._attend_while_playing)
        self.limits = LimitNotes(folder, trainer)
        self.pace = Pace()
        self.changes = len(folder.log.changes())
        self._waiting: list[Command] = []
        self._attention = Throttle(interval=0.1, share=0.5)
        self._safety = Throttle(interval=45.0, share=0.05, wait_first=True)

    def run(self) -> str:
        """Train until the target or a stop, and return the status that the run ends in."""
        status, arrived = "stopped", False
        try:
            with suppress(_StoppedWhilePlayingError):
                while self._turn():
                    pass
                arrived = self.trainer.step >= self.target
            self.checkpoint()
            self.inspector.look(self.changes, last=True)
            self.stopper.requested = self.stopper.signal is not None  # Only a signal cannot wait for what follows.
            with suppress(_StoppedWhilePlayingError):
                if arrived:
                    self.evaluator.finish()
                    status = "finished"
                else:
                    self.evaluator.record_episode()
            return status
        finally:
            with suppress(RlvizError):  # Whatever ended the run matters more.
                self.recorder.flush(activity="")
            self.evaluator.close()

    def checkpoint(self) -> None:
        if self.folder.checkpoints.files()[-1][:2] == (self.trainer.step, self.changes):
            return
        with self._safety.spending(), self.recorder.busy("taking a checkpoint"):
            save_checkpoint(
                self.folder, self.trainer, self.recorder.seconds, self.evaluator.due, self.evaluator.paid_until
            )
            undo_points = {change.step for change in self.folder.log.changes() if change.name == "forget"}
            self.folder.checkpoints.thin(MOST_CHECKPOINTS, self.trainer.settings.checkpoint_budget * 1e6, undo_points)

    def _turn(self) -> bool:
        """See to commands, then take one burst of steps or a short rest. Returns whether to go on."""
        started, step = self.recorder.clock.now(), self.trainer.step
        with self.trainer.context.meter.timing("recording"):
            self.evaluator.evaluate_if_due()
            self._attend(now=step >= self.target)
            self._make_changes()
            if self.stopper.requested or step >= self.target:
                return False
            if steps := min(self.pace.allowed(step), self._steps_to_next_event()):
                self._advance(steps)
            self.inspector.look(self.changes)
            if self.pace.paused(step):
                self.evaluator.record_episode()
            if self._safety.due:
                self.checkpoint()
        if not steps:
            self.inspector.answer_questions()
            time.sleep(0.01)
        if not self.pace.paused(step):
            self.recorder.seconds += self.recorder.clock.now() - started
        return True

    def _advance(self, steps: int) -> None:
        started, context = time.monotonic(), self.trainer.context
        first = context.step
        with self.recorder.clock.stopped_by_compiling():
            episodes = self.trainer.advance(steps, until_reset=self.evaluator.awaits_reset)
        self.pace.took(context.step - first, time.monotonic() - started)
        self.recorder.steps_taken(episodes)
        self.limits.episodes_ended(episodes)
        self.evaluator.steps_taken()
        self.evaluator.evaluate_if_due()
        if context.due(self.trainer.settings.checkpoint_every):
            self.checkpoint()

    def _attend_while_playing(self) -> None:
        self._attend()
        if self.stopper.requested:
            raise _StoppedWhilePlayingError

    def _steps_to_next_event(self) -> int:
        step, settings = self.trainer.step, self.trainer.settings
        periods = [row_every(step), settings.eval_every, settings.checkpoint_every]
        due = [command.at for command in self._waiting[:1] if command.at is not None]
        return min([self.target, *due, *((step // every + 1) * every for every in periods if every)]) - step

    def _attend(self, *, now: bool = False) -> None:
        """Read commands, answer questions and publish progress. Safe inside an evaluation: it changes no setting."""
        self.stopper.beat()
        if not now and not self._attention.due:
            return
        with self._attention.spending():
            commands = self.folder.log.commands()
            self._waiting = [command for command in commands if command.name not in CONTROLS]
            for command in commands:
                if command.name in CONTROLS:
                    self._obey(command)
            status = "paused" if self.pace.paused(self.trainer.step) else "running"
            self.recorder.flush(status=status, target=self.target, speed_limit=self.pace.speed_limit)
            self.inspector.answer_questions()
            self.progress(self.trainer.step)

    def _obey(self, command: Command) -> None:
        if command.name == "stop":
            self.stopper.requested = True
        else:
            self.pace.obey(command.name, command.value, self.trainer.step)
        if command.name == "continue" and command.value:
            self.target = command.value
        self.folder.log.settle(command.id)

    def _make_changes(self) -> None:
        due = [command for command in self._waiting if command.at is None or command.at <= self.trainer.step]
        self._waiting = [command for command in self._waiting if command not in due]
        for command in due:
            self._make_change(command)

    def _make_change(self, command: Command) -> None:
        name, before = command.name, self.trainer.settings.model_dump()
        if name in before and command.at is None:
            # A user's new value outranks older ones that a rewind made due again, such as the one that broke the run.
            for older in [one for one in self._waiting if one.name == name]:
                self._waiting.remove(older)
                self.folder.log.settle(older.id)
        if name in before and before[name] == command.value:
            return self.folder.log.settle(command.id)
        if name == "forget":
            self.checkpoint()
        try:
            self.trainer.change(name, command.value)
        except RlvizError as error:
            self.folder.note(f"A change at step {self.trainer.step:,} was refused. {error}")
            return self.folder.log.settle(command.id)
        self.recorder.flush()
        self.changes += 1
        change = Change(self.trainer.step, name, before.get(name), command.value)
        return self.folder.log.settle(command.id, change, {"settings": self.trainer.settings.model_dump()})


def save_checkpoint(
    folder: RunFolder, trainer: Trainer, seconds: float, evaluation_due: bool = False, paid: int = 0
) -> None:
    """The log must be up to date, since the checkpoint notes how much of it is accounted for."""
    marks = folder.log.marks()
    folder.log.sync()
    tree = {"trainer": trainer.state(), "marks": marks, "seconds": seconds}
    tree |= {"evaluation_due": evaluation_due, "evaluation_paid": paid}
    folder.checkpoints.put(trainer.step, max(0, marks["changes"]), tree, durable=True)
