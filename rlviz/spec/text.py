"""Settings as people type them: KEY=VALUE pairs and TOML files."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rlviz.errors import RlvizError

LARGEST_CONFIG = 1_000_000


def parse_value(text: str) -> Any:
    """A TOML value. A bare word is a string, and True and False may be spelled as in Python."""
    text = text.strip()
    try:
        return tomllib.loads(f"value = {text.lower() if text.lower() in ('true', 'false') else text}")["value"]
    except tomllib.TOMLDecodeError:
        if text.startswith(("[", "{")):
            raise RlvizError(
                f'{text!r} is not TOML. Write a list as [64, 64] or ["head"], a table as {{a = 1}}.'
            ) from None
        return text


def parse_pairs(pairs: Iterable[str]) -> dict[str, Any]:
    """KEY=VALUE pairs as a dict. The last of two equal keys wins."""
    values = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            raise RlvizError(f"Expected KEY=VALUE, not {pair!r}.")
        values[key.strip()] = parse_value(value)
    return values


def read_config(path: Path) -> dict[str, Any]:
    """A flat TOML table of settings."""
    try:
        if path.stat().st_size > LARGEST_CONFIG:
            raise RlvizError(f"The config file {path} is over the limit of {LARGEST_CONFIG:,} bytes.")
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise RlvizError(f"Cannot read the config file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise RlvizError(f"The config file {path} is not UTF-8. Save it again as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise RlvizError(f"The config file {path} is not valid TOML: {error}.") from None
    for name, value in values.items():
        if isinstance(value, dict):
            raise RlvizError(f"The config file {path} must be a flat table of settings. Remove the [{name}] header.")
    return values
