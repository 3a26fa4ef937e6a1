"""A run, as the Python interface gives it."""

import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
import pandas as pd

from rlviz.api.insides import Insides
from rlviz.core.config.run_config import whole
from rlviz.core.errors import RlvizError
from rlviz.envs import Spaces, notebook_envs
from rlviz.envs.environment import NO_LIMIT
from rlviz.figures.source import Source
from rlviz.figures.summary import summary_html
from rlviz.figures.worth import worth_card
from rlviz.runs.doctor.stored import diagnosis_of
from rlviz.runs.store import forks, tables
from rlviz.runs.store.state import RunState
from rlviz.runs.store.summary import LEAVES, MOST_LEAVES, NO_TREE, Summary, read_learned, why_none
from rlviz.training import lifecycle
from rlviz.training.progress import notebook_progress
from rlviz.training.user_rules import tried

if TYPE_CHECKING:
    import plotly.graph_objects as go

    from rlviz.agents import base


def findings_table(messages: Mapping[str, str], **attrs: Any) -> pd.DataFrame:
    table = pd.DataFrame(messages.items(), columns=["code", "message"], dtype="str")
    table.attrs = {**attrs}
    return table


class Policy:
    """A frozen copy of a run's greedy policy. It uses the environment's own observations and actions."""

    def __init__(self, policy: "base.Policy", spaces: Spaces) -> None:
        self._policy, self._spaces = policy, spaces

    def reset(self) -> None:
        """Start a new episode."""
        self._policy.reset()

    def act(self, observation: Any, mask: Any = None) -> Any:
        decision = self._policy.decide(self._spaces.encode(observation), self._spaces.encode_mask(mask))
        return self._spaces.action_space.decode(decision.action)


