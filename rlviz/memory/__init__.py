"""Memories: the differentiable neural dictionary, and what the agents keep their experience in."""

from rlviz.memory.dnd import DND

__all__ = ["DND"]
