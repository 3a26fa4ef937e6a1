"""`rlviz.tune`, and the result that it gives."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from rlviz.api.run import Run
from rlviz.core.errors import RlvizError
from rlviz.core.paths import expanded
from rlviz.core.terminal import PlainConsole
from rlviz.envs import notebook_envs
from rlviz.envs.fresh_import import require_not_loading
from rlviz.experiments.sweep import Place
from rlviz.experiments.tune.conclusion import Conclusion, conclusion_of
from rlviz.experiments.tune.plan import make_tuning
from rlviz.experiments.tune.progress import Printer
from rlviz.experiments.tune.report import train_command, trial_rows
from rlviz.experiments.tune.runner import run_tuning
from rlviz.training.evaluation.references import policies_of


class Tuning:
    """What a tuning found."""

    def __init__(self, conclusion: Conclusion) -> None:
        self._conclusion = conclusion

    def __repr__(self) -> str:
        return f"{self.verdict}\n\n{self.command}"

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that it changed. There are none unless they clearly beat the defaults on fresh seeds."""
        return self._conclusion.settings

    @property
    def run(self) -> Run:
        """The run that trained with those settings on the first fresh seed. It was not picked for its score."""
        if not (names := self._conclusion.runs):
            raise RlvizError(f"Every run with these settings failed. {self.verdict}")
        return Run(self._conclusion.sweep.root / names[0])

    @property
    def table(self) -> pd.DataFrame:
        """A row for each trial of the search, best first. The best score is partly luck, so do not quote it."""
        return pd.DataFrame(trial_rows(self._conclusion.sweep, self._conclusion.trials))

    @property
    def verdict(self) -> str:
        """Whether the gain is real, how the result compares with each reference, and which settings mattered."""
        return self._conclusion.verdict

    @property
    def command(self) -> str:
        """The command that trains `run` again."""
        return train_command(self._conclusion)


def tune(
    agent: str,
    env: str | Callable[..., Any],
    steps: int | None = None,
    trials: int = 20,
    space: Mapping[str, tuple[float, float] | list[Any]] | None = None,
    seeds: int = 5,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    preset: str | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    references: Mapping[str, str | Callable[[Any], Any]] | None = None,
    test_env: str | Callable[..., Any] | None = None,
    test_env_kwargs: Mapping[str, Any] | None = None,
    start_from: str | Callable[[Any], Any] | None = None,
    device: str = "auto",
    jobs: int | None = None,
    ray: str | None = None,
    runs: str | Path = "runs",
    name: str | None = None,
) -> Tuning:
    """Search for better settings, then train the best trial's beside the defaults on `seeds` fresh seeds.

    `space` gives each setting to try a `(low, high)` or a list of choices. By default it is the agent's own, less what
    `settings` fixes. Trials train in `jobs` worker processes, or on the Ray cluster `ray`. The other arguments are
    those of `train`. After an interrupt, the same call goes on where it stopped.
    """
    require_not_loading()
    task = {"preset": preset, "env_kwargs": env_kwargs, **policies_of(references, start_from)}
    task |= {"test_env": notebook_envs.name_of(test_env), "test_env_kwargs": test_env_kwargs}
    env = notebook_envs.name_of(env)
    plan = make_tuning(agent, env, space, trials, seeds, seed=seed, steps=steps, fixed=settings, **task)
    printer = Printer(PlainConsole(soft_wrap=True, force_jupyter=False))
    sweep, stopped_by = run_tuning(expanded(runs), plan, name, Place(device, jobs, ray), printer.watch)
    if stopped_by and not sweep.stop_path.exists():
        raise KeyboardInterrupt
    if not (conclusion := conclusion_of(sweep)):
        raise RlvizError(f"The tuning {sweep.name!r} was stopped. The same call goes on with it.")
    return Tuning(conclusion)
