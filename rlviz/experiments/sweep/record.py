"""A sweep's files in `.sweeps/NAME/`, beside its runs: its plan, and the progress that its process reports."""

import json
import re
import zlib
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from filelock import FileLock

from rlviz.agents.registry import AGENTS
from rlviz.agents.user_functions import stored_function
from rlviz.core import system
from rlviz.core.config.run_config import RunConfig, check_device, whole
from rlviz.core.errors import RlvizError
from rlviz.experiments.sweep.plan import Plan, Search, Trial
from rlviz.runs.store.presence import ElsewhereError
from rlviz.runs.store.runs import current_state
from rlviz.runs.store.state import RunState

HOME = ".sweeps"
FORMAT_VERSION = 1
LONGEST_LABEL = 100
MOST_JOBS = 256


@dataclass(frozen=True)
class Place:
    """Where a sweep's trials train. It does not define the trials, so a sweep may be finished in another place."""

    device: str = "auto"
    jobs: int | None = None
    """How many trials run at once on this machine. By default, as many as fill its cores."""
    ray: str | None = None

    def checked(self) -> "Place":
        if self.jobs is not None and self.ray is not None:
            raise RlvizError("Give --jobs or --ray, not both. On Ray, the cluster's size sets how many trials run.")
        jobs = None if self.jobs is None else whole("jobs", self.jobs, high=MOST_JOBS)
        return Place(check_device(self.device), jobs, self.ray)


@dataclass
class News:
    """The progress that the sweep's process reports, in `news.json`.

    The trials' folders cannot show it all: a trial may be on another machine, or may have failed before it had a
    folder.
    """

    running: dict[str, int] = field(default_factory=dict)
    """The step of each trial that is being trained."""
    failures: dict[str, str] = field(default_factory=dict)


class TrialStatus(NamedTuple):
    status: Literal["done", "running", "failed", "unfinished"]
    step: int
    cause: str = ""


@dataclass(frozen=True)
class Sweep:
    root: Path
    name: str
    plan: Plan
    place: Place
    started: float
    """The Unix time at which the sweep was last started or resumed."""

    @property
    def runs(self) -> list[str]:
        """The names of its trials' runs. A trial that has not started has no folder yet."""
        return list(self.trials)

    @property
    def compared(self) -> list[str]:
        """The runs that stand for the sweep in a comparison.

        For a tuning those are the trials of its search, until its runs on fresh seeds have begun.
        """
        if not self.plan.search:
            return self.runs
        fresh = [name for name, trial in self.trials.items() if not self.plan.in_search(trial)]
        begun = any((self.root / name).exists() for name in fresh)
        return fresh if begun else [name for name in self.trials if name not in fresh]

    @cached_property
    def trials(self) -> dict[str, Trial]:
        return {self.run_name(trial): trial for trial in self.plan.trials}

    @property
    def path(self) -> Path:
        return self.root / HOME / self.name

    @property
    def stop_path(self) -> Path:
        """The file whose presence asks the sweep to stop."""
        return self.path / "stop"

    @property
    def output_path(self) -> Path:
        return self.path / "output.log"

    @property
    def live(self) -> bool:
        return system.is_held(self.lock())

    def lock(self) -> FileLock:
        """The lock that the process running the sweep holds. The system frees it if that process dies."""
        return FileLock(self.path / "lock")

    def run_name(self, trial: Trial) -> str:
        if trial.label:
            return f"{self.name}-{trial.label}-seed{trial.seed}"
        label = "".join(f"-{key}={_spelled(trial.values[key])}" for key in self.plan.keys)
        if len(label) > LONGEST_LABEL:
            label = f"{label[: LONGEST_LABEL - 9]}-{_digest(label)}"
        return f"{self.name}{label}-seed{trial.seed}"

    def statuses(self) -> dict[str, TrialStatus]:
        """The status of each trial, by the name of its run."""
        news = self.news() if self.live else News(failures=self.news().failures)
        return {name: self.status(name, news) for name in self.trials}

    def status(self, name: str, news: News) -> TrialStatus:
        """The status of one trial. A trial that `news` lists as running is so. Otherwise its run's folder decides."""
        if name in news.running:
            return TrialStatus("running", news.running[name])
        trial, step, failure = self.trials[name], 0, news.failures.get(name, "")
        if (self.root / name).exists():
            try:
                state = current_state(self.root / name)
            except ElsewhereError as away:
                return TrialStatus("running", away.step)
            except (RlvizError, OSError, ValueError) as error:
                return TrialStatus("failed", 0, str(error))
            if not is_run_of(self.plan, trial, state):
                return TrialStatus("failed", 0, "Another run has taken its name.")
            if state.step >= trial.steps and (state.status == "finished" or state.target > trial.steps):
                return TrialStatus("done", state.step)
            if state.live:
                return TrialStatus("running", state.step)
            step = state.step
        return TrialStatus("failed" if failure else "unfinished", step, failure)

    def stop(self) -> None:
        """Ask the sweep to stop, whichever process runs it. Its trials take a checkpoint first."""
        try:
            self.stop_path.touch()
        except OSError as error:
            raise RlvizError(f"Cannot stop the sweep {self.name!r}: {error.strerror}.") from error

    def save(self) -> None:
        record = {"plan": asdict(self.plan), "place": asdict(self.place), "started": self.started}
        write_json(self.path / "sweep.json", {"version": FORMAT_VERSION} | record)

    def news(self) -> News:
        with suppress(OSError, ValueError, TypeError):
            return News(**json.loads((self.path / "news.json").read_bytes()))
        return News()

    def tell(self, news: News) -> None:
        write_json(self.path / "news.json", asdict(news))


