"""What a file tells of a run, whatever its format."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rlviz.spec.imported import TAGS

_NAMES = {tag: name for name, tag in TAGS.items()}


class Episodes(NamedTuple):
    steps: np.ndarray
    returns: np.ndarray
    lengths: np.ndarray
    seconds: np.ndarray


class Series(NamedTuple):
    steps: np.ndarray
    values: np.ndarray


@dataclass
class Record:
    source: str
    """The name of the file."""
    episodes: Episodes | None = None
    signals: Mapping[str, Series] = field(default_factory=dict)
    env: str = ""
    started: float | None = None
    """The time from which the episodes' seconds count."""
    seconds: float = 0.0
    notes: list[str] = field(default_factory=list)


def signal_name(tag: str) -> str:
    """Our name for a tag that means the same. Any other stays as it is, unless it would pass for one of ours."""
    return _NAMES.get(tag) or (f"other/{tag}" if tag in TAGS else tag)
