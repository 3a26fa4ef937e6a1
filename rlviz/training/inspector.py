"""All that a worker does for onlookers: evaluations, the episode to watch, snapshots and answers."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import cached_property, partial
from statistics import fmean

from rlviz.agents.reports import answer
from rlviz.agents.reports.base import Report
from rlviz.agents.reports.network import NetworkReport
from rlviz.analysis.projection import fit_projection, project
from rlviz.analysis.sampling import steady_sample
from rlviz.envs import Environment
from rlviz.store import mailbox
from rlviz.store.folder import RunFolder
from rlviz.store.treefile import DamagedFileError, read_tree, write_tree
from rlviz.training.environments import make_environment
from rlviz.training.evaluator import ENDLESS_LIMIT, FIRST_SEED, Rollout, play
from rlviz.training.pacing import Allowance
from rlviz.training.recorder import Recorder
from rlviz.tree import Tree

HISTORY_FILES = 60
HISTORY_ROWS = 4_096
FILM_STEPS, GLIMPSE_STEPS = 500, 50


class Inspector:
    def __init__(self, folder: RunFolder, recorder: Recorder, between_steps: Callable[[], None]) -> None:
        self.folder, self.recorder, self.trainer = folder, recorder, recorder.trainer
        self._between_steps = between_steps
        self._live = Allowance(interval=0.5, share=0.25)
        self._past = Allowance(interval=0.1, share=0.03)
        self._films = Allowance(interval=2.0, share=0.25)
        self._published: tuple[int, int] | None = None
        self._archived = max((file.step for file in folder.history.files()), default=0)
        self._filmed: int | None = None
        self._projection = last_projection(folder)

    @cached_property
    def _env(self) -> Environment:
        return make_environment(self.trainer.recipe, render=self.recorder.full)

    def evaluate(self) -> None:
        settings, signals = self.trainer.settings, defaultdict(list)
        with self.recorder.busy("evaluating"):
            for number in range(settings.eval_episodes):
                rollout = self._play(number, self._steps_to_film() if number == 0 else 0)
                values = rollout.value_signals(settings.gamma) if self.recorder.full else {}
                for name, value in (values | {"eval_return": sum(rollout.rewards)}).items():
                    signals[name].append(value)
            self.recorder.add({name: fmean(values) for name, values in signals.items()})

    def film(self, *, unwatched_too: bool = False) -> None:
        """Show the agent as it is now, for a run that has come to rest. It logs nothing."""
        stale = self.recorder.full and self.trainer.settings.eval_every and self._filmed != self.trainer.step
        if stale and (unwatched_too or self._audience()):
            with self.recorder.busy("evaluating"):
                self._play(0, FILM_STEPS)

    def answer_questions(self) -> None:
        mailbox.serve(self.folder, partial(answer, self.trainer.agent))

    def look(self, changes: int, *, last: bool = False) -> None:
        """Publish a snapshot if someone is watching, and add one to the history if it is time."""
        now = (self.trainer.step, changes)
        publish = now != self._published and (last or (self._live.due and self.folder.is_watched()))
        archive = now[0] > self._archived and (last or (self._past.due and now[0] > self._archived * 1.02))
        if not self.recorder.full or not (publish or archive):
            return
        with self._live.spending() if publish else nullcontext(), self._past.spending() if archive else nullcontext():
            snapshot = take_snapshot(self.recorder.report, self.recorder.network, self._projection)
            self._projection = snapshot.get("projection")
            if publish:
                write_tree(self.folder.snapshot_path, snapshot)
                self._published = now
            if archive:
                self.folder.history.put(*now, _sampled(snapshot))
                self.folder.history.thin(HISTORY_FILES)
                self._archived = now[0]

    def close(self) -> None:
        if "_env" in vars(self):
            self._env.close()

    def _audience(self) -> bool:
        return self._films.due and self.folder.is_watched()

    def _steps_to_film(self) -> int:
        """Drawing costs far more than playing, so a run that nobody watches gets only a glimpse to start with."""
        if not self.recorder.full:
            return 0
        if self._audience():
            return FILM_STEPS
        return 0 if self.folder.episode_path.exists() else GLIMPSE_STEPS

    def _play(self, number: int, filmed_steps: int) -> Rollout:
        env, policy, seed = self._env, self.trainer.agent.policy(), FIRST_SEED + number
        limit = env.spaces.time_limit or ENDLESS_LIMIT
        with self._films.spending() if filmed_steps else nullcontext():
            rollout = play(env, policy, seed, limit=limit, filmed_steps=filmed_steps, between_steps=self._between_steps)
            if filmed_steps:
                write_tree(self.folder.episode_path, rollout.film() | {"step": self.trainer.step})
                self._filmed = self.trainer.step if filmed_steps >= min(len(rollout.rewards), FILM_STEPS) else None
        return rollout


def take_snapshot(report: Report, network: NetworkReport, projection: Tree | None) -> Tree:
    """The report's snapshot with the network's. "points", a row for each in the table, become its "x" and "y"."""
    snapshot: Tree = report.snapshot() | {"step": network.agent.context.step, "network": network.snapshot()}
    if "table" in snapshot:
        snapshot["rows"] = len(snapshot["table"]["id"])
    if "points" in snapshot:
        points = snapshot.pop("points")
        snapshot["projection"] = fit_projection(points, projection)
        snapshot["table"]["x"], snapshot["table"]["y"] = project(points, snapshot["projection"]).T
    return snapshot


def last_projection(folder: RunFolder) -> Tree | None:
    """The map's axes as the history last had them, so that a resumed run's map does not turn."""
    with suppress(IndexError, DamagedFileError):
        return read_tree(folder.history.files()[-1].path).get("projection")
    return None


def _sampled(snapshot: Tree) -> Tree:
    if "table" not in snapshot:
        return snapshot
    rows = steady_sample(snapshot["table"]["id"], HISTORY_ROWS)
    return snapshot | {"table": {name: column[rows] for name, column in snapshot["table"].items()}}
