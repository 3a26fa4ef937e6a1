"""The trainer, which steps an agent and its environments together. It reads no clock and writes no files."""

import gc
from contextlib import ExitStack, closing, suppress
from typing import Any, NamedTuple

import numpy as np

from rlviz.agents import user_functions
from rlviz.agents.base import Agent, make_agent
from rlviz.agents.registry import agent_spec
from rlviz.core.config.run_config import RunConfig
from rlviz.core.config.settings import Settings
from rlviz.core.errors import RlvizError
from rlviz.core.tree import Tree
from rlviz.envs import Spaces
from rlviz.envs.info import Reported, signals_of
from rlviz.training.devices import choose_device
from rlviz.training.environments import make_batch
from rlviz.training.footprint import check_fits
from rlviz.training.teacher import RuleTeacher, TeacherError
from rlviz.training.user_rules import try_values


class Episode(NamedTuple):
    number: int
    step: int
    total: float
    length: int
    truncated: bool
    reported: Reported


class Trainer:
    def __init__(self, config: RunConfig, device: str = "cpu", encoding: Spaces | None = None, steps: int = 0) -> None:
        """A new run gives its `steps`, and is refused if they would not fit in memory.

        A stored run leaves them out, and then calls `load` and `aim`.
        """
        settings = agent_spec(config.agent).settings.parse(config.settings)
        self.config, self._target = config, steps
        with ExitStack() as on_failure:
            self.envs = on_failure.enter_context(closing(make_batch(config, settings, encoding)))
            device, self.device_note = choose_device(device, self.envs.spaces)
            check_fits(settings, self.envs.spaces, device, steps, None if steps else {})
            if device == "cuda":
                gc.collect()  # An earlier run's agent and its graphs refer to each other, and so hold the GPU's memory.
            self.agent = make_agent(config.agent, settings, self.envs.spaces, config.seed, device)
            on_failure.pop_all()
        self.context = self.agent.context
        self.info_keys: list[str] = []
        """The keys of `info` that are recorded."""
        self.teacher = RuleTeacher(config, self.envs) if config.start_from else None
        self._load_functions()

    @property
    def step(self) -> int:
        return self.context.step

    @property
    def settings(self) -> Settings:
        return self.agent.settings

    def advance(self, steps: int, *, until_reset: bool = False) -> list[Episode]:
        """Take that many steps, rounded up to a multiple of `num_envs`. Returns the episodes that ended.

        With `until_reset`, it stops sooner if the first environment ends an episode. It also stops when a user's
        function fails, and leaves the error in `context.failure`.
        """
        envs, context = self.envs, self.context
        episodes, until = [], context.step + steps
        context.stepping, context.failure = True, None
        try:
            with context.meter.timing("acting"):
                while context.step < until and not context.failure:
                    episodes += self._take_step()
                    if until_reset and envs.between_episodes:
                        break
        except TeacherError as error:
            context.failure = error
        finally:
            context.stepping = False
        return episodes

    def _take_step(self) -> list[Episode]:
        agent, envs, context, meter = self.agent, self.envs, self.context, self.context.meter
        if self.teacher and context.step < self.settings.imitate_steps:
            actions = agent.act(envs.observations, envs.masks, self.teacher.advise(context.step))
        else:
            actions = agent.act(envs.observations, envs.masks)
        context.previous_step, context.step = context.step, context.step + len(actions)
        with meter.timing("environment"):
            outcome = envs.step(actions)
        agent.observe(outcome)
        if self.teacher and context.previous_step < self.settings.imitate_steps <= context.step:
            self.teacher.leave(context.step)
        episodes = []
        for ending in outcome.finished:
            episodes.append(Episode(context.episode, context.step, *ending))
            context.episode += 1
            for name, value in signals_of(ending[-1], self.info_keys).items():
                meter.add(name, value)
        return episodes

    def _load_functions(self) -> None:
        """Load the functions that the settings name, since their files may be edited before they are needed."""
        user_functions.allow(self.settings)
        in_force = self.settings.model_dump().values()
        for setting, function in self.context.functions.items():
            if setting in in_force:
                with suppress(RlvizError):  # If it is ever called, that says what is wrong.
                    function.loaded  # noqa: B018

    def aim(self, steps: int) -> None:
        """Set the step to train to. A later one is refused if the run would no longer fit in memory."""
        if steps > max(self._target, self.step):
            check_fits(self.settings, self.envs.spaces, self.context.device.type, steps, {"steps": self.step + 1})
        self._target = steps

    def change(self, name: str, value: Any) -> None:
        """Change one live setting, or carry out an intervention such as `forget`."""
        if name in self.settings.interventions:
            getattr(self.agent, name)(*([] if value is None else [np.asarray(value)]))
        else:
            settings = self.settings.changed({name: value}).resolved(self.envs.spaces)
            if name == "imitate_steps" and self.teacher:
                settings = settings.changed({name: self._end_of_imitation(settings.imitate_steps)})
            check_fits(settings, self.envs.spaces, self.context.device.type, self._target, {name: 1})
            try_values(settings, self.envs.spaces, {name: value})
            self.agent.configure(settings)
            self._load_functions()

    def _end_of_imitation(self, wanted: int) -> int:
        """An agent hands over from its rule while it observes a step, so the imitation has at least one more."""
        if self.step >= self.settings.imitate_steps:
            raise RlvizError("The run has left its rule for good. To imitate for longer, fork it from an earlier step.")
        return max(wanted, self.step + 1)

    def state(self) -> Tree:
        return {
            "settings": self.settings.model_dump(),
            "context": self.context.state(),
            "agent": self.agent.state(),
            "envs": self.envs.state(),
            "info_keys": list(self.info_keys),
        } | ({"rule": self.teacher.digest} if self.teacher else {})

    def load(self, state: Tree) -> bool:
        """Restore a checkpoint's state. Returns whether every environment replayed its episode exactly."""
        _restore(self.agent, state)
        self._load_functions()
        self.info_keys = list(state["info_keys"])
        if self.teacher and self.step < self.settings.imitate_steps:
            self.teacher.continue_from(state["rule"], self.step)
        restarted = self.envs.load(state["envs"])
        for env in restarted:
            self.agent.abandon(env)
        return not restarted

    def close(self) -> None:
        self.envs.close()


def stored_agent(config: RunConfig, spaces: Spaces, state: Tree) -> Agent:
    """The agent in a trainer's state, on the CPU, built without any of the environment's code."""
    settings = agent_spec(config.agent).settings.parse(state["settings"])
    agent = make_agent(config.agent, settings, spaces, config.seed)
    _restore(agent, state)
    return agent


def _restore(agent: Agent, state: Tree) -> None:
    agent.configure(type(agent.settings).parse(state["settings"]).resolved(agent.context.spaces))
    agent.context.load(state["context"])
    agent.load(state["agent"])
