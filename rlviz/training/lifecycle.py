"""Creating a run, training or resuming it in this process, and recording the status that it ends with.

PyTorch is slow to import, so that happens late: after the run has been claimed and most mistakes have been found.
"""

import signal
import time
import traceback
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from rlviz.agents.registry import agent_spec
from rlviz.agents.user_functions import in_use
from rlviz.core.config.run_config import RunConfig, check_device, whole
from rlviz.core.errors import RlvizError, with_users_line
from rlviz.envs import Spaces
from rlviz.envs.fresh_import import require_not_loading
from rlviz.envs.generators import globals_kept
from rlviz.envs.vector.batch import stored_state
from rlviz.runs.store.folder import Loaded, RunFolder
from rlviz.runs.store.forks import unmade
from rlviz.runs.store.log import CONTROLS, FULL_DISK
from rlviz.runs.store.runs import check_name, publish, staged
from rlviz.runs.store.score import Reference
from rlviz.runs.store.state import RunState
from rlviz.runs.store.treefile import PARTIAL
from rlviz.training.environments import NO_STATISTICS, check_in_place, difference, identity, moved, resolved, try_test
from rlviz.training.evaluation.references import try_reference
from rlviz.training.stopping import HUNG, EnvironmentHung, Stopper
from rlviz.training.user_rules import try_values

if TYPE_CHECKING:
    from rlviz.training.trainer import Trainer


def create(
    config: RunConfig, root: Path, name: str | None, steps: int | None, device: str
) -> tuple[RunFolder, "Trainer"]:
    """Create a queued run at step 0, and return it with its trainer.

    Nothing is written to disk until the agent and its environment have been built.
    """
    steps = whole("steps", agent_spec(config.agent).preset(config.preset).steps if steps is None else steps)
    require_not_loading()
    check_device(device)
    if name is not None:
        check_name(root, name)
    with ExitStack() as on_failure, globals_kept():
        trainer, notes = _tried(resolved(config), device, steps)
        folder = queued(on_failure.enter_context(closing(trainer)), root, name, steps, notes)
        on_failure.pop_all()
    return folder, trainer


def try_out(config: RunConfig, device: str, steps: int) -> "Trainer":
    """Build a trainer, and check that its references, its test environment and each of the user's rules work."""
    return _tried(config, device, steps)[0]


def _tried(config: RunConfig, device: str, steps: int) -> tuple["Trainer", list[str]]:
    with built(config, device, steps=steps) as trainer:
        try_values(trainer.settings, trainer.envs.spaces, config.settings)
        for source in config.references.values():
            try_reference(source, trainer.envs.first)
        return trainer, try_test(config, trainer.envs)


def queued(trainer: "Trainer", root: Path, name: str | None, target: int, notes: Sequence[str] = ()) -> RunFolder:
    """Write a new run's folder for this trainer, with a checkpoint at step 0."""
    from rlviz.training.worker import save_checkpoint

    spec = agent_spec(trainer.config.agent)
    facts = {
        "recipe": asdict(trainer.config),
        "description": spec.description.model_dump(),
        "spaces": trainer.envs.spaces.to_json(),
        "modules": [module for module, _ in trainer.agent.learner.network.named_modules() if module],
        "created": time.time(),
        "settings": trainer.settings.model_dump(),
        "device": trainer.context.device.type,
        "target": target,
        "status": "queued",
        "notes": [
            *trainer.envs.spaces.notes,
            *spec.preset(trainer.config.preset).notes_for(trainer.config.env),
            *notes,
        ],
        "epoch": uuid.uuid4().hex,
        **identity(trainer.config.env, trainer.envs.first, []),
    }
    with staged(root) as folder:
        folder.log.create(facts)
        save_checkpoint(folder, trainer, seconds=0.0)
        return publish(folder, name, trainer.config.stem)


def work(
    folder: RunFolder,
    steps: int | None = None,
    device: str | None = None,
    *,
    env: str | None = None,
    trainer: "Trainer | None" = None,
    own_process: bool = False,
    claimed: Callable[[], None] = lambda: None,
    progress: Callable[[int], None] = lambda step: None,
) -> None:
    """Train a run until it has `steps` in total or is stopped. It starts from its last checkpoint, or from `trainer`.

    `env` names the environment if it has moved. The trainer is always closed at the end. If SIGINT or SIGTERM stopped
    the run, that signal is raised again afterwards, so Ctrl-C still ends the calling program.
    """
    folder = RunFolder(folder.path)  # Its connection stays open, and belongs to this thread.
    before = folder.require("checkpoints")
    with closing(trainer) if trainer else nullcontext(), folder.training():
        target = _checked_target(folder, steps)
        device = _checked_device(folder, device)
        config = before.config if env is None else moved(before.config, env)
        check_in_place(config.env)
        for command in folder.log.commands():
            if command.name in CONTROLS:
                folder.log.settle(command.id)  # It was meant for an earlier worker.
        process = psutil.Process()
        worker = {"pid": process.pid, "started": process.create_time()} if own_process else None
        facts = {"status": "starting", "activity": "loading", "error": "", "target": target, "worker": worker}
        with Stopper(folder, may_exit=own_process) as stopper, _ending(folder, before) as end:
            folder.log.update(facts | {"updated": time.time()})
            claimed()
            from rlviz.training.devices import limited_threads, without_tf32

            exact_keys = without_tf32() if before.offers("memory") else nullcontext()
            with globals_kept(), limited_threads(config.settings["threads"]), exact_keys, in_use(before.settings):
                end["status"] = _train(folder, trainer or _restored(folder, config, device), stopper, progress)
                while end["status"] == "finished" and (state := folder.state()).target > state.step:
                    # The user raised the target while the final evaluation was playing.
                    end["status"] = _train(folder, _restored(folder, config, device), stopper, progress)
    if stopper.signal:
        signal.raise_signal(stopper.signal)


