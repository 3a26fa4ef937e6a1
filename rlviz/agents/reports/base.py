"""What there is to see in an agent, as named arrays. Reporting changes nothing, and draws none of its numbers."""

from typing import Any, Protocol

import numpy as np

from rlviz.tree import Tree


class Report(Protocol):
    """Built as `Report(agent)`. Its other public methods answer questions: keyword arguments in, a tree out.

    An observation among those arguments is already encoded and checked.
    """

    def gauges(self) -> dict[str, float]:
        """Signals that cost too much to take at every step. They depend on the agent's state alone."""

    def snapshot(self) -> Tree:
        """The insides now.

        "table", if present, holds equally long columns with an "id" among them, a row for each entry or
        transition. History keeps a sample of those rows and all the rest, so the rest must be small.
        """

    def observations(self) -> np.ndarray:
        """Up to a few hundred observations that the agent has met, to show its network. Perhaps none."""

    def forward(self, observations: Any) -> Any:
        """Run the whole network on a tensor of such observations, so that hooks see its activations."""


def sample_rows(count: int, most: int, step: int) -> np.ndarray:
    """Up to `most` distinct indices below `count`: the same at the same step, whoever looked before."""
    return np.random.default_rng(step).choice(count, min(count, most), replace=False)
