"""A run's best checkpoint."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from rlviz.store.folder import RunFolder

BEST = "best"


class Best(NamedTuple):
    value: float
    """The evaluation that chose it. That was partly luck, so it is not the score to quote."""
    step: int


def best_of(evaluations: Mapping[int, float | None], checkpoints: Collection[int]) -> Best | None:
    """Of several that were evaluated alike, the latest."""
    return max(
        (Best(value, step) for step in checkpoints if (value := evaluations.get(step)) is not None), default=None
    )


def best_checkpoint(folder: RunFolder) -> Best | None:
    return best_of(dict(folder.log.signal("eval_return")), [file.step for file in folder.checkpoints.files()])
