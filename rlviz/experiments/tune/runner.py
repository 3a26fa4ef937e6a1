"""Running a tuning on a sweep's pool: first the search, and then the winner and the defaults on fresh seeds."""

import math
import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from rlviz.experiments.sweep.claim import claimed
from rlviz.experiments.sweep.plan import DEFAULTS, Plan, Trial
from rlviz.experiments.sweep.record import News, Place, Sweep
from rlviz.experiments.sweep.runner import Runner, Statuses
from rlviz.experiments.tune.plan import (
    EVALUATIONS_IN_STAGE,
    fresh_trials,
    search_of,
    search_trial,
    stage_ends,
)
from rlviz.experiments.tune.space import dimensions_of
from rlviz.experiments.tune.trials import SearchTrial, best_of, read_trials, write_trials
from rlviz.runs.store.folder import RunFolder

NO_SCORE = (
    "It played no evaluation, since the environment is slow or its episodes are long. Train for more steps, or raise "
    "eval_share."
)


class Outcome(NamedTuple):
    sweep: Sweep
    stopped_by: int | None
    """The number of the signal that ended the tuning early, or None."""


def run_tuning(
    root: Path,
    plan: Plan,
    name: str | None = None,
    place: Place | None = None,
    watch: Callable[[Sweep, Statuses], None] = lambda sweep, statuses: None,
    *,
    new: bool = False,
) -> Outcome:
    """Do what is missing of a tuning. The arguments are those of `run_sweep`, and it stops in the same ways."""
    with claimed(root, plan, name, (place or Place()).checked(), new=new) as sweep:
        tuner = _Tuner(Runner(sweep, watch))
        stopped_by = tuner.runner.until_stopped(tuner.run)
        return Outcome(tuner.runner.sweep, stopped_by)


class _Tuner:
    """Adds trials to a sweep, and has its runner train them.

    A trial trains one stage at a time, each as a job that resumes the last. So the decision to stop it is made here,
    wherever it trains. The lock is held whenever trials are read together, or changed.
    """

    def __init__(self, runner: Runner) -> None:
        self.runner, self.plan = runner, runner.sweep.plan
        self.search, self.ends = search_of(self.plan), stage_ends(self.plan)
        self.trials = read_trials(runner.sweep) or [SearchTrial(DEFAULTS, self.search.defaults)]
        self.lock = threading.Lock()

    def run(self) -> None:
        runner, search = self.runner, self.search
        for trial in self.trials:
            trial.outcome = "unfinished" if trial.outcome == "failed" else trial.outcome
        waiting: list[SearchTrial | None] = [trial for trial in self.trials if trial.outcome == "unfinished"]
        waiting += [None] * (1 + search.trials - len(self.trials))
        if not (most_at_once := len(waiting) or len(runner.ask_for(self._plan_fresh_runs()))):
            return
        # The dry run is of a fresh seed, since only those have the test environment.
        checked = runner.sweep.run_name(fresh_trials(search, DEFAULTS, search.defaults)[0])
        with runner.started([checked], max(most_at_once, 2 * search.fresh_seeds * bool(waiting))):
            runner.run_all(self._try, waiting)
            runner.run_all(self._train, self._plan_fresh_runs())

    def _try(self, trial: SearchTrial | None) -> None:
        """Train a trial until it ends or the tuning stops. With None, begin a new one."""
        from rlviz.experiments.tune.search import is_poor

        trial = trial or self._new_trial()
        while trial.outcome == "unfinished" and not self.runner.pool.stopping:
            planned = search_trial(self.plan, trial.label, trial.values, self.ends[len(trial.scores)])
            with self.lock:
                name = self._add([planned])[0]
                write_trials(self.runner.sweep, self.trials)
            if (status := self._train(name)) not in ("done", "failed"):
                if not self.runner.pool.stopping:  # A user stopped this one run, and the search needs its score.
                    self.runner.sweep.stop()
                return
            with self.lock:
                if status == "failed":
                    trial.outcome = "failed"
                else:
                    self._add_score(trial, name, planned)
                others = [one for one in self.trials if one is not trial]
                if trial.outcome == "unfinished" and trial.label != DEFAULTS and is_poor(trial, others):
                    trial.outcome = "stopped early"
                write_trials(self.runner.sweep, self.trials)

    def _new_trial(self) -> SearchTrial:
        from rlviz.experiments.tune.search import next_values

        with self.lock:
            values = next_values(dimensions_of(self.search.space), self.trials[1:], self.search.seed)
            self.trials.append(SearchTrial(f"trial{len(self.trials)}", values))
            return self.trials[-1]

    def _train(self, name: str) -> str:
        """Train a run unless it is done, and return its status. A folder that holds another run is left alone."""
        runner = self.runner
        runner.require_same_code()  # This ends the tuning. Otherwise every trial that is left would fail.
        if (before := runner.sweep.status(name, News())).status == "failed":
            runner.failures[name], runner.statuses[name] = before.cause, before
            return before.status
        return runner.train(name).status if runner.ask_for([name]) else "done"

    def _add_score(self, trial: SearchTrial, name: str, planned: Trial) -> None:
        """Score the stage that the trial has just trained, as the mean of its last evaluations."""
        reached = planned.steps + self.plan.settings(planned)["num_envs"]
        rows = RunFolder(self.runner.sweep.root / name).log.signal("eval_return")
        returns = [value for step, value in rows if step < reached and value is not None and math.isfinite(value)]
        if returns or planned.steps < self.search.steps:
            trial.scores.append(fmean(returns[-EVALUATIONS_IN_STAGE:]) if returns else None)
            trial.outcome = "complete" if planned.steps == self.search.steps else "unfinished"
        else:
            trial.outcome, self.runner.failures[name] = "failed", NO_SCORE

    def _plan_fresh_runs(self) -> list[str]:
        """Put the winner's and the defaults' runs on fresh seeds in the plan, and return their names, seed by seed.

        If a longer search has found another winner, the earlier one's runs leave the plan, and stay as ordinary runs.
        """
        if not (winner := best_of(self.trials)) or any(trial.outcome == "unfinished" for trial in self.trials):
            return []
        sides = {DEFAULTS: self.search.defaults, winner.label: winner.values}
        fresh = [trial for label, values in sides.items() for trial in fresh_trials(self.search, label, values)]
        searched = [trial for trial in self.runner.sweep.plan.trials if self.plan.in_search(trial)]
        return self._add(sorted(fresh, key=lambda trial: trial.seed), kept=searched)

    def _add(self, trials: list[Trial], kept: Iterable[Trial] | None = None) -> list[str]:
        sweep = self.runner.sweep
        plan = sweep.plan if kept is None else replace(sweep.plan, trials=list(kept))
        self.runner.sweep = sweep = replace(sweep, plan=plan.joined(replace(plan, trials=trials)))
        sweep.save()
        return [sweep.run_name(trial) for trial in trials]
