"""Keeps a model's best version: on disk for the user, and in memory so that the final evaluation can play it."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from importlib.util import find_spec
from pickle import PicklingError
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from rlviz.api.export import BEST_POLICY, NOT_WRITTEN
from rlviz.runs.external.session import Session
from rlviz.runs.store.folder import RunFolder
from rlviz.runs.store.treefile import PARTIAL

if TYPE_CHECKING:
    from rlviz.sb3.exporting import OnnxPolicy

BEST_MODEL, BEST_STATISTICS = "best_model.zip", "best_vecnormalize.pkl"
SAVED = "The best model so far is in the run's folder"

_traced: "WeakKeyDictionary[Session, OnnxPolicy | None]" = WeakKeyDictionary()
"""Each run's policy as ONNX, or None if it cannot be traced."""


class Version:
    """A copy of a model's weights and its VecNormalize observation statistics. It holds no reference to the model."""

    def __init__(self, model: Any) -> None:
        self._weights = {name: tensor.to("cpu", copy=True) for name, tensor in model.policy.state_dict().items()}
        self._statistics = deepcopy(_statistics_of(model))

    @contextmanager
    def loaded_into(self, model: Any) -> Iterator[None]:
        """Load this version into the model for the `with` block, then restore its weights and statistics."""
        present = Version(model)
        present._statistics = _statistics_of(model)  # Not a copy: the user's evaluation may share this object.
        try:
            self._load(model)
            yield
        finally:
            present._load(model)

    def _load(self, model: Any) -> None:
        model.policy.load_state_dict(self._weights)
        if self._statistics is not None:
            model.get_vec_normalize_env().obs_rms = self._statistics


def save_best(model: Any, session: Session, folder: RunFolder) -> None:
    """Save the model and any VecNormalize into the run's folder, and note the step in the run.

    Those files are in Stable-Baselines3's own format, which contains pickles, and rlviz never loads them. With the onnx
    extra, the policy is also saved as ONNX, for `rlviz export`.
    """
    if find_spec("onnxscript"):
        _save_onnx(model, session, folder)
    for name, owner in {BEST_MODEL: model, BEST_STATISTICS: model.get_vec_normalize_env()}.items():
        try:
            if owner is not None:
                owner.save(str(unfinished := folder.path / f".{name}{PARTIAL}"))
                unfinished.replace(folder.path / name)
        except (TypeError, AttributeError, PicklingError) as error:
            session.warn("save", f"The best model could not be saved: {error!r}.")
            return
    for note in folder.state().notes:
        if note.startswith(SAVED):
            folder.drop_note(note)
    folder.note(f"{SAVED}, as {BEST_MODEL}, from step {session.step:,}.")


def _save_onnx(model: Any, session: Session, folder: RunFolder) -> None:
    if session not in _traced:
        try:
            from rlviz.sb3.exporting import OnnxPolicy

            _traced[session] = OnnxPolicy(model, folder.spaces)
        except Exception as error:  # A user's own network may do anything, and its training must go on.
            _traced[session], cause = None, str(error.__cause__ or error).strip().partition("\n")[0]
            folder.note(f"{NOT_WRITTEN}. {cause[:300]}")
    if policy := _traced[session]:
        (unfinished := folder.path / f".{BEST_POLICY}{PARTIAL}").write_bytes(policy.content(model, session.step))
        unfinished.replace(folder.path / BEST_POLICY)


def _statistics_of(model: Any) -> Any:
    normalizer = model.get_vec_normalize_env()
    return normalizer.obs_rms if normalizer and normalizer.norm_obs else None
