"""The findings about what the agent does, as `training.behaviour` stored them, and what they add to the verdict."""

from collections.abc import Iterator

from rlviz.runs.doctor.evidence import Evidence
from rlviz.runs.doctor.findings import Fault, Finding, Symptom
from rlviz.runs.store.state import RunState

KINDS = {
    "reward_loop": ("A reward loop", "it earns by going round in a loop"),
    "pays_to_linger": ("Pays to linger", "it earns by staying short of the goal"),
    "pays_to_quit": ("Pays to quit", "it ends its episodes early, without reaching a goal"),
    "constant_policy": ("A fixed action does as well", "one fixed action earns at least as much"),
}
"""The label of each finding, and the words for it in the verdict."""


def behaviour_findings(run: Evidence) -> Iterator[Finding]:
    """Where the environment check has found the same mistake, its message is kept, and gains the agent's episode."""
    for code, message in _found(run).items():
        when = f"This is about the agent of step {run.behaviour['step']:,}. " * (run.behaviour["step"] != run.step)
        symptom = Symptom(run.checked.get(code, when + message), 0, None)
        yield Finding(Fault(code, KINDS[code][0], "", ""), symptom, has_episode=True)


def cautions(run: Evidence) -> list[str]:
    """A sentence for the verdict, so that it does not simply praise an agent that has found a hole in the reward."""
    when = f"at step {run.behaviour['step']:,}, " if run.behaviour and run.behaviour["step"] != run.step else ""
    return [f"But its return may mislead: {when}{KINDS[code][1]}." for code in _found(run)]


def behaviour_gap(state: RunState) -> str:
    """A sentence if the agent's behaviour could not be judged, so that the lack of a finding is not taken for one."""
    if state.behaviour and state.behaviour["unjudged"]:
        return f"The agent's behaviour was not judged, since {state.behaviour['unjudged']}."
    return ""


def _found(run: Evidence) -> dict[str, str]:
    return run.behaviour.get("findings", {})
