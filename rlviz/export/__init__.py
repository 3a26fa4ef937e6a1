"""A run's policy in a form that other programs read."""

import uuid
from importlib.util import find_spec
from pathlib import Path

from rlviz.errors import RlvizError
from rlviz.store.folder import RunFolder
from rlviz.training.stored import StoredAgent


def export_onnx(folder: RunFolder, path: Path) -> int:
    """Write the greedy policy of the run's last checkpoint to a new file. Returns that checkpoint's step."""
    if find_spec("onnx") is None:
        raise RlvizError('Exporting to ONNX needs the onnx extra. Install it with: pip install ".[onnx]"')
    from rlviz.export.policy import policy_model

    try:
        _refuse_existing(path)
        agent = StoredAgent(folder).current()
        _write_new(path, policy_model(agent).SerializeToString())
    except OSError as error:
        raise RlvizError(f"Cannot export to {path}: {error.strerror}.") from error
    return agent.context.step


def _write_new(path: Path, content: bytes) -> None:
    """The file appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content)
        _refuse_existing(path)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _refuse_existing(path: Path) -> None:
    if path.exists() or path.is_symlink():
        raise RlvizError(f"{path} already exists. Give --out the name of a new file, or remove that one first.")