def list_sweeps(root: Path) -> list[Sweep]:
    """The sweeps that can be read, newest first."""
    sweeps = []
    for path in (root / HOME).glob("*/sweep.json"):
        with suppress(RlvizError):
            sweeps.append(open_sweep(root, path.parent.name))
    return sorted(sweeps, key=lambda sweep: -sweep.started)


def open_sweep(root: Path, name: str) -> Sweep:
    path = root / HOME / name / "sweep.json"
    try:
        record = json.loads(path.read_bytes())
        if record["version"] > FORMAT_VERSION:
            raise RlvizError(f"The sweep {name!r} was made by a newer rlviz. Upgrade rlviz to open it.")
        stored = record["plan"]
        base, keys = RunConfig(**stored["base"]), list(stored["keys"])
        if base.agent in AGENTS:  # Newer settings get the values that the sweep's stored runs have.
            settings = AGENTS[base.agent].description.completed(base.settings)
            base = replace(base, settings={name: value for name, value in settings.items() if name not in keys})
        trials, search = [Trial(*trial) for trial in stored["trials"]], stored.get("search")
        plan = Plan(base, keys, trials, stored.get("versions", {}), search and Search(**search))
        return Sweep(root, name, plan, Place(**record["place"]), float(record["started"]))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise RlvizError(f"Cannot read the sweep {name!r}: {error}. Delete {path.parent}; its runs stay.") from None


def is_run_of(plan: Plan, trial: Trial, state: RunState) -> bool:
    """Whether a run started with this trial's agent, task, seed and settings. Its name alone proves nothing."""
    config, wanted = state.config, plan.task(trial)
    return (
        state.parent is None
        and replace(config, preset=wanted.preset, settings=wanted.settings) == wanted
        and all(config.settings.get(name, value) == value for name, value in plan.settings(trial).items())
    )


def _spelled(value: Any) -> str:
    """Spell a setting's value for a run's name. A value that does not fit gets a digest, so names stay distinct."""
    if isinstance(value, list) and all(isinstance(item, int) for item in value):
        return "x".join(map(str, value)) or "none"
    text = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
    if re.fullmatch(r"[a-z0-9_.+-]{1,30}", text):
        return text.removesuffix(".0") if isinstance(value, float) else text
    if (function := stored_function(text)) and re.fullmatch(r"[a-z0-9_]{1,30}", function.__name__):
        return f"{function.__name__}_{_digest(text)}"
    words = re.findall(r"[a-z0-9]{1,12}", re.split(r"[/\\]", text.lower())[-1])  # Of a path, only the file's name.
    return "_".join([*words[:3], _digest(text)])


def _digest(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"


def write_json(path: Path, content: dict[str, Any]) -> None:
    partial = path.with_suffix(".partial")
    try:
        partial.write_text(json.dumps(content), encoding="utf-8")
        system.once_free(lambda: partial.replace(path))
    except OSError as error:
        raise RlvizError(f"Cannot write to {path.parent}: {error.strerror}.") from error
