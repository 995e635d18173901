"""A part laid flat, with the travel from left to right: where its fasteners are, and pictures of it in tiles."""

import io
import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from PIL import Image

from boltsight.console.editing import Fastener, StruckOut
from boltsight.frame import MM_PER_UNIT, Vector
from boltsight.geometry.poses import Pose
from boltsight.geometry.transforms import bounds_of, corners_of
from boltsight.history.alarms import Unknown
from boltsight.history.seats import StoredSeat
from boltsight.inspection.registration.coverage import grid_of
from boltsight.reference import Reference
from boltsight.reference.heads import MeasuredHead
from boltsight.reference.places import Places
from boltsight.reference.zones import Zone
from boltsight.report.part_picture import close_up, flat_axes, plain_picture
from boltsight.report.render import View
from boltsight.report.words import bolt_name

_TILE_PIXELS, _MOST_PIXELS_A_MM, _LONG_PIXELS_A_MM = 768, 4.0, 1.25
_CLOSE_UP_PIXELS = 360
# A click takes the height of the surface within this.
_SURFACE_MM = 5.0
# A zone that is drawn on the map reaches so far over and under all of the surface, for what may hang there.
_ZONE_MARGIN_MM = 100.0
# A place so near to the middle line is on neither side. It is an M12 head's radius.
_MIDDLE_MM = 9.0
# Pictures are drawn one at a time, which leaves the other cores to the frames.
_DRAWING = threading.Lock()


@dataclass(frozen=True)
class Tiles:
    """They lie side by side from the map's left edge, and each is as high as the map."""

    count: int
    width: float


@dataclass(frozen=True)
class MapZone:
    """A box in which no change is looked for."""

    #: None for one that the reference has learnt: it spins, or the sound passes differ there.
    name: str | None
    #: Left, bottom, right and top.
    bounds: Sequence[float]


@dataclass(frozen=True)
class MapSeat:
    """A place that once had a listed fastener."""

    seat_id: int
    id: str
    #: Right, up and radius.
    place: Sequence[float]


@dataclass(frozen=True)
class MapCandidate:
    """A place where a fastener could be added."""

    what: str
    #: In the reference's units.
    center: Vector
    #: Right, up and radius.
    place: Sequence[float]
    #: How it was listed, if it was struck out.
    former: Fastener | None = None


@dataclass(frozen=True)
class PartMap:
    """`axes` takes a position in mm to the map, in mm to the right and up. Each list goes by `bolts`."""

    axes: Sequence[Sequence[float]]
    #: Left, bottom, right and top.
    bounds: Sequence[float]
    bolts: Sequence[str]
    #: Right, up and radius.
    places: Sequence[Sequence[float]]
    #: What alarms and passes know each by, whatever its id is. -1 until a pass has shown it.
    seat_ids: Sequence[int]
    unlisted: Sequence[MapSeat] = ()
    #: The rest needs the reference's file.
    sha256: str | None = None
    units: str | None = None
    tiles: Tiles | None = None
    names: Sequence[str] = ()
    notes: Sequence[str | None] = ()
    #: Each a name, a start and an end.
    stretches: Sequence[tuple[str, float, float]] = ()
    #: Where a bolt could be added: each what is there, and its right, up and radius.
    candidates: Sequence[tuple[str, float, float, float]] = ()
    zones: Sequence[MapZone] = ()
    #: The share of the surface that lies outside them.
    watched: float | None = None


@dataclass(frozen=True)
class VehiclePlace:
    """The way to a place, as `placeWords` in the pages' marks.js tells it."""

    #: The nearer one.
    end: str
    side: str
    from_end_m: float
    from_middle_mm: int


def vehicle_places(reference: Reference, centers_mm: np.ndarray) -> list[VehiclePlace]:
    """For (n, 3) positions."""
    (left, bottom, _), (right, top, _) = _box(reference).tolist()
    places = []
    for along, up, _ in ((centers_mm - reference.origin_mm) @ flat_axes(reference).T).tolist():
        from_end_mm, end = min((along - left, "End 1"), (right - along, "End 2"))
        aside_mm = up - (bottom + top) / 2
        side = "Side A" if aside_mm > 0 else "Side B"
        if abs(aside_mm) < _MIDDLE_MM:
            side = "middle"
        places.append(VehiclePlace(end, side, round(from_end_mm / 1000, 2), round(abs(aside_mm))))
    return places


def map_of(
    reference: Reference, seat_ids: Sequence[int], unlisted: Sequence[StoredSeat], others: Sequence[MapCandidate]
) -> PartMap:
    axes, heads, mm = flat_axes(reference), [bolt.head for bolt in reference.bolts], MM_PER_UNIT[reference.units]
    (low, high), way = _box(reference) + reference.origin_mm @ axes.T, axes[0, reference.travel]
    tile_mm = _TILE_PIXELS / _scale(reference)
    return PartMap(
        axes[:2].tolist(),
        [low[0], low[1], high[0], high[1]],
        [bolt.id for bolt in reference.bolts],
        _places(heads, reference),
        seat_ids,
        [MapSeat(seat.id, seat.name, _place_of(seat, axes)) for seat in unlisted],
        reference.sha256,
        reference.units,
        Tiles(int(np.ceil((high[0] - low[0]) / tile_mm)), tile_mm),
        list(map(bolt_name, heads)),
        [bolt.note for bolt in reference.bolts],
        [(each.name, way * mm * each.start, way * mm * each.end) for each in reference.stretches],
        [(each.what, each.place[0], each.place[1], each.place[2]) for each in others],
        [_map_zone(zone, reference) for zone in reference.zones],
        grid_of(reference).share(None, reference.zones),
    )


