"""`rlviz.track`: the lab for a training loop of one's own."""

import math
import reprlib
from collections.abc import Callable, Iterator, Mapping
from numbers import Integral, Real
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from rlviz.config.description import Description
from rlviz.config.run import RunConfig, as_json, whole
from rlviz.config.settings import Declaration, Param
from rlviz.envs.info import Reported, numbers_in, tally
from rlviz.envs.loading import resolve
from rlviz.envs.source import source_digest
from rlviz.errors import RlvizError
from rlviz.external.priorities import PriorityWatcher
from rlviz.external.session import Session, common_signals
from rlviz.paths import expanded
from rlviz.run import Run
from rlviz.store.imported import SIGNALS
from rlviz.store.log import CONTROLS

OWN_FIELDS = ("agent", "env", "seed")
"""They have places of their own. As settings, they would keep a run's seeds from being compared as one group."""
SAME_MEANING = ("eval_return", "loss", "q", "epsilon", "entropy", "td_error", "grad_norm")
"""A scalar that is logged under one of these names is taken for our signal of that name."""


class LoopTracker:
    """Use it in a `with` block. The run has finished when the block ends, or has failed if an exception ends it."""

    def __init__(self, session: Session, root: Path, name: str | None) -> None:
        self._session, self._place = session, (root, name)
        self._entered = False
        self.settings: Mapping[str, Any] = MappingProxyType(session.values)
        """As they are now, sliders included."""

    def __enter__(self) -> Self:
        if not self._session.folder:
            digest = source_digest(self._session.config.env)
            self._session.create(*self._place, env_digests=[digest] if digest else [])
        self._session.open()
        self._entered = True
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._entered = False
        self._session.close(error)

    @property
    def run(self) -> Run:
        if not self._session.folder:
            raise RlvizError("There is no run: its `with` block has not begun, or its folder could not be made.")
        return Run(self._session.folder.path)

    def slider(self, name: str, value: float, low: float, high: float, log: bool = False, help: str = "") -> None:
        """A live setting. It takes whole numbers if the value and both ends are whole numbers."""
        if not isinstance(name, str) or not name.isidentifier() or name in (*CONTROLS, *OWN_FIELDS, "forget"):
            raise RlvizError(f"A slider needs a name of its own, like that of a variable. {name!r} will not do.")
        numbers = value, low, high
        if not all(isinstance(one, Real) and math.isfinite(one) for one in numbers) or not low <= value <= high > low:
            raise RlvizError(f"The slider {name} needs low ≤ value ≤ high, not {low!r}, {value!r} and {high!r}.")
        if log and low <= 0:
            raise RlvizError(f"The slider {name} is logarithmic, so low must be above 0, not {low!r}.")
        kind: Any = int if all(isinstance(one, Integral) for one in numbers) else float
        value, low, high = map(kind, numbers)
        param = Param(str(help) or "A setting of your own.", low, high, live=True, slider=(low, high), log=bool(log))
        self._session.declare(Declaration(name, param, kind, (), value), value)

    def watch(self, network: Any = None, memory: Any = None, priorities: Callable[[], Any] | None = None) -> None:
        """A `torch.nn.Module`, an `rlviz.memory.DND`, and a function that gives a replay's priorities."""
        if network is not None:
            from rlviz.external.network import NetworkWatcher

            self._session.watch("network", NetworkWatcher(network))
        if memory is not None:
            from rlviz.external.memory import MemoryWatcher

            watcher = MemoryWatcher(memory, self._session)
            self._session.facts(spaces=watcher.spaces.to_json())
            self._session.watch("memory", watcher)
        if priorities is not None:
            self._session.watch("priorities", PriorityWatcher(priorities))

    def steps(self, count: int, by: int = 1) -> Iterator[int]:
        """That many further steps, each given as the number before it. With several environments, `by` counts them.

        It obeys Pause, Step and the speed limit, and ends early at Stop.
        """
        if not self._entered:
            raise RlvizError("Take the steps inside the block: with rlviz.track(...) as tracker.")
        session, by = self._session, whole("by", by)
        end = session.step + whole("The number of steps", count, low=0)
        if session.tracker:
            session.tracker.target = end
        return self._steps(end, by)

    def log(self, scalars: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        """Numbers, or tensors or arrays of one. A signal's point is their mean since its last."""
        for name, value in (named if scalars is None else {**scalars, **named}).items():
            if (number := self._number(name, value)) is not None:
                self._session.add("other/return" if name == "return" else str(name), number)

    def episode(self, total: float, length: int, info: Mapping[str, Any] | None = None) -> None:
        """One has ended at this step. The numbers in `info` become signals."""
        reported: Reported = {}
        tally(reported, numbers_in(info) if isinstance(info, Mapping) else {})
        returned, steps = self._number("An episode's return", total), self._number("An episode's length", length)
        if returned is not None and steps is not None:
            self._session.episode(returned, int(np.nan_to_num(steps, posinf=0, neginf=0)), reported)

    def _steps(self, end: int, by: int) -> Iterator[int]:
        session = self._session
        while session.step < end and session.proceed():
            session.step += by
            yield session.step - by

    def _number(self, name: object, value: Any) -> float | None:
        try:
            return float(value.item() if hasattr(value, "item") else value + 0)
        except (TypeError, ValueError, RuntimeError, OverflowError):
            self._session.warn(f"value {name}", f"{name} is not one number, so it is left out: {reprlib.repr(value)}.")
            return None


def track(
    agent: str,
    env: str = "",
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    runs: str | Path = "runs",
    name: str | None = None,
) -> LoopTracker:
    """Record a training loop of your own, and let the dashboard watch and steer it.

    `env` and `seed` only say what the run is, so that Compare can place it. Nothing is made or seeded.
    """
    if not isinstance(agent, str) or not agent.strip():
        raise RlvizError(f"The agent needs a name, not {agent!r}.")
    if not isinstance(env, str):
        raise RlvizError(f'env must be a name, such as "CartPole-v1" or "file.py:Name", not {reprlib.repr(env)}.')
    if not isinstance(settings, Mapping | None):
        raise RlvizError(f"settings must be a dict, not {reprlib.repr(settings)}.")
    given = {str(key): value for key, value in (settings or {}).items()}
    seed = given.get("seed") if seed is None else seed
    values = {key: storable(value) for key, value in given.items() if key not in OWN_FIELDS}
    number = whole("seed", seed or 0, 0, 2**63 - 1)
    config = RunConfig(agent.strip(), resolve(env) if ".py:" in env else env.strip(), {}, number, "", values)
    signals = common_signals("return") | {one: SIGNALS[one] for one in SAME_MEANING}
    description = Description(title=config.agent, settings=fixed(values), signals=signals, seeded=seed is not None)
    return LoopTracker(Session(config, description), expanded(runs), name)


def storable(value: Any) -> Any:
    """As JSON, or else as text."""
    try:
        return as_json(value)
    except RlvizError:
        return getattr(value, "__name__", None) or str(value)[:200]


def fixed(values: Mapping[str, Any], defaults: Mapping[str, Any] = {}) -> dict[str, Declaration]:
    """Declarations of the numbers among a run's settings, so that the doctor can read them."""
    return {
        name: Declaration(name, Param("Fixed when the run started."), type(value), (), defaults.get(name, value))
        for name, value in values.items()
        if type(value) in (int, float)
    }
