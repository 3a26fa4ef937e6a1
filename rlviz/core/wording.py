"""Formatting numbers and lists for use in sentences."""

from collections.abc import Sequence


def about(number: float) -> str:
    """A number rounded for a sentence: whole from 100 up to a billion, and otherwise to three significant digits."""
    return f"{number:,.0f}" if 100 <= abs(number) < 1e9 else f"{number:.3g}".replace("e-0", "e-").replace("e+", "e")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(items: Sequence[str], most: int = 5, joint: str = "and") -> str:
    """The items as "a, b and c". Those past the first `most` are only counted."""
    *others, last = items if len(items) <= most else [*items[:most], f"{len(items) - most:,} more"]
    return f"{', '.join(others)} {joint} {last}" if others else last
