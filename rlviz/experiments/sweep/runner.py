"""Running a sweep: checking that its trials can be built, then training those that are missing."""

import json
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from rlviz.agents import user_functions
from rlviz.agents.registry import agent_spec
from rlviz.core import system
from rlviz.core.errors import RlvizError
from rlviz.core.processes import Channel, detach, run_detached
from rlviz.envs import notebook_envs
from rlviz.envs.source import source_digest
from rlviz.experiments.sweep.claim import RefusedError, claimed
from rlviz.experiments.sweep.jobs import TICK, Pool, TrialJob, WorkerDiedError
from rlviz.experiments.sweep.local import LocalPool
from rlviz.experiments.sweep.plan import Plan, versions_of
from rlviz.experiments.sweep.ray import connection
from rlviz.experiments.sweep.record import News, Place, Sweep, TrialStatus, open_sweep

GRACE = 30.0
"""Seconds that the trials get to take their checkpoints after a stop."""
Statuses = dict[str, TrialStatus]


class Outcome(NamedTuple):
    sweep: Sweep
    statuses: Statuses
    """The statuses of the trials in this request. The sweep may hold more trials, from earlier requests."""
    trained: int
    """How many of those trials were not yet done when the request began."""
    stopped_by: int | None
    """The number of the signal that ended the sweep early, or None. `Sweep.stop` counts as SIGINT."""


def run_sweep(
    root: Path,
    plan: Plan,
    name: str | None = None,
    place: Place | None = None,
    watch: Callable[[Sweep, Statuses], None] = lambda sweep, statuses: None,
    *,
    new: bool = False,
) -> Outcome:
    """Train the plan's trials that are not yet done.

    Ctrl-C or `Sweep.stop` ends it early, with every trial at a checkpoint. `watch` is called a few times a second, once
    the trials have passed their dry run. With `new`, no earlier sweep is continued.
    """
    with claimed(root, plan, name, (place or Place()).checked(), new=new) as sweep:
        runner = Runner(sweep, watch)
        asked = [sweep.run_name(trial) for trial in plan.trials]
        missing = runner.ask_for(asked)

        def train() -> None:
            with runner.started(missing, len(missing)):
                runner.run_all(runner.train, missing)

        stopped_by = runner.until_stopped(train) if missing else None
        ended = sweep.statuses()
        return Outcome(sweep, {name: ended[name] for name in asked}, len(missing), stopped_by)


def stop_on_signals() -> None:
    """Make SIGTERM, or the closing of the terminal, stop a sweep as Ctrl-C does."""

    def interrupt(number: int, frame: object) -> None:
        raise KeyboardInterrupt(number)

    for number in system.END_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # As nohup leaves it.
            signal.signal(number, interrupt)


