"""Settings as people type them: KEY=VALUE pairs and TOML files."""

import json
import re
import tomllib
import warnings
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, time
from pathlib import Path
from typing import Any

from rlviz.core.errors import RlvizError

LARGEST_CONFIG = 1_000_000
_HINTS = {
    r"\x00": "The file is not UTF-8. Save it again as UTF-8.",
    r"=\s*[+-]?\d+,\d": "Write numbers with a decimal point and no thousands separators.",
    r"[“”‘’„\xa0]": "Use straight quotes and plain spaces.",
    r"(?i)=\s*(true|false)\b": "Write true and false in lower case.",
}


def parse_value(text: str) -> Any:
    """Parse a TOML value. A bare word, a date or a time is a string, and True and False may be spelled as in Python."""
    text = text.strip()
    try:
        value = tomllib.loads(f"value = {text.lower() if text.lower() in ('true', 'false') else text}")["value"]
        return text if isinstance(value, date | time) else _without_dates(value)
    except tomllib.TOMLDecodeError:
        if text.startswith(("[", "{")):
            raise RlvizError(
                f'{text!r} is not TOML. Write a list as [64, 64] or ["head"], a table as {{a = 1}}.'
            ) from None
        return text


def _without_dates(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_dates, value))
    if isinstance(value, dict):
        return {key: _without_dates(one) for key, one in value.items()}
    return value.isoformat() if isinstance(value, date | time) else value


def as_typed(value: Any) -> str:
    """Spell a value so that `parse_value` reads it back. TOML has no None, so a table's empty fields are left out."""
    with suppress(RlvizError):
        if isinstance(value, str) and value and parse_value(value) == value:
            return value
    return _toml(value)


def _toml(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_toml, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(one)}" for key, one in value.items() if one is not None) + "}"
    return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


def parse_pairs(pairs: Iterable[str]) -> dict[str, Any]:
    """Parse KEY=VALUE strings into a dict. If a key is repeated, its last value is used."""
    values = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            raise RlvizError(f"Expected KEY=VALUE, not {pair!r}.")
        values[key.strip()] = parse_value(value)
    return values


def read_config(path: Path) -> dict[str, Any]:
    """Read a config file, which must be a flat TOML table of settings."""
    text = _config_text(path)
    try:
        values = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise RlvizError(f"The config file {path} is not valid TOML: {error}.{_faulty_line(text, error)}") from None
    for name, value in values.items():
        if isinstance(value, dict):
            raise RlvizError(f"The config file {path} must be a flat table of settings. Remove the [{name}] header.")
    if not values:
        warnings.warn(f"The config file {path} holds no settings.", stacklevel=2)
    return values


def _config_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(LARGEST_CONFIG + 1)
    except OSError as error:
        raise RlvizError(f"Cannot read the config file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise RlvizError(f"The config file {path} is not UTF-8. Save it again as UTF-8.") from None
    if len(text) > LARGEST_CONFIG:
        raise RlvizError(f"The config file {path} is over the limit of {LARGEST_CONFIG:,} bytes.")
    return text


def _faulty_line(text: str, error: BaseException) -> str:
    """Sentences for an error message that quote the line at which TOML parsing failed and suggest a fix."""
    if str(error).endswith("(at end of document)"):
        last = text.rstrip().rpartition("\n")[2]
        # Training without that setting would be another experiment, so the line is not skipped.
        return f" It ends half-written, at {last[:80]!r}. Finish that setting or remove it."
    if not (number := re.search(r"at line (\d+)", str(error))):
        return ""
    line = text.split("\n")[int(number[1]) - 1][:80]
    hints = (hint for pattern, hint in _HINTS.items() if re.search(pattern, line))
    return f" That line is {line!r}. {next(hints, 'Write each setting as name = value, with text in quotes.')}"