class Run(Insides):
    """A handle on a stored or running run: read its results, ask its agent, or steer, resume and fork it.

    It reads the run's folder each time, so what it reports is always current.
    """

    def __repr__(self) -> str:
        state = self._folder.state()
        task = " on ".join(filter(None, [state.config.agent, state.config.env]))
        return f"<Run {self._folder.name!r}: {task}, {state.status} at step {state.step:,}>"

    def _repr_html_(self) -> str:
        run = Source(self._folder, self._ask)
        results = {"recent return": self._folder.log.recent_return(), "greedy return": run.curve("eval_return").last}
        return summary_html(self._folder.name, run.state, run.curve("return"), run.episodes, results)

    @property
    def path(self) -> Path:
        return self._folder.path

    @property
    def step(self) -> int:
        return self._folder.state().step

    @property
    def settings(self) -> dict[str, Any]:
        """The settings in force."""
        return self._folder.state().settings

    @property
    def status(self) -> str:
        return self._folder.state().status

    @property
    def notes(self) -> list[str]:
        """Messages about what rlviz adapted or could not do in this run, as the Lab page lists them."""
        return self._folder.state().notes

    def episodes(self) -> pd.DataFrame:
        """A row for each training episode: `episode`, `return`, `length`, and the `step` and `seconds` at its end."""
        return tables.episodes(self._folder)

    def metrics(self) -> pd.DataFrame:
        """`step`, `name` and `value` of every recorded signal."""
        return tables.metrics(self._folder)

    def changes(self) -> pd.DataFrame:
        """`step`, `name`, `old` and `new` of every change and intervention."""
        return tables.changes(self._folder)

    def set(self, **settings: Any) -> None:
        """Change live settings. A run that is not training makes the change when it is resumed."""
        state = self._steerable()
        self._folder.log.send(forks.checked_changes(state, state.settings, tried(self._folder, settings)))

    def pause(self) -> None:
        self._steerable()
        self._folder.log.send({"pause": None})

    def stop(self) -> None:
        """Have the worker take a checkpoint and end."""
        self._steerable()
        self._folder.log.send({"stop": None})

    def forget(self, ids: Iterable[int]) -> None:
        """Remove entries from NEC's memory or transitions from DQN's replay, by id.

        This is queued like a change of settings, and the run takes a checkpoint first.
        """
        state = self._folder.require("checkpoints")
        look_up = self.transition if state.offers("replay") else self.entry
        self._folder.require("replay" if state.offers("replay") else "memory")
        wanted = [whole("An id", one, low=0) for one in (ids if isinstance(ids, Iterable) else [ids])]
        if not state.live:
            for missing in np.setdiff1d(wanted, self._ask("ids"))[:1]:
                look_up(int(missing))  # Raises, and says why.
        if wanted:
            self._folder.log.send({"forget": wanted})

    def resume(self, steps: int | None = None, env: str | Callable[..., Any] | None = None) -> "Run":
        """Train until the run has `steps` steps in total, by default its last target.

        A paused run continues in its own worker, and this waits for it. `env` says where the environment is now, if it
        has moved. The run remembers that.
        """
        moved = notebook_envs.name_of(env)
        pausing = any(command.name == "pause" for command in self._folder.log.commands())
        with notebook_progress(self._folder) as progress:
            if self.status == "paused" or (pausing and self._folder.state().live):
                self._folder.log.send({"continue": None if steps is None else whole("steps", steps, low=self.step)})
                while self._folder.state().live:
                    time.sleep(0.05)
                    progress(self.step)
            else:
                with notebook_envs.in_use(moved or self._folder.state().config.env):
                    lifecycle.work(self._folder, steps, env=moved, progress=progress)
        return self

    def fork(self, name: str, at: int | str | None = None, settings: Mapping[str, Any] | None = None) -> "Run":
        """A new, stopped run beside this one, from its last checkpoint at or before step `at`, or from its "best"."""
        return Run(forks.fork(self._folder, name, at, tried(self._folder, settings or {})).path)

    def act(self, observation: Any, mask: Any = None) -> Any:
        """The greedy action, in the environment's own action space. Ties take the lowest."""
        if self._folder.require("checkpoints").settings.get("recurrent", "none") != "none":
            raise RlvizError("A recurrent run's action depends on the episode so far. Use run.policy() instead.")
        return self._folder.spaces.action_space.decode(self._decide(observation, mask)["action"])

    def policy(self, at: int | str | None = None) -> Policy:
        """A frozen copy of the greedy policy, as of the last checkpoint, the last by step `at`, or the "best"."""
        return Policy(self._stored_at(at).current().policy(), self._folder.spaces)

    def environment(self, env: str | Callable[..., Any] | None = None) -> gym.Env:
        """A new instance of the run's environment.

        Its wrappers have their state from the last checkpoint, and its normalizers are frozen.
        """
        return self._stored.environment(notebook_envs.name_of(env))

    def evaluate(
        self,
        episodes: int = 10,
        seed: int = 0,
        env: str | Callable[..., Any] | None = None,
        at: int | str | None = None,
        policy: str | Callable[[Any], Any] | None = None,
        env_kwargs: Mapping[str, Any] | None = None,
    ) -> np.ndarray:
        """Play greedy episodes with the last checkpoint, or the one at `at`, and return their returns.

        The environment's wrappers have their state from that checkpoint. With `policy`, "random" or a function plays
        the same episodes instead. This warns if an episode was cut short, or if the environment is not the one that the
        run trained on. `env_kwargs` changes some of the environment's arguments, to try the agent on another task.
        """
        score = self._stored_at(at).evaluate(episodes, seed, notebook_envs.name_of(env), policy, env_kwargs)
        if score.cut:
            warnings.warn(f"{score.cut:,} of these episodes were cut short. {NO_LIMIT}", stacklevel=2)
        return np.array(score.returns)

    def diagnose(self) -> pd.DataFrame:
        """A row for each of the doctor's findings: `code` and `message`. Its verdict is in `attrs["verdict"]`."""
        diagnosis = diagnosis_of(self._folder)
        messages = {finding.fault.code: finding.message for finding in diagnosis.findings}
        return findings_table(messages, verdict=diagnosis.verdict.sentence)

    def summarize(self, leaves: int = 8) -> Summary:
        """The policy as a decision tree of at most that many leaves, with a few sentences on what the agent does.

        Print it, or read its `text`, its `agreement` with the agent, its `returns` when it plays, and whether it is
        `faithful`. `act(observation)` plays it. A finished run has stored a tree of 8 leaves, and any other is fitted
        now. A Stable-Baselines3 run gives the largest that it has stored: of 2, 4, 8, 16 or 32.
        """
        leaves, state = whole("leaves", leaves, low=2, high=MOST_LEAVES), self._folder.require("episode")
        if self._folder.spaces.is_image:
            raise RlvizError(NO_TREE)
        learned = read_learned(self._folder)
        if state.offers("checkpoints") and not (learned and leaves == LEAVES and learned.is_ample):
            learned = self._stored.summarize(leaves)
        if learned is None:
            raise RlvizError(why_none(state))
        return Summary(learned, self._folder.spaces, leaves)

    def figure(self, name: str | pd.DataFrame) -> "go.Figure":
        """One of the dashboard's charts, as a Plotly figure.

        `name` is a signal, such as "return", or a page's chart, such as "memory/map". The error for an unknown name
        lists the charts that this run has. It may also be the table that `ablate` returned, to draw that.
        """
        from rlviz.figures.catalogue import named_figure, plotly_figure

        if isinstance(name, pd.DataFrame):
            return plotly_figure(worth_card(name, self._folder.state()))
        return named_figure(Source(self._folder, self._ask), name)

    def _steerable(self) -> RunState:
        state = self._folder.state()
        return state if state.live else self._folder.require("checkpoints")
