"""Copying a run's folder and a user's environment files between machines that share no disk."""

import ast
import io
import shutil
import sys
import uuid
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from rlviz.agents.user_functions import stored_function
from rlviz.core.config.run_config import RunConfig
from rlviz.core.errors import RlvizError
from rlviz.envs import resolve
from rlviz.experiments.sweep.plan import Plan, split
from rlviz.runs.store.folder import RunFolder
from rlviz.runs.store.runs import publish, staged

LARGEST_ENVIRONMENT = 100_000_000
"""The most bytes of an environment's files that are sent to the cluster."""


def pack(folder: RunFolder) -> bytes | None:
    """Zip a run that no worker is writing to. Returns None if the run does not exist yet."""
    if not folder.path.exists():
        return None
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", strict_timestamps=False) as archive:
        for path in folder.path.rglob("*"):
            if path.is_file() and folder.scratch not in path.parents and not path.name.endswith("-shm"):
                archive.write(path, path.relative_to(folder.path))
    return buffer.getvalue()


def unpack(archive: bytes, target: RunFolder, config: RunConfig) -> None:
    """Replace `target` by the run in a zip file, and store in it this machine's paths for its code, from `config`."""
    root = target.path.parent
    replaced = root / f".deleted-{uuid.uuid4().hex}"
    with staged(root) as folder, zipfile.ZipFile(io.BytesIO(archive)) as zipped:
        zipped.extractall(folder.path)
        here = {name: resolve(source) for name, source in config.references.items()}
        names = {
            "env": resolve(config.env),
            "test_env": config.test_env and resolve(config.test_env),
            "references": here,
        }
        folder.log.update({"recipe": folder.log.facts()["recipe"] | names})
        for name, reference in folder.state().references.items():
            folder.put_reference(name, replace(reference, source=here.get(name, reference.source)))
        with suppress(FileNotFoundError):
            target.path.rename(replaced)
        publish(folder, target.name)
    shutil.rmtree(replaced, ignore_errors=True)


class Copies(NamedTuple):
    """What the copies of a user's code are called from inside the folder that holds them."""

    names: dict[str, Any]
    """The fields of a `RunConfig` that name code."""
    functions: list[str]
    """Each function that a setting names. The settings stay as they are, since a function is found by its digest."""


def copy_code(plan: Plan, target: Path) -> Copies:
    """Copy into a folder all of the user's code that a plan's trials need, and the files that this code names."""
    base, values = plan.base, [split(trial.values) for trial in plan.trials]
    arguments = [value for given in (base.env_kwargs, *(own for _, own in values)) for value in given.values()]
    homes = {_home(base.env): Path()}

    def copied(name: str, arguments: Iterable[Any] = ()) -> str:
        """Code from another folder than the environment's gets a subfolder, so that no file takes another's place."""
        if not name.rpartition(":")[0].endswith(".py"):
            return copy_environment(name, arguments, target)
        own = homes.setdefault(_home(name), Path(f"folder-{len(homes)}"))
        for path in {path for value in arguments for path in _named_files(Path.cwd(), value)}:
            _copy(path, target / path.relative_to(Path.cwd()))
        return "/".join([*own.parts, copy_environment(name, arguments, target / own)])

    test_arguments = list(base.test_env_kwargs.values())
    names = {
        "test_env": base.test_env and copied(base.test_env, test_arguments),
        "references": {name: copied(source) for name, source in base.references.items()},
        "env": copied(base.env, arguments if base.test_env else arguments + test_arguments),
    }
    choices = [one.get("choices", ()) for one in plan.search.space.values()] if plan.search else []
    settings = chain(base.settings.values(), *(own.values() for own, _ in values), *choices)
    stored = {function.stored for value in settings if (function := stored_function(value))}
    return Copies(names, [f"{copied(name)}#{digest}" for name, _, digest in (one.rpartition("#") for one in stored)])


def _home(name: str) -> Path:
    source = name.rpartition(":")[0]
    return Path(source).parent if source.endswith(".py") else Path.cwd()


def copy_environment(env: str, arguments: Iterable[Any], target: Path) -> str:
    """Copy a user's own environment or function into a folder, and return the name that it has from inside that folder.

    Besides its file, this copies the neighbouring modules that it imports, and the neighbouring files that its source
    or its arguments name.
    """
    source, _, name = env.rpartition(":")
    is_file, home = source.endswith(".py"), _home(env)
    if is_file and not Path(source).is_file():
        raise RlvizError(f"There is no file {source}.")
    waiting = [Path(source)] if is_file else list(_module_files(home, source))
    waiting += [path for value in arguments for path in _named_files(home, value)]
    copied, size = set(), 0
    while waiting:
        if (path := waiting.pop()) in copied:
            continue
        _copy(path, target / path.relative_to(home), size)
        size += path.stat().st_size
        copied.add(path)
        waiting += _needs(home, path) if path.suffix == ".py" else []
    return f"{Path(source).name}:{name}" if is_file else env


def _copy(path: Path, target: Path, copied_bytes: int = 0) -> None:
    if copied_bytes + path.stat().st_size > LARGEST_ENVIRONMENT:
        raise RlvizError(
            f"With {path}, the environment's files are over the limit of {LARGEST_ENVIRONMENT:,} bytes for Ray. "
            "Put that file on every node, and name it by its absolute path."
        )
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(path, target)


def _needs(home: Path, script: Path) -> Iterator[Path]:
    with suppress(SyntaxError, ValueError):  # Loading it will say what is wrong.
        for node in ast.walk(ast.parse(script.read_bytes())):
            match node:
                case ast.Import(names=names):
                    yield from (path for one in names for path in _module_files(home, one.name))
                case ast.ImportFrom(module=str(module), level=0):
                    yield from _module_files(home, module)
                case ast.Constant(value=value):
                    yield from (*_named_files(home, value), *_named_files(script.parent, value))


def _module_files(home: Path, module: str) -> Iterator[Path]:
    """Yield the Python files in `home` of a module, or of the whole package that it belongs to."""
    top = module.partition(".")[0]
    if top and top != "rlviz" and top not in sys.stdlib_module_names:
        yield from _named_files(home, f"{top}.py")
        yield from (home / top).rglob("*.py")


def _named_files(home: Path, text: object) -> Iterator[Path]:
    if isinstance(text, str) and not Path(text).is_absolute() and ".." not in Path(text).parts:
        with suppress(OSError, ValueError):  # Most texts are no paths, and some are too long to ask about.
            if (home / text).is_file():
                yield home / text
