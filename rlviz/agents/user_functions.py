"""Settings that name a user's function, such as NEC's `eviction` and `kernel`.

A run stores such a setting as `/folder/file.py:function#digest`, with a digest of the function's source. So whatever
copies or compares settings also tells two versions of a function apart, and an edited one is never used by mistake.

Reading a run must run none of its code, yet a question such as `explain` needs its kernel. So a function is loaded only
from a file that this account has chosen to run it from, which is noted in a small file of the account's own. The notes
go by the function's name and digest, so they also find one that has moved.
"""

import hashlib
import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from platformdirs import user_state_path

from rlviz.core.config.settings import Declaration, Settings
from rlviz.core.errors import RlvizError
from rlviz.envs import notebook_envs, resolve
from rlviz.envs.fresh_import import load_afresh
from rlviz.envs.generators import globals_kept
from rlviz.envs.source import source_digest, source_file

_STORED = re.compile(r"(?P<source>.+\.py|[\w.]+):(?P<function>\w+)(?P<digest>#[0-9a-f]{12})?")
IDENTITY = re.compile(r"(\w+)#([0-9a-f]{12})\b")
"""Finds a function's `identity` in a text. Its groups are the function's name and its digest."""
_notes: dict[Path, str] = {}
"""The notes that this process has made. They hold for it even if they could not be written."""


def pinned(declared: Mapping[str, Declaration], values: Mapping[str, Any]) -> dict[str, Any]:
    """A user's settings, with each function among them in the form that a run stores. None of them is run."""
    return {
        name: _pinned(value) if name in declared and _is_function(declared[name], value) else value
        for name, value in values.items()
    }


def _is_function(declared: Declaration, value: Any) -> bool:
    is_file = isinstance(value, str) and value.strip().endswith(".py")
    return declared.names_function(value) or (bool(declared.param.built_in) and (callable(value) or is_file))


def _pinned(given: str | Callable[..., Any]) -> str:
    if callable(given):
        return notebook_envs.hold(given)
    if _parts(given := given.strip())["digest"]:
        return given
    if (found := source_file(name := resolve(given))) and not found[1].is_file():
        raise RlvizError(f"There is no file {found[1]}.")
    return f"{name}#{digest}" if (digest := source_digest(name, alone=True)) else name


def stored_function(value: Any) -> "UserFunction | None":
    """The function that a setting's value names, if that is a stored FILE.py:FUNCTION#DIGEST. It is not loaded."""
    parts = _STORED.fullmatch(value) if isinstance(value, str) else None
    return UserFunction(value) if parts and parts["digest"] else None


def in_use(settings: Mapping[str, Any]) -> ExitStack:
    """A context in which a notebook's functions may change their own variables. See `notebook_envs.in_use`."""
    stack = ExitStack()
    for name in held(settings):
        with suppress(RlvizError):  # It is refused if it is ever called.
            stack.enter_context(notebook_envs.in_use(name))
    return stack


def held(settings: Mapping[str, Any]) -> list[str]:
    """The values of these settings that were given as Python objects, which only this process has."""
    return [value for value in settings.values() if isinstance(value, str) and notebook_envs.is_held(value)]


def allow(settings: Settings) -> None:
    """Note that the user has chosen to run these settings' functions, by training or playing episodes with them."""
    for name, declared in settings.declarations().items():
        if declared.names_function(value := getattr(settings, name)):
            UserFunction(value).allow()


class UserFunction:
    """A stored function, which is loaded when it is first called.

    Two are equal if they have the same name and digest. Each executes its file anew, so they share no variables.
    """

    def __init__(self, stored: str) -> None:
        parts = _parts(stored)
        self.stored, self.__name__, self._digest = stored, parts["function"], parts["digest"]
        self._name = stored.removesuffix(self._digest or "")
        self.identity = self.__name__ + self._digest if self._digest else stored

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UserFunction) and other.identity == self.identity

    def __hash__(self) -> int:
        return hash(self.identity)

    def __call__(self, argument: Any) -> Any:
        return self.loaded(argument)

    @cached_property
    def loaded(self) -> Callable[..., Any]:
        try:
            if notebook_envs.is_held(self.stored):
                return notebook_envs.factory_of(self.stored, "function")
            with globals_kept():
                return load_afresh(self._allowed_name())
        except RlvizError as error:
            raise RlvizError(f"The function {self.__name__} cannot be used. {error}") from error

    def allow(self) -> None:
        if not notebook_envs.is_held(self.stored) and (note := self._note(self._name)) not in _notes:
            _notes[note] = self._name
            with suppress(OSError):
                note.parent.mkdir(parents=True, exist_ok=True)
                note.write_text(self._name, "utf-8")

    def _allowed_name(self) -> str:
        """The name of this function in a file that is allowed, and that still holds this version of it."""
        folder = self._note(self._name).parent
        notes = {note: note.read_text("utf-8") for note in sorted(folder.glob("*"))} | _notes
        for name in [self._name, *(name for note, name in notes.items() if note.parent == folder)]:
            if self._note(name) in notes and self._is_in(name):
                return name
        if self._is_in(self._name):
            raise RlvizError(
                f"It is code ({self._name}) that you have not run before, and reading a run runs none of its code. "
                "If you trust it, evaluate the run once, with rlviz eval or run.evaluate()."
            )
        if (found := source_file(self._name)) and found[1].is_file():
            raise RlvizError(
                f"Its source in {found[1]} is not what the run recorded. Undo the edit. Or, to train on with the new "
                "version, give its FILE.py:FUNCTION again to run.set or to a fork, and resume."
            )
        raise RlvizError(
            f"{self._name.rpartition(':')[0]} was not found. Put it back, or give its new FILE.py:FUNCTION to run.set "
            "or to any other run."
        )

    def _is_in(self, name: str) -> bool:
        return not self._digest or f"#{source_digest(name, alone=True)}" == self._digest

    def _note(self, name: str) -> Path:
        """The file that allows this function under a name. A module's name can mean any file, so the path counts."""
        keys = self.identity, (name, str(source_file(name)))
        folder, file = (hashlib.sha256(ascii(key).encode()).hexdigest()[:32] for key in keys)
        return user_state_path("rlviz") / "allowed-functions" / folder / file


def _parts(name: str) -> re.Match[str]:
    if not (parts := _STORED.fullmatch(name)):
        raise RlvizError(f"Name a function as FILE.py:FUNCTION, such as rules.py:by_hit_rate, not {name!r}.")
    return parts
