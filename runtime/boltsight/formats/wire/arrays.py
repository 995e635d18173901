"""The NumPy recipe, and the step that every layout shares: a declared type and shape over received bytes."""

import json
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.options import check_count
from boltsight.formats.wire.header import Header, Part, parse_header, topic_of
from boltsight.formats.wire_options import PICKLE_REFUSED
from boltsight.frame import Frame

_NUMERIC = re.compile(r"[<>=|]?(f[248]|[iu][1248])|float(16|32|64)|u?int(8|16|32|64)")


class Packet(NamedTuple):
    """An unpacked message. The array is made on demand, so that a bad one is still known by its header."""

    topic: str | None
    header: Header
    array: Callable[[], np.ndarray]


def unpack_numpy(parts: Sequence[Part]) -> Packet:
    if len(parts) not in (2, 3):
        raise InputError(
            f"a message is [topic, header, buffer] or [header, buffer], but this has {len(parts):,} "
            f"part{'s' * (len(parts) != 1)}; `boltsight probe` suggests settings for other layouts"
        )
    header = parse_header(parts[-2])
    topic = topic_of(parts[0]) if len(parts) == 3 else None
    return Packet(topic, header, lambda: view(header.get("dtype"), header.get("shape"), parts[-1], _order(header)))


def pack_numpy(frame: Frame, topic: str) -> list[Part]:
    """A frame as a scanner sends it."""
    points = np.ascontiguousarray(frame.points)
    known = {"units": frame.units, "seq": frame.seq, "stamp_ns": frame.stamp_ns, "viewpoint": frame.viewpoint}
    header = {**frame.header, "dtype": points.dtype.str, "shape": points.shape}
    header |= {key: value for key, value in known.items() if value is not None}
    return [topic.encode(), json.dumps(header).encode(), points.reshape(-1).view(np.uint8).data]


def view(dtype: Any, shape: Any, buffer: Any, order: Literal["C", "F"] = "C") -> np.ndarray:
    """`buffer` as an array, without a copy: nothing is allocated on a header's word."""
    if dtype is None or shape is None:
        raise InputError(f"the header has no {'dtype' if dtype is None else 'shape'}")
    kind = _record_type(dtype) if isinstance(dtype, list) else _number_type(dtype)
    if not isinstance(shape, list) or len(shape) > 3 or not all(type(n) is int and n >= 0 for n in shape):
        raise InputError(f"shape must be a list of up to three sizes, not {shape!r:.60}")
    check_count(max([*shape, math.prod(shape[:-1])]))
    if not isinstance(buffer, bytes | memoryview):
        raise InputError("the array's data is not bytes")
    if (needed := math.prod(shape) * kind.itemsize) != len(buffer):
        raise InputError(f"shape {shape} of {kind} needs {needed:,} bytes, but the buffer has {len(buffer):,}")
    return np.frombuffer(buffer, kind).reshape(shape, order=order)


def _order(header: Header) -> Literal["C", "F"]:
    """Senders use `order` for other things too, such as a work order."""
    if (flag := header.get("fortran_order")) not in (None, False, True):
        raise InputError(f"fortran_order must be true or false, not {flag!r:.40}")
    return "F" if flag or header.get("order") in ("F", "f") else "C"


def _number_type(name: Any) -> np.dtype:
    if name in ("object", "O", "|O"):
        raise InputError(f"dtype {name!r}: {PICKLE_REFUSED}")
    if not isinstance(name, str) or not _NUMERIC.fullmatch(name):
        raise InputError(f"dtype must be a numeric type such as 'float32' or '<i2', not {name!r:.40}")
    return np.dtype(name)


def _record_type(fields: list[Any]) -> np.dtype:
    """From NumPy's `dtype.descr`: a name and a type for each field, where padding has no name."""
    if not fields or not all(isinstance(field, list) and len(field) == 2 for field in fields):
        raise InputError("a record dtype must be a list of [name, type] pairs")
    columns = [
        (str(name), kind if re.fullmatch(r"\|V[1-9]\d{0,2}", str(kind), re.ASCII) else _number_type(kind))
        for name, kind in fields
    ]
    try:
        return np.dtype(columns)
    except ValueError as error:
        raise InputError(f"the record dtype is not valid: {error}") from None