def _train(folder: RunFolder, trainer: "Trainer", stopper: Stopper, progress: Callable[[int], None]) -> str:
    from rlviz.training.worker import Worker

    with closing(trainer):
        folder.log.update({"device": trainer.context.device.type, "activity": ""})
        if trainer.device_note:
            folder.note(trainer.device_note)
        try:
            return Worker(folder, trainer, stopper, progress).run()
        except (RlvizError, OSError, MemoryError, RuntimeError) as error:
            raise RlvizError(f"The run {folder.name!r} failed at step {trainer.step:,}. {_cause(error)}") from error


@contextmanager
def built(config: RunConfig, device: str, encoding: Spaces | None = None, steps: int = 0) -> Iterator["Trainer"]:
    """Build a trainer for a `with` block. It stays open afterwards, but is closed if the block raises."""
    from rlviz.training.trainer import Trainer

    try:
        trainer = Trainer(config, device, encoding, steps)
    except (MemoryError, RuntimeError) as error:  # PyTorch runs out of memory with a RuntimeError.
        raise RlvizError(f"Cannot build the agent. {_cause(error)}") from error
    with ExitStack() as on_failure:
        on_failure.callback(trainer.close)
        yield trainer
        on_failure.pop_all()


def _restored(folder: RunFolder, config: RunConfig, device: str) -> "Trainer":
    """A trainer loaded from the run's last checkpoint. The log is rewound to that checkpoint."""
    state, start = folder.state(), folder.load_checkpoint()
    with built(config, device, folder.spaces) as trainer:
        exact = trainer.load(start.tree["trainer"])
        trainer.aim(state.target)
        _try_functions(folder, trainer)
        _clear_beyond(folder, start)
        facts = identity(config.env, trainer.envs.first, state.env_digests) | {"recipe": asdict(config)}
        facts["description"] = state.description.model_dump()
        if changed := difference(state, config.env, trainer.envs.first):
            facts |= {"evaluation": None, "checked": None}  # It will be timed and checked again.
            for name, reference in state.references.items():
                folder.put_reference(name, Reference(reference.source))
            folder.note(message := f"{changed} The run trains on it as it is now from step {trainer.step:,}.")
            warnings.warn(message, stacklevel=2)
        folder.log.update(facts)
        if stored_state(start.tree["trainer"]["envs"]) is None and trainer.envs.first.attributes.learns:
            folder.note(f"{NO_STATISTICS} They start anew at step {trainer.step:,}.")
        if not exact:
            folder.note(
                f"The resume at step {trainer.step:,} was inexact: the environment did not replay its episode, "
                "so a new one was started."
            )
        return trainer


def _try_functions(folder: RunFolder, trainer: "Trainer") -> None:
    """Refuse to resume if a user's function that the run is about to use is missing, has changed or does not work."""
    state = folder.state()
    waiting, due = unmade(folder.log.commands(), state)
    first = state.settings | {one.name: one.value for one in waiting if one.name in state.settings}
    try_values(trainer.settings, trainer.envs.spaces, first)
    for command in due:
        try_values(trainer.settings, trainer.envs.spaces, {command.name: command.value})


def _clear_beyond(folder: RunFolder, start: Loaded) -> None:
    """Remove what the run wrote after this checkpoint, and set damaged checkpoint files aside."""
    for path in [*(file.path for file in start.damaged), *start.damaged.values()]:
        if path.is_file():
            path.replace(path.with_suffix(".damaged"))
    for leftover in folder.path.rglob(f"*{PARTIAL}"):
        if leftover.parent != folder.scratch:
            leftover.unlink()
    folder.rewind(start)
    if start.damaged:
        folder.note(start.warning)


@contextmanager
def _ending(folder: RunFolder, before: RunState) -> Iterator[dict[str, Any]]:
    """Yields the facts, such as the status, that are written to the log when the block ends, even by an exception."""
    end: dict[str, Any] = {"status": "failed", "activity": "", "worker": None}
    try:
        yield end
    except EnvironmentHung:
        end["status"] = "stopped"
        folder.note(HUNG)
    except BaseException as error:
        end["error"] = _cause(error)
        if before.status in ("finished", "stopped") and folder.log.facts()["epoch"] == before.epoch:
            end |= {"status": before.status, "target": before.target}  # Resuming failed, so nothing changed.
        with suppress(OSError), folder.output_path.open("a", encoding="utf-8") as output:
            traceback.print_exc(file=output)
        raise
    finally:
        with suppress(RlvizError):  # On a full disk this fails too, and the run shows as interrupted.
            folder.log.update(end)


def _checked_target(folder: RunFolder, steps: int | None) -> int:
    target = folder.state().target if steps is None else whole("steps", steps, low=0)
    reached = max((file.step for file in folder.checkpoints.files()), default=0)
    if steps is not None and target < reached:
        raise RlvizError(
            f"The run {folder.name!r} is already at step {reached:,}. Steps count in total, so ask for more than that."
        )
    return target


def _checked_device(folder: RunFolder, device: str | None) -> str:
    """The device that was asked for, or else the run's own. A run from a GPU falls back to the CPU if there is none."""
    if device is None:
        return "cpu" if folder.state().device == "cpu" else "any"
    if check_device(device) == "cuda":
        from rlviz.training.devices import require_cuda

        require_cuda()
    return device


def _cause(error: BaseException) -> str:
    if isinstance(error, OSError):
        return f"Cannot write to its folder: {error.strerror or error}. {FULL_DISK}"
    return str(error) if isinstance(error, RlvizError) else with_users_line(f"{type(error).__name__}: {error}", error)
