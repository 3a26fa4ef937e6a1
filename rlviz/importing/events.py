"""The scalars in TensorBoard's event files.

TensorBoard's own reader stops without a word at a damaged record, so the records are taken apart here.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import masked_crc32c
from tensorboard.util.tensor_util import make_ndarray

from rlviz.errors import RlvizError
from rlviz.importing.record import Episodes, Record, Series, signal_name
from rlviz.spec.imported import EPISODE_TAGS
from rlviz.spec.settings import MOST_STEPS

_HEAD = struct.Struct("<QI")
"""A record's length, and the checksum of that length."""
_TAIL = struct.Struct("<I")
"""The checksum of its data."""


def read_events(files: Mapping[str, bytes]) -> Record:
    """One run from its event files. It has several if it was continued, and their names then sort by time."""
    record = Record(", ".join(sorted(files)))
    points: dict[str, list[tuple[int, float, float]]] = defaultdict(list)
    for source in sorted(files):
        for tag, step, value, seconds in _scalars(source, files[source], record):
            if not (points[tag][-1][0] if points[tag] else 0) <= step <= MOST_STEPS:
                raise RlvizError(
                    f"In {source}, the steps of {tag!r} go backwards or out of range at {step:,}. "
                    "If the files hold more than one run, import one file at a time."
                )
            points[tag].append((step, value, seconds))
    columns = {tag: np.array(rows, float).T for tag, rows in points.items()}
    if all(tag in columns for tag in EPISODE_TAGS):
        returns, lengths = (columns.pop(tag) for tag in EPISODE_TAGS)
        steps, totals, seconds = returns[:, : lengths.shape[1]]
        record.episodes = Episodes(steps, totals, lengths[1, : len(steps)], seconds)
    record.signals = {signal_name(tag): Series(steps, values) for tag, (steps, values, _) in columns.items()}
    return record


def _scalars(source: str, content: bytes, record: Record) -> Iterator[tuple[str, int, float, float]]:
    """Each scalar's tag, step, value and seconds. The time between two files does not count."""
    started, scalar_tags = None, set()
    for event in _events(source, content, record.notes):
        started = event.wall_time - record.seconds if started is None else started
        record.seconds = max(record.seconds, event.wall_time - started)
        for value in event.summary.value:
            if value.metadata.plugin_data.plugin_name == "scalars":  # Only a tag's first value need say so.
                scalar_tags.add(value.tag)
            if value.HasField("simple_value"):
                yield value.tag, event.step, value.simple_value, record.seconds
            elif value.tag in scalar_tags:
                yield value.tag, event.step, float(make_ndarray(value.tensor).item()), record.seconds


def _events(source: str, content: bytes, notes: list[str]) -> Iterator[Event]:
    at = 0
    while at + _HEAD.size <= len(content):
        length, length_sum = _HEAD.unpack_from(content, at)
        start, end = at + _HEAD.size, at + _HEAD.size + length
        if masked_crc32c(content[at : at + 8]) != length_sum:
            raise _damaged(source, at)
        if end + _TAIL.size > len(content):
            break
        if (masked_crc32c(content[start:end]),) != _TAIL.unpack_from(content, end):
            raise _damaged(source, at)
        try:
            yield Event.FromString(content[start:end])
        except DecodeError:
            raise _damaged(source, at) from None
        at = end + _TAIL.size
    if at < len(content):
        notes.append(f"Skipped 1 half-written record at the end of {source}.")


def _damaged(source: str, at: int) -> RlvizError:
    fault = f"is damaged at byte {at:,}" if at else "is not a TensorBoard event file, or is damaged"
    return RlvizError(f"{source} {fault}. Copy it again from where it was written, as binary and not as text.")
