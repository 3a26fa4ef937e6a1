"""A run's curves, its policy, a figure, an episode or a report, in forms that other programs read."""

import uuid
from collections.abc import Callable
from functools import cache
from pathlib import Path

from rlviz.core.errors import RlvizError, require_extra
from rlviz.core.privacy import secrets_in
from rlviz.envs.generators import episode_seed
from rlviz.runs.store.best import BEST
from rlviz.runs.store.folder import RunFolder
from rlviz.training.stored import StoredAgent

BEST_POLICY = "best_policy.onnx"
NOT_WRITTEN = "The best policy could not be written as ONNX"
"""The callback's file in a run's folder, and the start of its note if it could not write that."""


def export_onnx(folder: RunFolder, path: Path, at: int | str | None = None) -> int:
    """Write the greedy policy of a checkpoint to a new file. Returns that checkpoint's step."""
    if (state := folder.state()).config.agent.startswith("sb3-") and not state.offers("checkpoints"):
        return _copy_best_policy(folder, path, at)
    secrets = secrets_in(folder.require("checkpoints"))
    require_extra("onnx", "Exporting to ONNX", "onnxscript")
    from rlviz.api.export.policy import policy_model

    agent = cache(StoredAgent(folder, at).current)  # Loaded once the path is known to be free, and only once.
    _write_new(path, lambda: policy_model(agent(), secrets).SerializeToString())
    return agent().context.step


def _copy_best_policy(folder: RunFolder, path: Path, at: int | str | None) -> int:
    """Copy the file that the Stable-Baselines3 callback wrote, and return the step that it is from."""
    if at not in (None, BEST):
        raise RlvizError("Of a Stable-Baselines3 run, only the best policy is kept. Leave out --at, or give --at best.")
    if not (stored := folder.path / BEST_POLICY).exists():
        usual = (
            "The callback writes one at each best evaluation, if it has an eval_env, and if the onnx extra is "
            "installed where it trains."
        )
        why = next((note for note in folder.state().notes if note.startswith(NOT_WRITTEN)), usual)
        raise RlvizError(f"The run {folder.name!r} has no ONNX policy. {why}")
    require_extra("onnx", "Exporting to ONNX")
    import onnx

    try:
        content = stored.read_bytes()
        step = int({one.key: one.value for one in onnx.load_from_string(content).metadata_props}["step"])
    except Exception as error:  # A protocol buffer has an error of its own.
        raise RlvizError(f"Cannot read {stored}: {error}.") from error
    _write_new(path, lambda: content)
    return step


def export_shown(folder: RunFolder, format: str, path: Path, at: int | str | None = None) -> None:
    """Write an episode as a "gif", or a report as "html", to a new file.

    The episode is the latest recorded one. With `at`, or for a GIF of a run that has none, a checkpoint plays one.
    """
    from rlviz.figures.reports.gif import episode_gif
    from rlviz.figures.reports.run_report import latest_episode, run_report

    def content() -> bytes:
        episode = latest_episode(folder)
        if at is not None or (format == "gif" and episode is None):
            seed = episode_seed(folder.require("checkpoints").config.seed, "evaluation", 0)
            episode = StoredAgent(folder, at).record(seed)
        return episode_gif(folder.spaces, episode) if format == "gif" and episode else run_report(folder, episode)

    _write_new(path, content)


def export_figure(folder: RunFolder, name: str, format: str, path: Path) -> None:
    """Write one of the run's figures to a new "pdf", "svg" or "png" file."""
    from rlviz.api.run import Run

    _write_new(path, lambda: Run(folder.path).figure(name).to_image(format))


def export_curves(folder: RunFolder, format: str, path: Path) -> Path:
    """Write the run's log to a new file, and return its path. For TensorBoard, `path` is the folder around it."""
    from rlviz.api.export import curves

    if format == "tensorboard":
        # TensorBoard would show another file's events and ours as one run.
        for other in path.glob("*tfevents*"):
            _refuse_existing(other)
        path = path / f"events.out.tfevents.{folder.state().created:.0f}.rlviz"
    content = {"csv": curves.table_file, "monitor": curves.monitor_file, "tensorboard": curves.event_file}[format]
    _write_new(path, lambda: content(folder))
    return path


def _write_new(path: Path, content: Callable[[], bytes]) -> None:
    """Write `content()` to a new file atomically. Raises if the path already exists."""
    try:
        _refuse_existing(path)
        written = content()
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            partial.write_bytes(written)
            _refuse_existing(path)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except FileExistsError as error:
        raise RlvizError(f"Cannot export to {path}: {error.filename} is not a folder.") from error
    except OSError as error:
        raise RlvizError(f"Cannot export to {path}: {error.strerror}.") from error


def _refuse_existing(path: Path) -> None:
    if path.is_dir():
        raise RlvizError(f"{path} is a folder. For this format, give --out the name of a new file.")
    if path.exists() or path.is_symlink():
        raise RlvizError(f"{path} already exists. Give --out a new name, or remove that file first.")
