"""How a signal (a metric that is logged during a run) is declared, and the signals that agents share."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Signal:
    name: str
    title: str
    unit: str
    """The label of the chart's vertical axis."""
    help: str
    """The sentence under the chart: what the number is, and how to read it."""
    log: bool = False


TIME_PARTS = {
    "environment": "stepping the environment",
    "acting": "choosing actions and storing what followed",
    "search": "finding neighbours",
    "update": "learning",
    "recording": "logging, evaluating, taking snapshots and checkpoints",
}

TEST_RETURN, TEST_REFERENCE = "test_return", "test/reference/"

COMMON = (
    Signal("return", "Return", "return", "The sum of rewards in each training episode, exploration included."),
    Signal("eval_return", "Greedy evaluation", "return", "The mean return of greedy episodes, with no exploration."),
    Signal(TEST_RETURN, "Test", "return", "The mean return of greedy episodes on the test environment."),
    Signal(
        "success_rate",
        "Success",
        "share of episodes",
        "The share of training episodes whose last info had is_success true.",
    ),
    Signal(
        "eval_success_rate",
        "Greedy success",
        "share of episodes",
        "The share of greedy episodes whose last info had is_success true.",
    ),
    Signal("eval_error", "Standard error", "return", "The standard error of the final evaluation's mean return."),
    Signal("eval_count", "Final episodes", "episodes", "How many episodes the final evaluation played."),
    Signal(
        "eval_cut_share",
        "Episodes cut short",
        "share",
        "The share of an evaluation's episodes that were cut short because the environment declares no time limit.",
    ),
    Signal("steps_per_second", "Speed", "steps per second", "Environment steps per second, pauses left out."),
    Signal("grad_norm", "Gradient norm", "norm", "The norm of all the network's gradients, before clipping.", log=True),
    Signal("clipped_share", "Updates clipped", "share", "The share of updates whose gradients were clipped."),
    Signal(
        "dormant_share",
        "Dormant units",
        "share",
        "The share of the watched modules' units whose mean absolute activation is under 2.5% of their layer's "
        "average.",
    ),
    *(
        Signal(f"time_{part}", part.capitalize(), "share of time", f"The share of time spent {doing}.")
        for part, doing in TIME_PARTS.items()
    ),
)

ACTION_VALUES = (
    Signal("q", "Q", "value", "The best action's value in the states that the agent visits."),
    Signal("epsilon", "Exploration", "ε", "The chance of a random action."),
    Signal(
        "overestimation",
        "Overestimation",
        "Q − return",
        "Q minus the discounted return that followed, in greedy episodes. Above zero, the agent expects too much.",
    ),
    Signal(
        "margin",
        "The decision's margin",
        "value",
        "In a fork that tests forgetting, the Q of the action in question minus that of its rival. Below zero, "
        "the agent now prefers the rival.",
    ),
    Signal(
        "action_gap",
        "Action gap",
        "value",
        "The best Q minus the second best, in greedy episodes. Near zero, small errors change the action.",
    ),
)


def evaluated(name: str) -> str:
    """The name of a training signal's counterpart in evaluation, such as "eval_return" for "return"."""
    return f"eval/{name}" if name.startswith("info/") else f"eval_{name}"


def undeclared(name: str) -> Signal:
    """Describe a signal that nobody declared, as far as its name allows."""
    if key := re.fullmatch(r"(eval/)?info/(.+?)(/last)?", name, re.DOTALL):
        episodes = "greedy" if key[1] else "training"
        what = "Its last value in" if key[3] else "Its sum over"
        return Signal(
            name, name, "value", f"{what} an episode, as the environment reports it. The mean over {episodes} episodes."
        )
    if name.startswith("reference/"):
        return Signal(name, name, "return", "The mean return of a policy to beat, on the evaluation's episodes.")
    if name.startswith(TEST_REFERENCE):
        return Signal(name, name, "return", "The mean return of a policy to beat, on the test's episodes.")
    return Signal(name, name, "value", "As it was logged.")
