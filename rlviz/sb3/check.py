"""Plays the environment check on the callback's `eval_env`."""

from collections.abc import Callable
from typing import Any

from rlviz.core.errors import RlvizError
from rlviz.envs import Environment
from rlviz.envs.check import TITLES
from rlviz.envs.check.coverage import NOT_ADAPTED
from rlviz.runs.store.folder import RunFolder
from rlviz.runs.tracking.terms import TermFinder
from rlviz.sb3.environment import EvalEnv
from rlviz.training.run_check import RunCheck


class EvalEnvCheck:
    """Checks `eval_env` when a run of our own agents would check its environment, and puts back its attributes."""

    def __init__(self, folder: RunFolder, env: EvalEnv, terms: TermFinder, between_steps: Callable[[], Any]) -> None:
        self._folder, self._eval_env, self._check = folder, env, RunCheck(folder, terms, between_steps)
        self._env: Environment | None = None

    def play_if_due(self, step: int, *, slow: bool, last: bool = False) -> None:
        if not RunCheck.steps_due(self._folder.state(), step, slow=slow, last=last):
            return
        try:
            env = self._env = self._env or Environment("eval_env", {}, action_form="reals", made=self._eval_env.lent())
        except RlvizError as error:
            self._folder.log.update({"checked": {}, "unjudged": dict.fromkeys(TITLES, NOT_ADAPTED)})
            self._folder.note(f"The check could not play eval_env. {error}")
            return
        state = env.attributes.state()
        try:
            self._check.play_if_due(env, state, step, slow=slow, last=last)
        finally:
            env.attributes.restore(state)
