"""Running a sweep: checking that its trials can be built, then training those that are missing."""

import json
import signal
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from rlviz.agents.registry import agent_spec
from rlviz.envs.source import source_digest
from rlviz.envs.vector.cores import allowed_cores
from rlviz.errors import RlvizError
from rlviz.sweep.claim import RefusedError, claimed
from rlviz.sweep.jobs import Pool, TrialJob, WorkerDiedError
from rlviz.sweep.local import local_pool
from rlviz.sweep.plan import Plan
from rlviz.sweep.ray import connection
from rlviz.sweep.record import News, Place, Sweep
from rlviz.sweep.status import TrialStatus, is_done, trial_statuses

GRACE = 30.0
"""Seconds that the trials get to take their checkpoints after a stop."""
TICK = 0.25
Work = TypeVar("Work")
Statuses = dict[str, TrialStatus]


class Outcome(NamedTuple):
    sweep: Sweep
    statuses: Statuses
    """Of the trials that were asked for. The sweep may hold more, from earlier requests."""
    trained: int
    """How many of them were missing at first."""
    stopped_by: int | None
    """The signal that ended it early. `stop_sweep` counts as Ctrl-C."""


def run_sweep(
    root: Path,
    plan: Plan,
    name: str | None = None,
    place: Place | None = None,
    watch: Callable[[Sweep, Statuses], None] = lambda sweep, statuses: None,
    *,
    new: bool = False,
) -> Outcome:
    """Train what is missing of a plan. Ctrl-C or `stop_sweep` ends it early, with every trial at a checkpoint.

    `watch` is called a few times a second, from when the trials have passed their check. A `new` sweep continues none.
    """
    with claimed(root, plan, name, (place or Place()).checked(), new=new) as sweep:
        runner = _Runner(sweep, [sweep.run_name(trial) for trial in plan.trials], watch)
        stopped_by = None
        try:
            runner.run()
        except KeyboardInterrupt as stop:
            stopped_by = stop.args[0] if stop.args else signal.SIGINT
        sweep.tell(News(failures=runner.failures))
        ended = trial_statuses(sweep)
        return Outcome(sweep, {name: ended[name] for name in runner.asked}, len(runner.missing), stopped_by)


def stop_on_signals() -> None:
    """Make a request to end, or the loss of the terminal, stop a sweep as Ctrl-C does."""

    def interrupt(number: int, frame: object) -> None:
        raise KeyboardInterrupt(number)

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # As nohup leaves it.
            signal.signal(number, interrupt)


