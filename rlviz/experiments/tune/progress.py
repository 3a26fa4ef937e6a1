"""A tuning's progress as lines of text, for a terminal or a notebook."""

from rich.console import Console

from rlviz.core.config.text import as_typed
from rlviz.core.wording import counted, listed
from rlviz.experiments.sweep.record import Sweep
from rlviz.experiments.sweep.runner import Statuses
from rlviz.experiments.tune.plan import search_of, stage_ends
from rlviz.experiments.tune.trials import read_trials


class Printer:
    """Prints a line when a tuning starts, and when each of its trials and runs ends."""

    def __init__(self, console: Console) -> None:
        self._console, self._told = console, set[str]()

    def watch(self, sweep: Sweep, statuses: Statuses) -> None:
        search, trials, ends = search_of(sweep.plan), read_trials(sweep), stage_ends(sweep.plan)
        ended = [trial for trial in trials if trial.outcome != "unfinished"]
        if not self._told:
            self._told |= {trial.label for trial in ended if trial.outcome != "failed"}
            plan = f"{counted(search.trials, 'trial')} of up to {search.steps:,} steps"
            before = f", {len(self._told):,} of them done earlier" * bool(self._told)
            self._tell("", f"Tuning {sweep.name}: {listed(list(search.space), 20)}. The defaults and {plan}{before}.")
        for trial in ended:
            values = " ".join(f"{name}={as_typed(value)}" for name, value in trial.values.items())
            how = "failed" if trial.outcome == "failed" or trial.score is None else f"scored {trial.score:.5g}"
            early = f" at step {ends[len(trial.scores) - 1]:,}, and was stopped" * (trial.outcome == "stopped early")
            self._tell(trial.label, f"{trial.label} {how}{early}: {values}")
        fresh = {name: one.status for name, one in statuses.items() if sweep.trials[name].seed != search.seed}
        for name, status in fresh.items():
            if status in ("done", "failed"):
                self._tell(name, f"On a fresh seed, {status}: {name}")

    def _tell(self, about: str, line: str) -> None:
        if about not in self._told:
            self._told.add(about)
            self._console.print(line)
