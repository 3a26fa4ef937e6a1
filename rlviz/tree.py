"""The one shape in which state, snapshots and answers travel between layers."""

from typing import Any

Tree = dict[str, Any]
"""Nested dicts and lists whose leaves are NumPy arrays or JSON values. The store can write any tree."""