class _Runner:
    def __init__(self, sweep: Sweep, asked: list[str], watch: Callable[[Sweep, Statuses], None]) -> None:
        self.sweep, self.asked, self.watch = sweep, asked, watch
        self.source = source_digest(sweep.plan.base.env)
        before = trial_statuses(sweep)
        self.missing = [name for name in asked if before[name].status != "done"]
        self.statuses = {name: before[name] for name in asked}
        self.statuses |= {name: TrialStatus("unfinished", before[name].step) for name in self.missing}
        self.failures = {name: cause for name, cause in sweep.news().failures.items() if name not in self.statuses}

    def run(self) -> None:
        if not self.missing:
            return
        with ExitStack() as stack:
            try:
                pool = stack.enter_context(self._pool())
                threads = stack.enter_context(_threads(pool))
                for _, checked in self._completed(pool, threads, self._check, self._builds()):
                    checked.result()
            except RlvizError as error:
                raise RefusedError(str(error)) from error
            self.sweep.tell(News(failures=self.failures))
            self.watch(self.sweep, self.statuses)
            for name, trained in self._completed(pool, threads, self._train, self.missing, self._publish):
                self.statuses[name] = trained.result()

    def _pool(self) -> AbstractContextManager[Pool]:
        plan, place = self.sweep.plan, self.sweep.place
        threads = max(plan.settings(self.sweep.trials[name])["threads"] for name in self.missing)
        if place.ray is None:
            slots = min(place.jobs or max(1, len(allowed_cores()) // threads), len(self.missing))
            return local_pool(slots, self.sweep.output_path)
        connection.prepare(place.ray)
        from rlviz.sweep.ray.cluster import ray_pool

        return ray_pool(place.ray, plan.base, place.device)

    def _completed(
        self,
        pool: Pool,
        threads: ThreadPoolExecutor,
        do: Callable[[Pool, Work], Any],
        works: list[Work],
        tick: Callable[[Pool], None] = lambda pool: None,
    ) -> Iterator[tuple[Work, Future]]:
        """Each piece of work as it ends. No more is handed out than the pool can take."""
        waiting, out = iter(works), dict[Future, Work]()
        while True:
            if self.sweep.stop_path.exists():
                raise KeyboardInterrupt
            out |= {threads.submit(do, pool, work): work for work in islice(waiting, pool.slots - len(out))}
            tick(pool)
            if not out:
                return
            for future in wait(out, TICK, FIRST_COMPLETED).done:
                yield out.pop(future), future

    def _builds(self) -> list[tuple[str, list[str]]]:
        """The missing trials, grouped by those of their values that can keep an agent from being built."""
        declared = agent_spec(self.sweep.plan.base.agent).settings.declarations()
        keys = [key for key in self.sweep.keys if key in ("frozen", "batch_size") or not declared[key].param.live]
        groups: dict[str, list[str]] = {}
        for name in self.missing:
            values = self.sweep.trials[name].values
            groups.setdefault(", ".join(f"{key}={json.dumps(values[key])}" for key in keys), []).append(name)
        return list(groups.items())

    def _check(self, pool: Pool, build: tuple[str, list[str]]) -> None:
        """It takes two seeds to show a mistake. What one seed alone does is that trial's failure, as a death is."""
        values, alike = build
        for name in dict.fromkeys([alike[0], alike[-1]]):
            try:
                with suppress(WorkerDiedError):
                    pool.check(self._job(name))
                return
            except RlvizError as error:
                cause = str(error)
        raise RlvizError(f"{cause} (Found in the trials with {values}.)" if values else cause)

    def _train(self, pool: Pool, name: str) -> TrialStatus:
        job = self._job(name)
        try:
            # Ray has its own copy of the files, from when the sweep started.
            if self.sweep.place.ray is None and source_digest(job.config.env) != self.source:
                raise RlvizError("The environment's source changed while the sweep ran. Put it back to finish.")
            pool.train(job)
            state = job.folder.state() if job.folder.path.exists() else None
        except RlvizError as error:
            self.failures[name] = str(error).replace(f"The run {name!r} failed", "It failed", 1)
            return TrialStatus("failed", 0, self.failures[name])
        done = state is not None and is_done(self.sweep.trials[name], state)
        return TrialStatus("done" if done else "unfinished", state.step if state else 0)

    def _job(self, name: str) -> TrialJob:
        sweep, trial = self.sweep, self.sweep.trials[name]
        return TrialJob(str(sweep.root), name, sweep.plan.config(trial), trial.steps, sweep.place.device)

    def _publish(self, pool: Pool) -> None:
        running = {
            name: max(step, self.statuses[name].step)
            for name, step in pool.running().items()
            if self.statuses[name].status == "unfinished"
        }
        self.sweep.tell(News(running, self.failures.copy()))
        self.watch(self.sweep, self.statuses | {name: TrialStatus("running", step) for name, step in running.items()})


@contextmanager
def _threads(pool: Pool) -> Iterator[ThreadPoolExecutor]:
    """However the block ends, the trials stop in good order. A second Ctrl-C does not wait for that."""
    threads = ThreadPoolExecutor(pool.slots)
    try:
        yield threads
    finally:
        try:
            pool.stop()
            deadline = time.monotonic() + GRACE
            while pool.running() and time.monotonic() < deadline:
                time.sleep(0.05)
        finally:
            pool.kill()
            threads.shutdown()
