"""Arrays inside msgpack: msgpack-numpy's maps, and Open3D's io.rpc. No object is ever built from them."""

import json
import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import msgpack
import numpy as np

from boltsight.errors import InputError
from boltsight.formats.wire.arrays import Packet, view
from boltsight.formats.wire.header import MAX_HEADER_BYTES, ROW_KEYS, Part, plain, text, topic_of
from boltsight.formats.wire_options import PICKLE_REFUSED

# A pose is the largest array that a header carries. Larger ones beside the points are colours, normals and the like.
_MAX_HEADER_VALUES = 16
_MAX_ITEMS = 4096
_MAX_CONTAINERS = 1024
_USUAL_KEYS = ("points", "xyz", "cloud")


def unpack_msgpack(parts: Sequence[Part], key: str | None) -> Packet:
    topic = topic_of(parts[0]) if len(parts) > 1 else None
    outer, *more = _maps(parts[-1])
    if more or len(parts) > 2:
        raise InputError("a msgpack message is [map] or [topic, map]")
    if _is_array(outer):
        return Packet(topic, {}, lambda: _array(outer))
    arrays = {name: value for name, value in outer.items() if _is_array(value)}
    header = _header({name: value for name, value in outer.items() if name != key})

    def points() -> np.ndarray:
        large = [name for name in arrays if name not in header]
        names = [key] if key else [name for name in _USUAL_KEYS if name in arrays][:1] or large or list(arrays)
        if len(names) != 1 or names[0] not in arrays:
            raise InputError(f"set wire.key to the points' key; the map's arrays are {list(arrays)!r:.100}")
        return _array(arrays[names[0]])

    return Packet(topic, header, points)


def unpack_open3d(parts: Sequence[Part]) -> Packet | None:
    """None for a request that carries no points, such as `set_time`."""
    request, *bodies = _maps(parts[-1])
    if len(parts) > 1 or len(bodies) != 1 or not isinstance(request.get("msg_id"), str):
        raise InputError("an Open3D message is one part, with a msg_id and one request")
    if request["msg_id"] != "set_mesh_data":
        return None
    data = bodies[0].pop("data", None)
    vertices = data.get("vertices") if isinstance(data, dict) else None
    if not isinstance(vertices, dict):
        raise InputError("the Open3D message has no vertices")
    return Packet(None, _header(bodies[0]), lambda: _array(vertices))


def is_open3d(part: Part) -> bool:
    return part[:8] == b"\x81\xa6msg_id"


def open3d_reply(error: str | None) -> list[bytes]:
    return [msgpack.packb({"msg_id": "status"}) + msgpack.packb({"code": int(bool(error)), "str": error or ""})]


def _maps(part: Part) -> list[dict[str, Any]]:
    containers = iter(range(_MAX_CONTAINERS))

    def counted(container: Any) -> Any:
        if next(containers, None) is None:
            raise ValueError(f"it holds more than {_MAX_CONTAINERS:,} lists and maps; send an array, not a list")
        return container

    unpacker = msgpack.Unpacker(
        max_buffer_size=len(part) + 1,
        max_array_len=_MAX_ITEMS,
        max_map_len=_MAX_ITEMS,
        strict_map_key=False,
        unicode_errors="backslashreplace",
        list_hook=counted,
        object_pairs_hook=lambda pairs: counted({_key(name): value for name, value in pairs}),
    )
    try:
        unpacker.feed(part)
        found = list(islice(_until_the_end(unpacker, len(part)), 3))
    except (ValueError, msgpack.UnpackException, RecursionError) as error:
        raise InputError(f"not usable as msgpack: {str(error) or 'it is damaged or cut off'}") from None
    if not found or not all(isinstance(item, dict) for item in found):
        raise InputError("the message is not a msgpack map")
    return found


def _key(name: Any) -> str:
    if not isinstance(name, str | bytes | int):
        raise ValueError("a map's key must be text or a whole number")
    return text(name)


def _until_the_end(unpacker: msgpack.Unpacker, size: int) -> Iterator[Any]:
    while unpacker.tell() < size:
        yield unpacker.unpack()


def _is_array(value: Any) -> bool:
    return isinstance(value, dict) and "nd" in value


def _array(packed: dict[str, Any]) -> np.ndarray:
    if packed.get("kind") in (b"O", "O"):
        raise InputError(PICKLE_REFUSED)
    return view(plain(packed.get("type")), packed.get("shape", []), packed.get("data"))


def _header(outer: dict[str, Any]) -> dict[str, Any]:
    """The map's small values. NumPy's scalars and small arrays become numbers and lists."""
    header = {}
    for name, value in outer.items():
        if not _is_array(value):
            if not isinstance(value, bytes) or len(value) <= _MAX_ITEMS:
                header[name] = value
        elif value.get("type") == "|b1" and not value["nd"]:
            header[name] = value.get("data") == b"\x01"
        elif isinstance(value.get("data"), bytes) and len(value["data"]) <= _most_bytes(name):
            header[name] = _array(value)
    if len(json.dumps(header := plain(header))) > MAX_HEADER_BYTES:
        raise InputError(f"the map's other values take more than the limit of {MAX_HEADER_BYTES:,} bytes")
    return header


def _most_bytes(name: str) -> float:
    """Of an array that goes into the header. One that places the profiles is never left out."""
    return math.inf if name in ROW_KEYS else 8 * _MAX_HEADER_VALUES
