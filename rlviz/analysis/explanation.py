"""One of NEC's decisions as a table of the neighbours behind each Q."""

import numpy as np

from rlviz.tree import Tree

PRIOR_ID = -1


def neighbour_table(reasons: Tree) -> dict[str, np.ndarray]:
    """Columns `action`, `id`, `distance`, `weight` and `value`, nearest first. For an action, weights sum to 1.

    The weight that the entries leave goes to the prior: a neighbour of value 0 that lies nowhere.
    """
    left = 1 - reasons["weights"].sum(1)
    prior = {"ids": PRIOR_ID, "distances": np.nan, "weights": left, "values": 0.0}
    padded = {name: np.column_stack([reasons[name], np.broadcast_to(fill, left.shape)]) for name, fill in prior.items()}
    shown = np.column_stack([reasons["ids"] >= 0, (left > 1e-12) & reasons["has_prior"]])
    return {"action": shown.nonzero()[0]} | {name.removesuffix("s"): column[shown] for name, column in padded.items()}
