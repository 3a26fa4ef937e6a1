"""New runs that start from another run's checkpoint."""

import shutil
import time
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from rlviz.errors import unknown
from rlviz.spec.recipe import whole
from rlviz.spec.settings import Settings
from rlviz.store.folder import RunFolder, RunState
from rlviz.store.log import Change
from rlviz.store.runs import check_name, publish, staged, unused_name


def fork(
    parent: RunFolder,
    name: str | None,
    at: int | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    control: bool = False,
) -> RunFolder:
    """A stopped run beside its parent, with a copy of its history up to the last checkpoint at or before `at`.

    A control also makes the parent's later changes again, each at its step.
    """
    root, state = parent.path.parent, parent.state()
    if name is not None:
        check_name(root, name)
    start = parent.load_checkpoint(None if at is None else whole("at", at, low=0))
    before = state.kind.settings.completed(start.tree["trainer"]["settings"])
    # A fork that has not been resumed has changes that no checkpoint holds yet.
    current = state.settings if at is None and not control and state.step == start.file.step else before
    after = current | checked_changes(state, current, settings or {})
    if start.damaged:
        warnings.warn(start.warning, stacklevel=3)
    with staged(root) as child:
        parent.log.copy_to(child.log)
        for source, target in [(parent.checkpoints, child.checkpoints), (parent.history, child.history)]:
            target.path.mkdir()
            for file in source.files():
                if file[:2] < start.file[:2]:
                    with suppress(FileNotFoundError):  # A live parent thins its files.
                        shutil.copyfile(file.path, target.path / file.path.name)
        child.checkpoints.put(start.file.step, start.file.changes, start.tree, durable=True)
        child.rewind(start)
        for command in child.log.commands():
            if not control or command.at is None:
                child.log.settle(command.id)
        for setting, value in after.items():
            if value != before[setting]:
                child.log.settle(None, Change(start.file.step, setting, before[setting], value))
        origin = {"name": parent.name, "step": start.file.step}
        fresh = {"status": "stopped", "error": "", "activity": "", "speed": 0, "speed_limit": 0, "worker": None}
        child.log.update(fresh | {"created": time.time(), "parent": origin, "settings": after})
        return publish(child, name, f"{parent.name}-{'control' if control else 'fork'}")


def reproduction(original: RunFolder, name: str | None) -> RunFolder:
    """A run that will go the original's whole way again: a control from step 0, where the seed alone has acted."""
    name = unused_name(original.path.parent, f"{original.name}-again") if name is None else name
    return fork(original, name, at=0, control=True)


def checked_changes(state: RunState, current: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """A user's new values for a run's live settings, validated and as JSON."""
    settings: Settings = state.kind.settings.parse(current).changed(values)
    for module in settings.frozen:
        if module not in state.modules:
            raise unknown("module", module, state.modules)
    return {name: value for name, value in settings.model_dump().items() if name in values}