class Runner:
    """Trains a sweep's trials. One thread for each of the pool's slots runs jobs and updates their statuses.

    A tuning replaces `sweep` whenever it adds a trial.
    """

    def __init__(self, sweep: Sweep, watch: Callable[[Sweep, Statuses], None]) -> None:
        self.sweep, self.watch = sweep, watch
        self.source = source_digest(sweep.plan.base.env)
        self.statuses: Statuses = {}
        self.failures = sweep.news().failures
        self.running: dict[str, int] = {}

    def ask_for(self, names: Iterable[str]) -> list[str]:
        """Count these trials as part of the request, forget their failures, and return those that are not done."""
        missing = []
        for name in names:
            self.failures.pop(name, None)
            status = self.sweep.status(name, News())
            self.statuses[name] = status if status.status == "done" else TrialStatus("unfinished", status.step)
            missing += [name] * (status.status != "done")
        return missing

    def until_stopped(self, work: Callable[[], None]) -> int | None:
        """Do the work, and return the number of the signal that ended it early, if one did."""
        stopped_by = None
        try:
            work()
        except KeyboardInterrupt as stop:
            stopped_by = stop.args[0] if stop.args else signal.SIGINT
        self.sweep.tell(News(failures=self.failures))
        return stopped_by

    @contextmanager
    def started(self, checked: list[str], most_at_once: int) -> Iterator[None]:
        """Start the workers for the block, and dry-run the trials `checked`. Raises RefusedError if that fails."""
        with ExitStack() as stack:
            try:
                self.pool = stack.enter_context(self._pool(checked, most_at_once))
                self.threads = stack.enter_context(ThreadPoolExecutor(self.pool.slots))
                stack.callback(self._stop)
                self._wait_for(self._check, self._builds(checked), lambda: None)
            except RlvizError as error:
                raise RefusedError(str(error)) from error
            self._publish()
            yield

    def run_all(self, do: Callable[[Any], Any], items: Iterable) -> None:
        """Call `do` with each item, in as many threads as the pool has slots, and report progress meanwhile."""
        self._wait_for(do, items, self._publish)

    def _pool(self, names: list[str], most_at_once: int) -> AbstractContextManager[Pool]:
        plan, place = self.sweep.plan, self.sweep.place
        code = [*plan.base.sources, *user_functions.held(plan.base.settings)]
        if place.ray is None:
            threads = max(plan.settings(self.sweep.trials[name])["threads"] for name in names)
            slots = min(place.jobs or max(1, system.usable_cores() // threads), most_at_once)
            return closing(LocalPool(slots, self.sweep.output_path, notebook_envs.packed(code)))
        if held := next(filter(notebook_envs.is_held, code), None):
            raise RlvizError(f"{held} exists only in this program, so it cannot go to Ray. Put it in a file.")
        connection.prepare(place.ray)
        from rlviz.experiments.sweep.ray.cluster import ray_pool

        return ray_pool(place.ray, plan, place.device)

    def _wait_for(self, do: Callable[[Any], Any], items: Iterable, tick: Callable[[], None]) -> None:
        waiting = {self.threads.submit(do, item) for item in items}
        while waiting:
            if self.sweep.stop_path.exists():
                raise KeyboardInterrupt
            ended, waiting = wait(waiting, TICK, FIRST_EXCEPTION)
            for future in ended:
                future.result()
            tick()

    def _stop(self) -> None:
        """Give the running trials `GRACE` seconds to take a checkpoint, then kill them.

        A second Ctrl-C skips the wait.
        """
        self.pool.stopping, deadline = True, time.monotonic() + GRACE
        try:
            self.threads.shutdown(wait=False, cancel_futures=True)
            while self.running and time.monotonic() < deadline:
                time.sleep(0.05)
        finally:
            self.pool.kill()

    def _builds(self, names: list[str]) -> list[tuple[str, list[str]]]:
        """Group trials by the swept values that could make building the agent or its environment fail."""
        declared = agent_spec(self.sweep.plan.base.agent).settings.declarations()
        harmless = {key for key, one in declared.items() if one.param.live} - {"frozen", "batch_size"}
        keys = [key for key in self.sweep.plan.keys if key not in harmless]
        groups: dict[str, list[str]] = {}
        for name in names:
            values = self.sweep.trials[name].values
            groups.setdefault(", ".join(f"{key}={json.dumps(values[key])}" for key in keys), []).append(name)
        return list(groups.items())

    def _check(self, build: tuple[str, list[str]]) -> None:
        """Dry-run a group of trials, and raise if both its first and its last trial fail.

        A failure on one seed only, or a worker's death, is left to show as that trial's own failure.
        """
        values, alike = build
        for name in dict.fromkeys([alike[0], alike[-1]]):
            try:
                with suppress(WorkerDiedError):
                    self.pool.run(self._job(name, dry_run=True), lambda step: None)
                return
            except RlvizError as error:
                cause = str(error)
        raise RlvizError(f"{cause} (Found in the trials with {values}.)" if values else cause)

    def train(self, name: str) -> TrialStatus:
        """Train a trial up to its steps, or until it fails or the sweep stops."""

        def progress(step: int) -> None:
            self.running[name] = max(step, self.statuses[name].step)

        job = self._job(name)
        try:
            self.require_same_code()
            self.pool.run(job, progress)
            self.statuses[name] = self.sweep.status(name, News())
        except RlvizError as error:
            self.failures[name] = str(error).replace(f"The run {name!r} failed", "It failed", 1)
            self.statuses[name] = TrialStatus("failed", 0, self.failures[name])
        finally:
            self.running.pop(name, None)
        return self.statuses[name]

    def require_same_code(self) -> None:
        plan = self.sweep.plan
        if self.sweep.place.ray is not None:  # Ray has its own copy of the files, from when the sweep started.
            return
        now = {"environment's source": source_digest(plan.base.env)} | versions_of(plan.base)
        for what, version in ({"environment's source": self.source} | plan.versions).items():
            if now[what] != version:
                raise RlvizError(f"The {what} changed while the sweep ran. Put it back to finish.")

    def _job(self, name: str, *, dry_run: bool = False) -> TrialJob:
        sweep, trial = self.sweep, self.sweep.trials[name]
        return TrialJob(str(sweep.root), name, sweep.plan.config(trial), trial.steps, sweep.place.device, dry_run)

    def _publish(self) -> None:
        news = News(self.running.copy(), self.failures.copy())
        with suppress(RlvizError):  # The next write will make up for it.
            self.sweep.tell(news)
        statuses = self.statuses | {name: TrialStatus("running", step) for name, step in news.running.items()}
        self.watch(self.sweep, statuses)  # The sweep is read last, so that it has any trial that was just added.


def start_detached(
    root: Path,
    plan: Plan,
    name: str | None = None,
    place: Place | None = None,
    *,
    new: bool = False,
    run: Callable[..., Any] = run_sweep,
) -> Sweep:
    """Start `run_sweep` in a process that outlives this one, and return once the trials have passed their dry run.

    `start_detached(sweep.root, sweep.plan, sweep.name, sweep.place)` finishes an existing sweep. With `new`, no earlier
    sweep is continued. `run` takes the place of `run_sweep` for a tuning.
    """
    return open_sweep(root, run_detached(_sweep, run, root, plan, name, (place or Place()).checked(), new))


def _sweep(
    parent: Channel, run: Callable[..., Any], root: Path, plan: Plan, name: str | None, place: Place, new: bool
) -> None:
    stop_on_signals()
    detach_once = cache(partial(detach, parent))

    def started(sweep: Sweep, *_: object) -> None:
        detach_once(sweep.name, sweep.output_path)

    started(run(root, plan, name, place, started, new=new).sweep)
