"""A figure as a Plotly object, for use outside the dashboard."""

import base64
from typing import Any

import numpy as np
import plotly.graph_objects as go

from rlviz.figures.base import Figure, escape


def plotly_figure(title: str, figure: Figure) -> go.Figure:
    """Its traces hold NumPy arrays, so that people can read and change them."""
    made = go.Figure(_unpacked(figure["data"]), figure["layout"])
    return made.update_layout(
        template="plotly_white", title_text=escape(title), margin_t=max(80, made.layout.margin.t or 0)
    )


def _unpacked(part: Any) -> Any:
    if isinstance(part, list):
        return [_unpacked(one) for one in part]
    if not isinstance(part, dict):
        return part
    if "bdata" not in part:
        return {name: _unpacked(one) for name, one in part.items()}
    array = np.frombuffer(base64.b64decode(part["bdata"]), f"<{part['dtype']}")
    return array.reshape([int(size) for size in part["shape"].split(",")]) if "shape" in part else array
