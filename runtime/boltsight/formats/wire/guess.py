"""Which settings would read a message. A person confirms the guess: the daemon never makes one."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from boltsight.formats.wire.arrays import unpack_numpy
from boltsight.formats.wire.decoder import BadMessage, Decoder, is_pickle
from boltsight.formats.wire.header import Part
from boltsight.formats.wire_options import PICKLE_REFUSED, WireOptions
from boltsight.frame import Frame

_GLUED_TOPIC = re.compile(rb"[A-Za-z/][\w/.-]{1,63}([| :])")
_SAMPLE = 2000


class Guess(NamedTuple):
    wire: dict[str, Any] | None
    frame: Frame | None
    note: str | None = None


def guess(parts: Sequence[Part]) -> Guess:
    if any(map(is_pickle, parts)):
        return Guess(None, None, PICKLE_REFUSED)
    for name in ("numpy", "open3d", "msgpack", "pointcloud2"):
        if frame := _read(parts, {"format": name}):
            return Guess({"format": name} | ({"content": "profile"} if frame.points.shape[1] == 2 else {}), frame)
    for name in ("numpy", "msgpack"):
        for content in ("profile", "height_map"):
            if frame := _read(parts, {"format": name, "content": content, "scale": (1, 1, 1)}):
                note = "set wire.scale for heights, and wire.profiles.step_mm for profiles without a y"
                return Guess({"format": name, "content": content}, frame, note)
    try:
        if "dtype" in unpack_numpy(parts).header:
            Decoder(WireOptions()).read(parts)
    except BadMessage as refusal:
        return Guess(None, None, str(refusal))
    except ValueError:
        pass  # it has no JSON header, so it may be raw
    return _guess_raw(parts)


def _guess_raw(parts: Sequence[Part]) -> Guess:
    """Under the right layout, each point of a scan lies close to the one before it."""
    fitting: list[tuple[bool, float, int, dict[str, Any]]] = []
    for wire in _raw_layouts(parts):
        if (frame := _read(parts, wire)) and (roughness := _roughness(frame.points)) is not None:
            # Twice the true stride fits too, and is only about twice as rough; so the shorter one gets a margin.
            fitting.append((not wire.get("counted"), roughness * frame.points.strides[0] ** 0.5, len(fitting), wire))
    if not fitting:
        return Guess(None, None, "no known layout fits: write a decoder, and name it as wire.decoder")
    best = min(fitting)[-1]
    return Guess(best, _read(parts, best), "a raw layout does not describe itself: check the bounds against the part")


def _raw_layouts(parts: Sequence[Part]) -> Iterator[dict[str, Any]]:
    glued = _GLUED_TOPIC.match(bytes(parts[-1][:65]))
    starts: list[dict[str, Any]] = [{"separator": glued[1].decode()}] if glued else []
    for start in (*starts, {"counted": True}, {}):
        for skip in ("",) if start else ("", "512+"):
            for kind in ("float32", "float64"):
                yield from ({"format": "raw", "layout": f"{skip}{kind}x{n}", **start} for n in range(3, 9))


def _read(parts: Sequence[Part], wire: dict[str, Any]) -> Frame | None:
    try:
        return Decoder(WireOptions(**wire)).read(parts)
    except BadMessage:
        return None


def _roughness(points: np.ndarray) -> float | None:
    """The mean step between neighbouring rows, as a share of the spread. None for numbers no scanner gives."""
    with np.errstate(all="ignore"):
        sample = points[:_SAMPLE].astype(np.float64)
        sample = sample[np.isfinite(sample).all(axis=1)]
        size = np.abs(sample[sample != 0])
    if len(sample) < 2 or not size.size or size.max() > 1e8 or size.min() < 1e-30:
        return None
    return float(np.abs(np.diff(sample, axis=0)).mean() / (sample.std(axis=0).mean() + 1e-30))
