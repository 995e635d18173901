"""A part laid flat, with the travel from left to right: where its fasteners are, and pictures of it in tiles."""

import io
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from PIL import Image

from boltsight.frame import MM_PER_UNIT
from boltsight.geometry.poses import Pose
from boltsight.geometry.transforms import corners_of
from boltsight.history.alarms import Unknown
from boltsight.inspection.registration.coverage import grid_of
from boltsight.reference import Reference
from boltsight.reference.heads import MeasuredHead
from boltsight.reference.zones import Zone
from boltsight.report.part_picture import close_up, flat_axes, plain_picture
from boltsight.report.render import View
from boltsight.report.words import bolt_name

_TILE_PIXELS, _MOST_PIXELS_A_MM, _LONG_PIXELS_A_MM = 768, 4.0, 1.25
_CLOSE_UP_PIXELS = 360
# A click takes the height of the surface within this.
_SURFACE_MM = 5.0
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
class PartMap:
    """`axes` takes a position in mm to the map, in mm to the right and up. Each list goes by `bolts`."""

    axes: Sequence[Sequence[float]]
    #: Left, bottom, right and top.
    bounds: Sequence[float]
    bolts: Sequence[str]
    #: Right, up and radius.
    places: Sequence[Sequence[float]]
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


def map_of(reference: Reference) -> PartMap:
    axes, heads, mm = flat_axes(reference), [bolt.head for bolt in reference.bolts], MM_PER_UNIT[reference.units]
    (low, high), way = _box(reference) + reference.origin_mm @ axes.T, axes[0, reference.travel]
    others = _candidates(reference)
    places = _places([*heads, *(pose for _, pose in others)], reference)
    tile_mm = _TILE_PIXELS / _scale(reference)
    return PartMap(
        axes[:2].tolist(),
        [low[0], low[1], high[0], high[1]],
        [bolt.id for bolt in reference.bolts],
        places[: len(heads)],
        reference.sha256,
        reference.units,
        Tiles(int(np.ceil((high[0] - low[0]) / tile_mm)), tile_mm),
        list(map(bolt_name, heads)),
        [bolt.note for bolt in reference.bolts],
        [(each.name, way * mm * each.start, way * mm * each.end) for each in reference.stretches],
        [(kind, x, y, radius) for (kind, _), (x, y, radius) in zip(others, places[len(heads) :], strict=True)],
        [_map_zone(zone, reference) for zone in reference.zones],
        grid_of(reference).share(None, reference.zones),
    )


def map_of_seats(seats: Sequence[tuple[str, float, float, float, float]]) -> PartMap:
    """From a history alone, along the two axes on which they spread the most."""
    if not seats:
        raise Unknown("nothing is known of this part")
    table = np.array([seat[1:] for seat in seats])
    axes = np.eye(3)[np.argsort(-np.ptp(table[:, :3], axis=0))[:2]]
    flat, margin = table[:, :3] @ axes.T, 3 * table[:, 3].max()
    bounds = [*(flat.min(axis=0) - margin), *(flat.max(axis=0) + margin)]
    places = np.column_stack([flat, table[:, 3]]).round(1).tolist()
    return PartMap(axes.tolist(), bounds, [seat[0] for seat in seats], places)


def position_at(reference: Reference, right: float, up: float) -> np.ndarray:
    """For a place on the map: the candidate there, or else the top of the surface. In the reference's mm."""
    axes = flat_axes(reference)
    place = np.array([right, up]) - (reference.origin_mm @ axes.T)[:2]
    gaps = {pose: np.linalg.norm(axes[:2] @ pose.center - place) / pose.radius for _, pose in _candidates(reference)}
    if gaps and min(gaps.values()) < 1:
        return min(gaps, key=gaps.__getitem__).center
    column = np.column_stack([[place] * 2, _box(reference)[:, 2]]) @ axes
    flat = reference.surface.about(column, _SURFACE_MM).points @ axes.T
    if not len(heights := flat[np.linalg.norm(flat[:, :2] - place, axis=1) < _SURFACE_MM, 2]):
        raise Unknown("the reference shows no surface there")
    return np.asarray(np.append(place, heights.max()) @ axes)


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


def close_up_of(head: MeasuredHead, offsets: np.ndarray) -> bytes:
    with _DRAWING:
        return _encoded(close_up(offsets, head, _CLOSE_UP_PIXELS))


def _candidates(reference: Reference) -> list[tuple[str, Pose]]:
    sites = [site for site in reference.sites if not any(map(site.is_under, reference.seats.about(site)))]
    named = [("may be a bolt" if site.kind == "other" else site.kind, site) for site in sites]
    return [*(("struck out", head) for head in reference.struck_out), *named]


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
