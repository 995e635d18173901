"""A message's way to a frame: unpack it, check its header, and turn its array into points."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from typing import Any, get_args

import numpy as np
from pydantic import ValidationError

from boltsight.errors import InputError
from boltsight.formats.arrivals import Arrival, TagMessage
from boltsight.formats.heightmap import CAMERA, HeightGrid, HeightMapFrame, check_grid, depth_points
from boltsight.formats.options import check_count, xyz
from boltsight.formats.raw import RawLayout
from boltsight.formats.wire.arrays import Packet, unpack_numpy
from boltsight.formats.wire.bare import unpack_pointcloud2, unpack_raw
from boltsight.formats.wire.channels import Channels, by_name, heights_among
from boltsight.formats.wire.custom import load_decoder, unpack_custom
from boltsight.formats.wire.header import (
    ROW_KEYS,
    TAG_TOPIC,
    WAS_IDLE,
    Header,
    Part,
    channel_names,
    check,
    identify,
    is_from_a_tag_reader,
    numbers,
    parse_header,
    plain,
    row_counters,
    topic_of,
    vector,
)
from boltsight.formats.wire.packed import unpack_msgpack, unpack_open3d
from boltsight.formats.wire.profiles import ProfileBlock, ProfileLine
from boltsight.formats.wire.repeats import Repeats
from boltsight.formats.wire_options import PICKLE_REFUSED, Content, Triple, WireOptions
from boltsight.frame import MAX_POINTS, MOST_COLUMNS, NO_POINTS, Frame, Units, Vector, check_shape
from boltsight.yaml_file import Strict

#: Gives the frame of a message from its points, and any further fields.
_FrameMaker = Callable[..., Frame]

_PICKLE_START = re.compile(rb"\x80([\x04\x05]\x95|[\x02\x03][c}\](])")
_UNSCALED = (1.0, 1.0, 1.0)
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
        self._repeats = Repeats()
        if options.layout:
            RawLayout.parse(options.layout)

    def settings(self) -> dict[str, Any]:
        """What a recording stores, for `recorded_decoder`."""
        recorded = _Recorded(wire=self._options, units=self._units, viewpoint=self._viewpoint)
        return recorded.model_dump(mode="json", exclude_defaults=True)

    def arrival(self, parts: Sequence[Part], received_ns: int) -> Arrival | None:
        """`read`, for a station: a message that cannot be decoded arrives too, with the cause."""
        if is_from_a_tag_reader(parts):
            return _tag_arrival(parts[1], received_ns)
        try:
            frame = self.read(parts)
        except BadMessage as refusal:
            return Arrival(refusal.frame, received_ns, str(refusal))
        if frame is None:
            return None
        if was_idle := frame.header.get(WAS_IDLE) is True:
            frame = frame.with_header({key: value for key, value in frame.header.items() if key != WAS_IDLE})
        return Arrival(frame, received_ns, stacking=self._options.profiles, was_idle=was_idle)

    def read(self, parts: Sequence[Part]) -> Frame | None:
        """Points, or profiles. None where it is sound but not meant as a frame. Raises BadMessage."""
        known = None
        try:
            if not parts:
                raise InputError("the message has no parts")
            if is_from_a_tag_reader(parts) or (packet := self._unpack(parts)) is None:
                return None
            if repeated := self._repeated_profiles(packet):
                return repeated
            header = plain(packet.header)
            known = identify(packet.topic, header)
            check(header)
            content = header.get("content") or self._options.content
            if content == "intensity":
                return None
            viewpoint = vector(header, "viewpoint") or self._viewpoint
            frame_with = partial(replace, known, units=header.get("units") or self._units, viewpoint=viewpoint)
            frame = self._from_array(frame_with, packet.array(), content, header)
            if content in ("profile", "profiles") and frame.count and self._options.format == "numpy":
                self._repeats.note(packet, frame)
            return frame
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

    def _repeated_profiles(self, packet: Packet) -> Frame | None:
        """None where its header is new, and also where something is wrong, which the usual checks then name."""
        if not (known := self._repeats.like_the_last(packet)):
            return None
        last, own = known
        is_block = type(last) is ProfileBlock
        try:
            array = packet.array()
            counters = row_counters(packet.header, len(last.points) if is_block else 1, self._options.profiles)
        except InputError:
            return None
        if not isinstance(last, ProfileBlock):
            return last.but(**own, row_counters=counters, points=array)
        named = by_name(array, channel_names(packet.header) or self._options.channels)
        rows = _as_rows(_of_a_grid(array, named)) if is_block else _as_a_row(_of_a_profile(array, named))
        return last.but(**own, row_counters=counters, **rows)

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

    def _from_array(self, frame_with: _FrameMaker, array: np.ndarray, content: Any, header: Header) -> Frame:
        if not array.dtype.names and array.dtype.kind not in "fiu":
            raise InputError(f"the array must hold numbers, not {array.dtype}")
        named = by_name(array, channel_names(header) or self._options.channels)
        if content == "profile":
            return self._profile(frame_with, array, named, header)
        if content == "profiles":
            return self._block(frame_with, _of_a_grid(array, named), header)
        if content not in ("points", "height_map"):
            raise InputError(f"content must be one of {', '.join(get_args(Content))}, not {content!r:.40}")
        if given := next((key for key in ROW_KEYS if header.get(key) is not None), None):
            raise InputError(f"{given} is for the content 'profile' or 'profiles', not for {content!r}")
        if content == "points" and not _may_be_depths(array):
            return frame_with(points=self._table(array, named))
        heights, xs = _of_a_grid(array, named)
        check_count(heights.size, self._max_points)
        if intrinsics := self._intrinsics(header):
            points = depth_points(heights, intrinsics, self._invalid(header))
            return frame_with(points=points, viewpoint=vector(header, "viewpoint") or CAMERA)
        if content == "points":
            return frame_with(points=self._table(array, named))
        if xs is not None:
            raise InputError("a height map has no x; send (x, z) pairs as the content 'profiles'")
        grid = HeightGrid(heights, *self._grid(header), self._invalid(header))
        own = frame_with()
        return HeightMapFrame.of(grid, own.units, own.source, own.seq, own.stamp_ns, own.viewpoint, own.header)

    def _table(self, array: np.ndarray, named: dict[str, np.ndarray] | None) -> np.ndarray:
        if named is not None:
            check_count(max((values.size for values in named.values()), default=0), self._max_points)
            return xyz({name: values.reshape(-1) for name, values in named.items()})
        check_shape(array, _FOR_A_GRID)
        check_count(array.size // array.shape[-1], self._max_points)
        return array.reshape(-1, array.shape[-1])[:, :3]

    def _block(self, frame_with: _FrameMaker, channels: Channels, header: Header) -> Frame:
        heights, (scale, offset) = channels.heights, self._grid(header)
        check_count(heights.size, self._max_points)
        check_grid(heights, scale, offset)
        if not heights.size:
            return frame_with(points=np.empty((0, 3)))
        counters = row_counters(header, len(heights), self._options.profiles)
        own = _fields_of(frame_with(row_counters=counters)) | _as_rows(channels)
        return ProfileBlock(**own, scale=scale, offset=offset, invalid=self._invalid(header))

    def _grid(self, header: Header) -> tuple[Vector, Vector]:
        if (scale := vector(header, "scale") or self._options.scale) is None:
            raise InputError(
                "heights need a scale [x, y, z], in the header or as wire.scale; a depth image, intrinsics"
            )
        return scale, vector(header, "offset") or self._options.offset

    def _intrinsics(self, header: Header) -> tuple[float, ...] | None:
        if (given := numbers(header, "intrinsics")) and header.get("scale") is not None:
            raise InputError("intrinsics are for a depth image, and a scale for a height map: not both")
        return given or (self._options.intrinsics if header.get("scale") is None else None)

    def _invalid(self, header: Header) -> tuple[float, ...]:
        return numbers(header, "invalid") or self._options.invalid or ()

    def _profile(
        self, frame_with: _FrameMaker, array: np.ndarray, named: dict[str, np.ndarray] | None, header: Header
    ) -> Frame:
        """It stays as it came: (N, 2) where those are its x and z, and else a row with its scale."""
        frame = frame_with(points=array, row_counters=row_counters(header, 1, self._options.profiles))
        channels, invalid = _of_a_profile(array, named), self._invalid(header)
        check_count(len(channels.heights), self._max_points)
        if channels.xs is None:
            scale, offset = self._grid(header)
        else:
            scale = vector(header, "scale") or self._options.scale or _UNSCALED
            offset = vector(header, "offset") or self._options.offset
            if named is None and array.dtype.kind == "f" and scale == _UNSCALED and not (any(offset) or invalid):
                return frame
        check_grid(channels.heights[None], scale, offset)
        if not len(channels.heights):
            return frame.but(points=np.empty((0, 2)))
        return ProfileLine(**_fields_of(frame) | _as_a_row(channels), scale=scale, offset=offset, invalid=invalid)


def _fields_of(frame: Frame) -> dict[str, Any]:
    return {entry.name: getattr(frame, entry.name) for entry in fields(frame)}


def _as_rows(channels: Channels) -> dict[str, Any]:
    """The fields of a `ProfileBlock`."""
    return {"points": channels.heights[..., None], "xs": channels.xs}


def _as_a_row(channels: Channels) -> dict[str, Any]:
    """The fields of a `ProfileLine`."""
    return {"points": channels.heights[None, :, None], "xs": None if channels.xs is None else channels.xs[None]}


def _tag_arrival(body: Part, received_ns: int) -> Arrival:
    topic = TAG_TOPIC.decode()
    try:
        known = identify(topic, plain(parse_header(body)))
    except InputError as error:
        return Arrival(TagMessage(NO_POINTS, source=topic), received_ns, f"a tag is a JSON object: {error}")
    return Arrival(TagMessage(NO_POINTS, source=topic, stamp_ns=known.stamp_ns, header=known.header), received_ns)


def _may_be_depths(array: np.ndarray) -> bool:
    """Beside points, `intrinsics` merely describes the camera."""
    return array.ndim == 2 and array.shape[1] > MOST_COLUMNS and not array.dtype.names


def _of_a_grid(array: np.ndarray, named: dict[str, np.ndarray] | None) -> Channels:
    if named is not None:
        return heights_among(named)
    if array.ndim == 3:
        raise InputError(
            f"a grid of {array.shape} needs channels that name its last axis, such as [x, z] or [z, intensity]"
        )
    return Channels(array)


def _of_a_profile(array: np.ndarray, named: dict[str, np.ndarray] | None) -> Channels:
    if named is not None:
        channels = heights_among(named)
    else:
        channels = Channels(array[:, 1], array[:, 0]) if array.shape[1:] == (2,) else Channels(array)
    if channels.heights.ndim != 1:
        raise InputError(
            f"a profile is (N, 2) of x and z, (N,) of heights, or (N, C) with its channels named, not {array.shape}"
        )
    return channels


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
