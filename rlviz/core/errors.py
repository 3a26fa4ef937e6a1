"""The error that a user's mistake raises, and help with wording it."""

import sys
import sysconfig
import traceback
from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path

from rlviz.core.system import command_line

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_BESIDE_RLVIZ = Path(__file__).parents[2]


class RlvizError(Exception):
    """An error that the user can fix. Its message names the cause, and is shown without a traceback."""


def unknown(kind: str, name: object, known: Iterable[str]) -> RlvizError:
    """Build the error for an unknown name. It suggests the closest known name, or else lists them if they are few."""
    options = sorted(known)
    choices = f" Choose from: {', '.join(options)}." if 0 < len(options) <= 12 else ""
    return RlvizError(f"Unknown {kind} {name!r}.{suggestion(name, options) or choices}")


def suggestion(name: object, known: Iterable[str]) -> str:
    """A "Did you mean" sentence to append to a message, or an empty string if no known name is close."""
    by_lower = {option.lower(): option for option in known}
    nearest = get_close_matches(str(name).lower(), by_lower, n=1)
    return f" Did you mean {by_lower[nearest[0]]!r}?" if nearest else ""


def with_users_line(text: str, error: BaseException) -> str:
    """The text, followed by the file and the line of the user's own code that raised the error, if there is one.

    That is the innermost line outside Python, installed packages and rlviz. A line that merely called rlviz does not
    count, and the error's causes are searched first.
    """
    if error.__cause__ and (told := with_users_line(text, error.__cause__)) != text:
        return told
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        if path.is_relative_to(Path(__file__).parents[1]):
            break
        installed = {"site-packages", "dist-packages"} & {*path.parts} or path.is_relative_to(_STANDARD_LIBRARY)
        if not installed and not frame.filename.startswith(("<frozen", "<string")):
            place = f"({path.name}, line {frame.lineno})"
            return text if place in text else f"{text.rstrip(': ')} {place}"
    return text


def require_extra(extra: str, purpose: str, *others: str, module: str = "") -> None:
    """Raise an error that says how to install an optional extra, unless its modules can be imported.

    Those are `module`, which defaults to the extra's name, and `others`. `purpose` starts the error's sentence.
    """
    if not all(map(find_spec, (module or extra, *others))):
        raise RlvizError(f"{purpose} {needs_extra(extra)}")


def needs_extra(extra: str) -> str:
    """The end of a sentence that gives the pip command for an optional extra.

    The command names this Python interpreter, since after `make run` a plain `pip` belongs to another one. It names
    the package only if pip has installed this copy, because pip would otherwise fetch whatever has that name.
    """
    install = f"{command_line(sys.executable)} -m pip install"
    if any(_BESIDE_RLVIZ.glob("rlviz-*.dist-info")):
        return f'needs the {extra} extra. Run: {install} "rlviz[{extra}]"'
    return f'needs the {extra} extra. In your clone of rlviz, run: {install} ".[{extra}]"'
