"""A message's way to a frame: unpack it, check its header, and turn its array into points."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any

import numpy as np
from pydantic import ValidationError

from boltsight.errors import InputError
from boltsight.formats.arrivals import Arrival
from boltsight.formats.heightmap import CAMERA, check_grid, depth_points, grid_heights, grid_places, grid_points
from boltsight.formats.options import check_count, xyz
from boltsight.formats.raw import RawLayout
from boltsight.formats.wire.arrays import Packet, unpack_numpy
from boltsight.formats.wire.bare import unpack_pointcloud2, unpack_raw
from boltsight.formats.wire.custom import load_decoder, unpack_custom
from boltsight.formats.wire.header import Header, Part, check, identify, numbers, plain, topic_of, vector
from boltsight.formats.wire.packed import unpack_msgpack, unpack_open3d
from boltsight.formats.wire.profiles import ProfileBlock
from boltsight.formats.wire_options import PICKLE_REFUSED, Triple, WireOptions
from boltsight.frame import MAX_POINTS, MOST_COLUMNS, Frame, Units, Vector, check_shape
from boltsight.yaml_file import Strict

_PICKLE_START = re.compile(rb"\x80([\x04\x05]\x95|[\x02\x03][c}\](])")
_FOR_A_GRID = (
    "a height_map or a profile must be declared as the content, with a scale [x, y, z] for heights, "
    "and a depth image needs intrinsics [FX, FY, CX, CY, STEP]"
)


class BadMessage(InputError):
    """`frame` has no points, but as much of the message's topic, number and header as could be read."""

    def __init__(self, cause: str, frame: Frame) -> None:
        super().__init__(cause)
        self.frame = frame


