"""Four small tasks in real units, each with a good rule of the kind that an engineer would already have.

Each file stands alone, as a user's would. It makes up its own table of fifteen months from a fixed seed. The argument
`split="train"` plays the first year, and `split="test"` the quarter after it. The numbers in each rule were chosen by a
grid search on the training year. The tasks and the rules are model-written.

Defaults may be tuned on `TUNING` only. `HELD_OUT` is for reporting.
"""

from pathlib import Path

CLASSES = {"battery": "Battery", "dairy": "Dairy", "heat_pump": "HeatPump", "servers": "Servers"}
TUNING = ("battery", "dairy")
HELD_OUT = ("heat_pump", "servers")
TEST = {"split": "test"}
"""The arguments that choose a task's test split."""


def env_of(task: str) -> str:
    return f"{Path(__file__).with_name(task)}.py:{CLASSES[task]}"


def rule_of(task: str) -> str:
    return f"{Path(__file__).with_name(task)}.py:rule"
