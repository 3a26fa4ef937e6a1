"""The environment check as a run plays it: within a budget of steps, and again while some rule is unjudged."""

from collections.abc import Callable

from rlviz.core.tree import Tree
from rlviz.envs import Environment
from rlviz.envs.check import TITLES, check_environment
from rlviz.envs.check.coverage import FOR_GOOD, SUSPECTED
from rlviz.runs.store.folder import RunFolder
from rlviz.runs.store.state import RunState
from rlviz.runs.tracking.terms import TermFinder

USUAL_STEPS, FEWEST_STEPS, MOST_STEPS = 4_000, 20, 60_000
SUSPICION_STEPS = 12_000
"""The budget at the end of a run whose check has suspected hidden state."""
SLOW_SHARE = 0.02
"""The check's steps for each training step on a slow environment."""


def affordable_steps(step: int, target: int, *, slow: bool) -> int:
    """The budget for one check. It grows with the run, and never depends on how long the steps took."""
    steps = SLOW_SHARE * step if slow else min(3 * target, max(USUAL_STEPS, target // 10, step // 4))
    return min(MOST_STEPS, max(FEWEST_STEPS, int(steps)))


class RunCheck:
    """Keeps the run's facts `checked`, `unjudged` and `check_steps`, which a fork inherits."""

    def __init__(self, folder: RunFolder, terms: TermFinder, between_steps: Callable[[], None]) -> None:
        self._folder, self._terms, self._between_steps = folder, terms, between_steps

    def play_if_due(self, env: Environment, state: Tree, step: int, *, slow: bool, last: bool = False) -> None:
        """Call it at each evaluation, and with `last` at the end of the run. It leaves `env` in another state.

        An incomplete check is repeated whenever the budget has doubled, so all repeats together cost no more than the
        latest does. At the end of the run, any larger budget is enough.
        """
        run = self._folder.state()
        if not (steps := self.steps_due(run, step, slow=slow, last=last)):
            return
        open_rules = list(TITLES) if run.checked is None or run.unjudged is None else list(run.unjudged)
        env.attributes.restore(state)
        check = check_environment(env, steps, self._between_steps)
        # A rule that this play could not judge keeps the answer that an earlier one gave.
        findings = {code: told for code, told in (run.checked or {}).items() if code in check.unjudged} | check.findings
        answered = _answered(run)
        # Training plays far more episodes than the check, so it is the better test for a rare crash.
        left_open = {*open_rules} - {*findings, *answered, "crashed"}
        unjudged = {code: why for code, why in check.unjudged.items() if code in left_open}
        findings = {code: findings[code] for code in TITLES if code in findings and code not in answered}
        lines = run.step_lines | ({"random": check.summary["unrun"]} if "unrun" in check.summary else {})
        self._folder.log.update({"checked": findings, "unjudged": unjudged, "check_steps": steps, "step_lines": lines})
        self._terms.take_steps(check.rows)

    @staticmethod
    def steps_due(run: RunState, step: int, *, slow: bool, last: bool) -> int:
        """The budget of the check that is due now, or 0 if none is."""
        if run.settings.get("record", "full") != "full":
            return 0
        steps = affordable_steps(step - run.first_step, max(step, run.target) - run.first_step, slow=slow)
        if run.checked is None or run.unjudged is None:
            return steps
        if all(why in FOR_GOOD for why in run.unjudged.values()):
            return 0
        if last and not slow and SUSPECTED in run.unjudged.values():
            steps = max(steps, min(SUSPICION_STEPS, 10 * (step - run.first_step)))
        return steps if steps >= 2 * run.check_steps or (last and steps > run.check_steps) else 0


def _answered(run: RunState) -> set[str]:
    """The findings whose advice the run already follows."""
    remembers = run.settings.get("recurrent", "none") != "none" or "Lstm" in str(run.settings.get("policy"))
    return {code for code, follows in (("hidden_state", remembers), ("one_episode", run.config.test)) if follows}
