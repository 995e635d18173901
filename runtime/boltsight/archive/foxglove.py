"""Points and detections as an MCAP file in Foxglove's schemas, which Rerun reads too. Viewers expect metres."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import foxglove
import numpy as np
from foxglove import channels, messages

from boltsight.frame import MM_PER_UNIT
from boltsight.posing import unposed
from boltsight.result import Result
from boltsight.station.outcomes import Examined

_FRAME_ID = "scan"
_BOLT, _OBJECT, _REST = (255, 128, 0, 255), (0, 170, 255, 255), (170, 170, 170, 255)
_POINT = np.dtype([("xyz", "<f4", 3), ("rgba", "u1", 4)])
_BOX_EDGES = [corner for start in range(8) for bit in (1, 2, 4) if not start & bit for corner in (start, start | bit)]
_UNSTAMPED_STEP_NS = 10**9
# Beyond this, float32 metres are coarser than a tenth of a millimetre.
_FAR_M = 1000.0


def write_foxglove(path: Path, found: Iterable[Examined]) -> Iterator[Result]:
    """Write each frame and its result, and yield the result. The file must not exist."""
    context = foxglove.Context()
    clouds = channels.PointCloudChannel("/points", context=context)
    marks = channels.SceneUpdateChannel("/detections", context=context)
    results = foxglove.Channel("/results", schema={"type": "object"}, context=context)
    time_ns, origin = -_UNSTAMPED_STEP_NS, None
    with path.open("xb") as file, foxglove.open_mcap(file, context=context):
        for examined in found:
            prepared, result = examined.prepared, examined.result
            # A viewer needs time to advance, and holds its seconds in 32 bits.
            usable = result.stamp_ns is not None and time_ns < result.stamp_ns < 2**31 * 10**9
            time_ns = (result.stamp_ns or 0) if usable else time_ns + _UNSTAMPED_STEP_NS
            stamp = messages.Timestamp(*divmod(time_ns, 10**9))
            if prepared:
                to_m, rows = MM_PER_UNIT[result.units or "mm"] / 1000, prepared.cloud.rows
                points = prepared.frame.points[rows] * np.float64(to_m)
                if origin is None and len(points):
                    origin = np.round(np.median(points, axis=0) / _FAR_M) * _FAR_M
                shift = np.zeros(3) if origin is None else origin
                clouds.log(_cloud(points - shift, rows, result, stamp), log_time=time_ns)
                marks.log(_marks(unposed(result), to_m, shift, stamp), log_time=time_ns)
            results.log(result.to_json().encode(), log_time=time_ns)
            yield result


def _cloud(points: np.ndarray, rows: np.ndarray, result: Result, stamp: messages.Timestamp) -> messages.PointCloud:
    packed, labels = np.empty(len(points), _POINT), result.labels()
    packed["xyz"], packed["rgba"] = points, _REST
    packed["rgba"][labels["object"][rows] > 0] = _OBJECT
    packed["rgba"][labels["bolt"][rows] > 0] = _BOLT
    kinds = messages.PackedElementFieldNumericType
    layout = [(name, 4 * place, kinds.Float32) for place, name in enumerate("xyz")]
    layout += [(name, 12 + place, kinds.Uint8) for place, name in enumerate(("red", "green", "blue", "alpha"))]
    return messages.PointCloud(
        timestamp=stamp,
        frame_id=_FRAME_ID,
        pose=_pose(np.zeros(3)),
        point_stride=_POINT.itemsize,
        fields=[messages.PackedElementField(name=name, offset=offset, type=kind) for name, offset, kind in layout],
        data=packed.tobytes(),
    )


def _marks(result: Result, to_m: float, shift: np.ndarray, stamp: messages.Timestamp) -> messages.SceneUpdate:
    """One entity, which replaces the last frame's: a line along each bolt's axis, and each object's box."""
    lines, texts = [], []
    for place, bolt in enumerate(result.bolts or (), 1):
        center = np.array(bolt.center) * to_m - shift
        tip = center + np.array(bolt.axis or (0, 0, 0)) * (bolt.width_mm or 20) / 1000
        lines.append(_lines([center, tip], _BOLT))
        texts.append(_text(tip, f"{place} {bolt.size or 'bolt'}", _BOLT))
    for found in result.objects or ():
        center = np.array(found.center) * to_m - shift
        sides = np.array([[(corner >> axis & 1) - 0.5 for axis in range(3)] for corner in _BOX_EDGES])
        lines.append(_lines(center + (sides * found.extent) @ np.array(found.axes) * to_m, _OBJECT))
        texts.append(_text(center, found.label, _OBJECT))
    entity = messages.SceneEntity(timestamp=stamp, frame_id=_FRAME_ID, id="detections", lines=lines, texts=texts)
    return messages.SceneUpdate(entities=[entity])


def _lines(ends: Iterable[np.ndarray], rgba: tuple[int, ...]) -> messages.LinePrimitive:
    return messages.LinePrimitive(
        type=messages.LinePrimitiveLineType.LineList,
        pose=_pose(np.zeros(3)),
        thickness=3,
        scale_invariant=True,
        points=[messages.Point3(x=x, y=y, z=z) for x, y, z in ends],
        color=_color(rgba),
    )


def _text(position: np.ndarray, text: str, rgba: tuple[int, ...]) -> messages.TextPrimitive:
    return messages.TextPrimitive(
        pose=_pose(position), billboard=True, font_size=14, scale_invariant=True, color=_color(rgba), text=text
    )


def _pose(position: np.ndarray) -> messages.Pose:
    x, y, z = position
    return messages.Pose(position=messages.Vector3(x=x, y=y, z=z), orientation=messages.Quaternion(w=1))


def _color(rgba: tuple[int, ...]) -> messages.Color:
    return messages.Color(**{name: value / 255 for name, value in zip("rgba", rgba, strict=True)})
