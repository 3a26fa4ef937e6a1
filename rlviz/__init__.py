"""A live lab for reinforcement-learning agents that remember.

The names here and `rlviz.memory.DND` are the public interface. Every other module is private.
"""

from typing import TYPE_CHECKING, Any

import rlviz.envs  # noqa: F401 - registers the built-in tasks with Gymnasium
from rlviz.errors import RlvizError

if TYPE_CHECKING:
    from rlviz.api import Run, check, open_run, train

__all__ = ["RlvizError", "Run", "check", "open_run", "train"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that a worker process does not wait for pandas.
    if name not in __all__:
        raise AttributeError(f"module 'rlviz' has no attribute {name!r}")
    from rlviz import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return __all__