def map_of_seats(seats: Sequence[StoredSeat]) -> PartMap:
    """From a history alone."""
    axes = axes_of_seats(seats)[:2]
    places = np.array([_place_of(seat, axes) for seat in seats])
    flat, margin = places[:, :2], 3 * places[:, 2].max()
    bounds = [*(flat.min(axis=0) - margin), *(flat.max(axis=0) + margin)]
    return PartMap(axes.tolist(), bounds, [seat.name for seat in seats], places.tolist(), [seat.id for seat in seats])


def axes_of_seats(seats: Sequence[StoredSeat]) -> np.ndarray:
    """Right and up are the two along which they spread the most. The third points to the viewer."""
    if not seats:
        raise Unknown("nothing is known of this part")
    right, _, facing = np.eye(3)[np.argsort(-np.ptp([seat.center_mm for seat in seats], axis=0))]
    return np.array([right, np.cross(facing, right), facing])


def candidates_of(reference: Reference, struck: Sequence[StruckOut]) -> list[MapCandidate]:
    gone = Places(each.pose for each in struck)
    sites = [
        site
        for site in reference.sites
        if not any(map(site.is_under, [*reference.seats.about(site), *gone.about(site)]))
    ]
    found = [
        MapCandidate("struck out", each.center, place, each.fastener)
        for each, place in zip(struck, _places([each.pose for each in struck], reference), strict=True)
    ]
    for site, place in zip(sites, _places(sites, reference), strict=True):
        found.append(
            MapCandidate("may be a bolt" if site.kind == "other" else site.kind, reference.to_input(site.center), place)
        )
    return found


def center_at(reference: Reference, candidates: Sequence[MapCandidate], right: float, up: float) -> Vector:
    """For a place on the map: the candidate there, or else the top of the surface."""

    def gap_radii(each: MapCandidate) -> float:
        return math.dist(each.place[:2], (right, up)) / each.place[2]

    if candidates and gap_radii(nearest := min(candidates, key=gap_radii)) < 1:
        return nearest.center
    axes = flat_axes(reference)
    place = np.array([right, up]) - (reference.origin_mm @ axes.T)[:2]
    column = np.column_stack([[place] * 2, _box(reference)[:, 2]]) @ axes
    flat = reference.surface.about(column, _SURFACE_MM).points @ axes.T
    if not len(heights := flat[np.linalg.norm(flat[:, :2] - place, axis=1) < _SURFACE_MM, 2]):
        raise Unknown("the reference shows no surface there")
    return reference.to_input(np.append(place, heights.max()) @ axes)


def zone_within(reference: Reference, corners: np.ndarray) -> Zone:
    """All that lies, at any height, between two corners on the map."""
    axes = flat_axes(reference)
    heights = np.add(_box(reference)[:, 2], [-_ZONE_MARGIN_MM, _ZONE_MARGIN_MM])
    window = np.column_stack([corners - (reference.origin_mm @ axes.T)[:2], heights])
    return Zone(bounds_of(corners_of(window) @ axes))


@lru_cache(maxsize=64)
def tile(reference: Reference, number: int) -> bytes:
    axes, (low, high), scale = flat_axes(reference), _box(reference), _scale(reference)
    left = low[0] + number * _TILE_PIXELS / scale
    if not low[0] <= left < high[0]:
        raise Unknown(f"there is no tile {number}")
    window = np.array([[left, low[1], low[2]], [left + _TILE_PIXELS / scale, high[1], high[2]]])
    view = View(window.mean(axis=0) @ axes, axes, scale, (_TILE_PIXELS, max(1, round((high[1] - low[1]) * scale))))
    with _DRAWING:
        return _encoded(plain_picture(reference, view, corners_of(window) @ axes))


def close_up_of(head: MeasuredHead, offsets: np.ndarray, axes: np.ndarray) -> bytes:
    """What is up on a map with these axes is up in it. For a head that points that way, what is nearer is up."""
    _, up, nearer = axes
    upright = up if abs(up @ head.axis) <= abs(nearer @ head.axis) else nearer
    with _DRAWING:
        return _encoded(close_up(offsets, head, _CLOSE_UP_PIXELS, upright))


def _place_of(seat: StoredSeat, axes: np.ndarray) -> list[float]:
    return list(np.append(axes[:2] @ seat.center_mm, seat.radius_mm).round(1).tolist())


def _map_zone(zone: Zone, reference: Reference) -> MapZone:
    corners = (corners_of(zone.bounds) + reference.origin_mm) @ flat_axes(reference)[:2].T
    return MapZone(zone.name, np.concatenate([corners.min(axis=0), corners.max(axis=0)]).round(1).tolist())


def _places(poses: Sequence[Pose], reference: Reference) -> list[list[float]]:
    flat = (np.reshape([pose.center for pose in poses], (-1, 3)) + reference.origin_mm) @ flat_axes(reference)[:2].T
    return list(np.column_stack([flat, [pose.radius for pose in poses]]).round(1).tolist())


def _box(reference: Reference) -> np.ndarray:
    """(2, 3), along the map's axes."""
    return np.sort(corners_of(reference.surface.bounds) @ flat_axes(reference).T, axis=0)[[0, -1]]


def _scale(reference: Reference) -> float:
    most = _LONG_PIXELS_A_MM if reference.is_long else _MOST_PIXELS_A_MM
    return float(min(most, 1.5 * _TILE_PIXELS / max(1.0, np.ptp(_box(reference)[:, 1]))))


def _encoded(picture: Image.Image) -> bytes:
    picture.save(buffer := io.BytesIO(), "JPEG", quality=88, subsampling=0)
    return buffer.getvalue()