class Decoder:
    def __init__(
        self,
        options: WireOptions,
        units: Units | None = None,
        viewpoint: Vector | None = None,
        max_points: int = MAX_POINTS,
    ) -> None:
        self._options, self._units, self._viewpoint, self._max_points = options, units, viewpoint, max_points
        self._custom = load_decoder(options.decoder) if options.decoder else None
        if options.layout:
            RawLayout.parse(options.layout)

    def settings(self) -> dict[str, Any]:
        """What a recording stores, for `recorded_decoder`."""
        recorded = _Recorded(wire=self._options, units=self._units, viewpoint=self._viewpoint)
        return recorded.model_dump(mode="json", exclude_defaults=True)

    def arrival(self, parts: Sequence[Part], received_ns: int) -> Arrival | None:
        """`read`, for a station: a message that cannot be decoded arrives too, with the cause."""
        try:
            frame = self.read(parts)
        except BadMessage as refusal:
            return Arrival(refusal.frame, received_ns, str(refusal))
        return Arrival(frame, received_ns, stacking=self._options.profiles) if frame else None

    def read(self, parts: Sequence[Part]) -> Frame | None:
        """Points, or the (N, 2) of a profile. None where it is sound but not meant as a frame. Raises BadMessage."""
        known = None
        try:
            if not parts:
                raise InputError("the message has no parts")
            if (packet := self._unpack(parts)) is None:
                return None
            header = plain(packet.header)
            known = identify(packet.topic, header)
            check(header)
            array = packet.array()
            intrinsics = self._intrinsics(array, header)
            points = self._unprojected(array, header, intrinsics) if intrinsics else self._points(array, header)
            viewpoint = vector(header, "viewpoint") or (CAMERA if intrinsics else self._viewpoint)
            frame = replace(known, points=points, units=header.get("units") or self._units, viewpoint=viewpoint)
            return self._as_block(frame, header) if points.ndim == 3 else frame
        except InputError as error:
            known = known or identify(topic_of(parts[0]) if len(parts) > 2 else None, {})
            raise BadMessage(PICKLE_REFUSED if any(map(is_pickle, parts)) else str(error), known) from None

    def identify(self, parts: Sequence[Part]) -> Frame:
        """The topic, number and header of a message that is not to be decoded, where they lie apart from its data."""
        if self._options.format == "numpy":
            with suppress(InputError):
                packet = unpack_numpy(parts)
                return identify(packet.topic, plain(packet.header))
        return identify(topic_of(parts[0]) if len(parts) > 1 else None, {})

    def _unpack(self, parts: Sequence[Part]) -> Packet | None:
        if self._custom:
            return unpack_custom(parts, self._custom)
        match self._options.format:
            case "msgpack":
                return unpack_msgpack(parts, self._options.key)
            case "open3d":
                return unpack_open3d(parts)
            case "pointcloud2":
                return unpack_pointcloud2(parts, self._max_points)
            case "raw":
                if is_pickle(parts[-1]):  # any bytes of the right length would pass for points
                    raise InputError(PICKLE_REFUSED)
                return unpack_raw(parts, self._options, self._max_points)
        return unpack_numpy(parts)

    def _points(self, array: np.ndarray, header: Header) -> np.ndarray:
        content = header.get("content") or self._options.content
        if array.dtype.names and content == "points":
            check_count(array.size, self._max_points)
            return xyz({name.lower(): array[name].reshape(-1) for name in array.dtype.names})
        if array.dtype.kind not in "fiu":
            raise InputError(f"the array must hold numbers, not {array.dtype}")
        if content == "points":
            return self._table(array)
        if content == "height_map":
            return self._scaled(array, header)
        if content == "profile":
            return self._profile(array, header)
        if content == "profiles":
            return self._profiles(array, header)
        raise InputError(f"content must be 'points', 'height_map', 'profile' or 'profiles', not {content!r:.40}")

    def _table(self, array: np.ndarray) -> np.ndarray:
        check_shape(array, _FOR_A_GRID)
        check_count(array.size // array.shape[-1], self._max_points)
        return array.reshape(-1, array.shape[-1])[:, :3]

    def _scaled(self, heights: np.ndarray, header: Header) -> np.ndarray:
        check_count(heights.size, self._max_points)
        return grid_points(heights, *self._grid(header), self._invalid(header))

    def _profiles(self, heights: np.ndarray, header: Header) -> np.ndarray:
        check_count(heights.size, self._max_points)
        check_grid(heights, *self._grid(header))
        # A user's decoder may fill the same array again while this one waits.
        heights = heights.copy() if self._custom else heights
        return heights[..., None] if heights.size else np.empty((0, 3))

    def _as_block(self, frame: Frame, header: Header) -> ProfileBlock:
        scale, offset = self._grid(header)
        own = {entry.name: getattr(frame, entry.name) for entry in fields(frame)}
        return ProfileBlock(**own, scale=scale, offset=offset, invalid=self._invalid(header))

    def _grid(self, header: Header) -> tuple[Vector, Vector]:
        if (scale := vector(header, "scale") or self._options.scale) is None:
            raise InputError(
                "heights need a scale [x, y, z], in the header or as wire.scale; a depth image, intrinsics"
            )
        return scale, vector(header, "offset") or self._options.offset

    def _intrinsics(self, array: np.ndarray, header: Header) -> tuple[float, ...] | None:
        """Only for a grid. Beside points, that key merely describes the camera."""
        content = header.get("content") or self._options.content
        is_grid = content == "height_map" or (content == "points" and array.ndim == 2 and array.shape[1] > MOST_COLUMNS)
        if not is_grid:
            return None
        if (given := numbers(header, "intrinsics")) and header.get("scale") is not None:
            raise InputError("intrinsics are for a depth image, and a scale for a height map: not both")
        return given or (self._options.intrinsics if header.get("scale") is None else None)

    def _unprojected(self, depths: np.ndarray, header: Header, intrinsics: tuple[float, ...]) -> np.ndarray:
        check_count(depths.size, self._max_points)
        return depth_points(depths, intrinsics, self._invalid(header))

    def _invalid(self, header: Header) -> tuple[float, ...]:
        return numbers(header, "invalid") or self._options.invalid or ()

    def _profile(self, array: np.ndarray, header: Header) -> np.ndarray:
        if array.ndim == 1:
            check_count(array.size, self._max_points)
            scale, offset = self._grid(header)
            z = grid_heights(array[None], scale, offset, self._invalid(header))[0]
            return np.array([grid_places(len(z), scale[0], offset[0]), z]).T
        if array.ndim != 2 or array.shape[1] != 2:
            raise InputError(f"a profile is (N, 2) of x and z, or (N,) of heights, not {array.shape}")
        check_count(len(array), self._max_points)
        return array


def is_pickle(part: Part) -> bool:
    return bool(_PICKLE_START.match(bytes(part[:3]))) and part[-1:] == b"."


class _Recorded(Strict):
    wire: WireOptions = WireOptions()
    units: Units | None = None
    viewpoint: Triple | None = None


def recorded_decoder(
    settings: Mapping[str, Any] | None,
    wire: WireOptions | None = None,
    units: Units | None = None,
    viewpoint: Vector | None = None,
    max_points: int = MAX_POINTS,
) -> Decoder:
    """The decoder of the run that made a recording, but for what is given here."""
    try:
        recorded = _Recorded.model_validate(settings or {})
    except ValidationError as error:
        raise InputError(f"its stored settings are not usable: {error.errors()[0]['msg']}") from None
    if wire is None and recorded.wire.decoder:
        raise InputError("it needs a user's decoder, which a recording may not choose: pass the --config that names it")
    return Decoder(wire or recorded.wire, units or recorded.units, viewpoint or recorded.viewpoint, max_points)
