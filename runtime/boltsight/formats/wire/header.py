"""A message's header: checked, and reduced to what JSON can carry on into the result."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.wire_options import ProfileOptions
from boltsight.frame import MM_PER_UNIT, NO_POINTS, Frame, RowCounters, Vector

Part = bytes | memoryview
Header = dict[str, Any]

MAX_HEADER_BYTES = 65_536
MAX_TOPIC_BYTES = 256
#: The first of the two parts of a tag reader's message.
TAG_TOPIC = b"tag"
#: A larger one might not fit a float.
LARGEST_NUMBER = 1e300
#: The header key under which a stacked frame describes itself.
STACKED = "stacked_profiles"
#: The header key with which `replay` marks a recording's idle profiles.
WAS_IDLE = "was_idle"
#: The header keys that have a value for each profile.
ROW_KEYS = ENCODER_COUNTS, STAMPS = "encoder_counts", "stamps_ns"

_MAX_DEPTH = 16
# Counters of 16 and 32 bits wrap.
_COUNTER_SIZES = 1 << 16, 1 << 32
# A number that goes back from farther under the top than this is a restart.
_MOST_LOST_AT_A_WRAP = 4096
# These describe the array, or have a field of their own in the result.
_USED = {"dtype", "shape", "content", "scale", "offset", "invalid", "units", "seq", "stamp_ns", "viewpoint", STACKED}
_USED |= {*ROW_KEYS, "encoder_mm"}
# No encoder counts less travel than this, in mm, or more than its inverse.
_FINEST_ENCODER_MM = 1e-6


def parse_header(part: Part) -> Header:
    if len(part) > MAX_HEADER_BYTES:
        raise InputError(f"the header has {len(part):,} bytes, more than the limit of {MAX_HEADER_BYTES:,}")
    try:
        header = json.loads(bytes(part))
    except (ValueError, RecursionError) as error:
        raise InputError(f"the header is not JSON: {error}") from None
    if not isinstance(header, dict):
        raise InputError("the header is not a JSON object")
    return header


def plain(value: Any, depth: int = 0) -> Any:
    """`value` in JSON's types. What is not finite becomes None."""
    if type(value) in (str, int, bool):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if depth > _MAX_DEPTH:
        raise InputError(f"the header is nested more than {_MAX_DEPTH} deep")
    if isinstance(value, (list, tuple)):
        return [plain(item, depth + 1) for item in value]
    if isinstance(value, (dict, Mapping)):
        return {key if type(key) is str else text(key): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, (np.ndarray, np.generic)):
        # A long double has no type of Python's.
        return plain(listed, depth) if not isinstance(listed := value.tolist(), np.generic) else text(listed)
    return value if isinstance(value, int | None) else text(value)


def text(value: object) -> str:
    return str(value, "utf-8", "backslashreplace") if isinstance(value, bytes | memoryview) else str(value)


def topic_of(part: Part) -> str | None:
    return text(part[:MAX_TOPIC_BYTES]) or None


def is_from_a_tag_reader(parts: Sequence[Part]) -> bool:
    return len(parts) == 2 and parts[0] == TAG_TOPIC


def identify(topic: str | None, header: Header) -> Frame:
    """A frame without points: all that is needed to account for the message, whatever else is wrong with it."""
    others = {key: value for key, value in header.items() if key not in _USED}
    return Frame(NO_POINTS, source=topic, seq=_whole(header.get("seq")), stamp_ns=_stamp(header), header=others)


def check(header: Header) -> None:
    for key, value in (("seq", _whole(header.get("seq"))), ("stamp_ns", _stamp(header))):
        if value is None and header.get(key) is not None:
            raise InputError(f"{key} must be a whole number from 0 to 2^64, not {header[key]!r:.40}")
    if header.get("units") not in (None, *MM_PER_UNIT):
        raise InputError(f"units must be 'mm' or 'm', not {header['units']!r:.40}")


def steps_between(before: int, after: int) -> int:
    """From one `seq` to another, also where the sender's counter wraps between the two."""
    if (steps := after - before) == 1:
        return steps
    for size in _COUNTER_SIZES:
        if max(before, after) < size and abs(steps) > size - _MOST_LOST_AT_A_WRAP:
            return steps + size if steps < 0 else steps - size
    return steps


def numbers(header: Mapping[str, Any], key: str, count: int | None = None) -> tuple[float, ...] | None:
    """The list of finite numbers under `key`, if it is there. One number counts as a list."""
    if (value := header.get(key)) is None:
        return None
    items = value if isinstance(value, list) else [value]
    are_numbers = {int, float}.issuperset(map(type, items)) and max(map(abs, items), default=0) < LARGEST_NUMBER
    if count not in (None, len(items)) or not are_numbers:
        raise InputError(f"{key} must be {count or 'a list of'} finite number{'s' * (count != 1)}, not {value!r:.60}")
    return tuple(map(float, items))


def vector(header: Header, key: str) -> Vector | None:
    found = numbers(header, key, 3)
    return (found[0], found[1], found[2]) if found else None


def channel_names(header: Header) -> list[str] | None:
    """Senders use `channels` for other things too, such as their number."""
    names = header.get("channels")
    return names if isinstance(names, list) and all(isinstance(name, str) for name in names) else None


def row_counters(header: Header, rows: int, options: ProfileOptions) -> RowCounters | None:
    if header.keys().isdisjoint(ROW_KEYS):
        return None
    counts, stamps = (_for_each_row(header, key, rows) for key in ROW_KEYS)
    if not (counts or stamps):
        return None
    (encoder_mm,) = numbers(header, "encoder_mm", 1) or (options.encoder_mm or 0.0,)
    if counts and not _FINEST_ENCODER_MM <= abs(encoder_mm) <= 1 / _FINEST_ENCODER_MM:
        raise InputError(
            f"{ENCODER_COUNTS} need the travel for each count: encoder_mm, in the header or in wire.profiles"
        )
    return RowCounters(counts, stamps, encoder_mm, options.rate_hz)


def _for_each_row(header: Header, key: str, rows: int) -> list[int]:
    """One number counts as a list."""
    if (value := header.get(key)) is None:
        return []
    items = value if isinstance(value, list) else [value]
    if len(items) != rows or not all(type(item) in (int, float) and abs(item) < 2**64 for item in items):
        raise InputError(f"{key} must have a number for each of the {rows:,} profiles, not {value!r:.60}")
    return list(map(round, items))


def _whole(value: Any) -> int | None:
    return int(value) if type(value) in (int, float) and 0 <= value < 2**64 and value == int(value) else None


def _stamp(header: Header) -> int | None:
    """A message that has only its profiles' own times has that of the first."""
    value = header.get("stamp_ns")
    if value is None and (stamps := header.get(STAMPS)) is not None:
        value = stamps[0] if stamps and isinstance(stamps, list) else stamps
    return _whole(round(value) if type(value) is float else value)
