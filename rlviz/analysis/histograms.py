"""Bins that suit the numbers in them."""

import numpy as np


def bin_edges(values: np.ndarray, bins: int = 40, *, log: bool = False) -> np.ndarray:
    """At most `bins` bins over the finite values, or with `log` the positive ones. Whole numbers get whole bins."""
    values = values[np.isfinite(values) & (values > 0 if log else True)]
    low, high = (float(values.min()), float(values.max())) if len(values) else (1.0, 1.0)
    if log:
        return np.geomspace(low, high, bins + 1) if high > low * 1.0001 else np.geomspace(low / 2, high * 2, 10)
    if values.dtype.kind in "biu":
        width = (high - low) // bins + 1
        return low - 0.5 + width * np.arange((high - low) // width + 2)
    if high - low <= 1e-6 * abs(high):
        return low + np.linspace(-0.5, 0.5, 10) * (abs(low) or 1)
    return np.linspace(low, high, bins + 1)
