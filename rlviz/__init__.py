"""A live lab for reinforcement-learning agents that remember.

The names here, `rlviz.memory.DND` and `rlviz.sb3.RlvizCallback` are the public interface.
Every other module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlviz.core.errors import RlvizError
from rlviz.envs.generators import globals_kept  # Its package registers the built-in tasks with Gymnasium.

if TYPE_CHECKING:
    from rlviz.api.functions import Run, check, open_run, show, track, train
    from rlviz.experiments.compare.result import compare
    from rlviz.experiments.tune.result import tune

__version__ = "0.3.0"
__all__ = ["RlvizError", "Run", "check", "compare", "open_run", "show", "track", "train", "tune"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that a worker process does not wait for pandas.
    if name not in __all__:
        raise AttributeError(f"module 'rlviz' has no attribute {name!r}")
    with globals_kept():  # Importing rich draws from Python's generator, which the user may have seeded.
        module = import_module(
            f"rlviz.experiments.{name}.result" if name in ("compare", "tune") else "rlviz.api.functions"
        )
    return getattr(module, name)


def __dir__() -> list[str]:
    return __all__
