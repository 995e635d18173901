"""Scan a part, and say what is truly in the scan."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from boltsight.fasteners import KINDS
from boltsight.geometry.poses import corner_angle_deg
from boltsight_training.simulator.camera import Camera, averaged, smoothed
from boltsight_training.simulator.fasteners import Fastener
from boltsight_training.simulator.parts import Part, random_part
from boltsight_training.simulator.raycast import Scene, cast, pack
from boltsight_training.simulator.scanner import Scanner, degrade, log_uniform, random_scanner, smooth_field
from boltsight_training.simulator.solids import random_pose

_MOST_STRETCH = 1.3
_WINDOW_WIDTHS = 5.5


@dataclass(frozen=True, eq=False)
class TrueBolt:
    """A fastener in the scan's frame. `seen` is the share of its top face that returned points."""

    fastener: Fastener
    T_scan_top: np.ndarray
    seen: float

    @property
    def center(self) -> np.ndarray:
        return self.T_scan_top[:3, 3]

    @property
    def axis(self) -> np.ndarray:
        return self.T_scan_top[:3, 2]

    @property
    def angle_deg(self) -> float:
        return corner_angle_deg(self.axis, self.T_scan_top[:3, 0], KINDS[self.fastener.kind].symmetry)


@dataclass(frozen=True, eq=False)
class Scan:
    """`points` is (N, 3) float32 in mm. `instance` is 0 for the background, else the 1-based place in `bolts`.

    `bolts` has an entry for each of the part's fasteners, removed and hidden ones too.
    """

    points: np.ndarray
    instance: np.ndarray
    bolts: tuple[TrueBolt, ...]
    T_scan_part: np.ndarray
    viewpoint: np.ndarray

    def moved(self, transform: np.ndarray) -> "Scan":
        rotation, shift = transform[:3, :3], transform[:3, 3]
        return Scan(
            (self.points @ rotation.T + shift).astype(np.float32),
            self.instance,
            tuple(replace(bolt, T_scan_top=transform @ bolt.T_scan_top) for bolt in self.bolts),
            transform @ self.T_scan_part,
            rotation @ self.viewpoint + shift,
        )


def scan(part: Part, scanner: Scanner, rng: Generator, camera: Camera | None = None) -> Scan:
    """The part as the scanner sees it, in the part's frame. A `camera` then smooths and averages what it measured."""
    solids = part.solids()
    scene, (origins, directions) = pack(solids), _rays(part, scanner)
    shape = origins.shape[:2]
    # Ragged edges: the depth that a pixel reports is that of a ray a little to its side.
    wander = _wander(rng, shape, scanner) if scanner.ragged else 0.0
    looked_from, directions = (origins + wander).reshape(-1, 3), directions.reshape(-1, 3)
    ranges, hits = cast(scene, looked_from, directions)
    ranges[hits < 0] = np.nan
    surface = looked_from + ranges[:, None] * directions
    ranges[_in_shadow(scene, surface, directions, scanner)] = np.nan
    if any(solid.crumple for solid in solids):
        ranges += np.array([solid.crumple for solid in solids])[hits] * _folds(rng, shape, part, scanner).ravel()
    if part.rust:
        ranges -= part.rust * _scale(rng, shape, scanner).ravel()
    ranges = degrade(rng, ranges.reshape(shape), scanner)
    if camera:
        ranges = smoothed(rng, ranges, camera, 1 / np.array(scanner.pitch[::-1]))
    ranges = ranges.ravel()
    kept = np.flatnonzero(np.isfinite(ranges))
    points = (origins.reshape(-1, 3)[kept] + ranges[kept, None] * directions[kept]).astype(np.float32)
    instance = np.array([solid.instance for solid in solids], np.int32)[hits[kept]]
    bolts = tuple(
        TrueBolt(each, each.T_part_top, _share_seen(each, surface[kept[instance == place]], scanner))
        for place, each in enumerate(part.fasteners, 1)
    )
    if camera:
        points, instance = averaged(points, instance, camera.voxel, scanner.T_part_scanner[:3, :3])
    seen = Scan(points, instance, bolts, np.eye(4), scanner.T_part_scanner[:3, 3])
    return seen if scanner.stretch == 1 else _stretched(seen, scanner.T_part_scanner[:3, 1], scanner.stretch)


def _stretched(seen: Scan, travel: np.ndarray, factor: float) -> Scan:
    transform = np.eye(4)
    transform[:3, :3] += (factor - 1) * np.outer(travel, travel)
    seen = seen.moved(transform)
    for bolt in seen.bolts:
        # The top face stays a plane, and its axis is that plane's normal.
        rotation, signs = np.linalg.qr(bolt.T_scan_top[:3, :3])
        bolt.T_scan_top[:3, :3] = rotation * np.sign(np.diag(signs))
    return seen


def _rays(part: Part, scanner: Scanner) -> tuple[np.ndarray, np.ndarray]:
    """Origins and unit directions, each (profiles, points in a profile, 3), in the part's frame."""
    rotation, shift = scanner.T_part_scanner[:3, :3], scanner.T_part_scanner[:3, 3]
    field = scanner.field or abs(rotation[:2, :2].T) @ part.extent
    x, y = (np.arange(-size / 2, size / 2, step) for size, step in zip(field, scanner.pitch, strict=True))
    travel = y[:, None, None] * rotation[:, 1]
    directions = x[:, None] * rotation[:, 0] - scanner.distance * rotation[:, 2] + travel * scanner.snapshot
    directions /= np.linalg.norm(directions, axis=2, keepdims=True)
    return np.broadcast_to(shift + travel * (not scanner.snapshot), directions.shape), directions


def _wander(rng: Generator, shape: tuple[int, ...], scanner: Scanner) -> np.ndarray:
    cell = scanner.ragged * rng.uniform(2.5, 6) / np.array(scanner.pitch[::-1])
    sideways = np.stack([smooth_field(rng, shape, cell) for _ in range(2)], axis=2)
    return scanner.ragged * sideways @ scanner.T_part_scanner[:3, :2].T


def _in_shadow(scene: Scene, surface: np.ndarray, directions: np.ndarray, scanner: Scanner) -> np.ndarray:
    hit, angle = np.flatnonzero(np.isfinite(surface[:, 0])), np.radians(scanner.triangulation_deg)
    to_camera = scanner.T_part_scanner[:3, :3] @ (0, np.sin(angle), np.cos(angle))
    return hit[cast(scene, surface[hit] - 1e-3 * directions[hit], to_camera)[1] >= 0]


def _folds(rng: Generator, shape: tuple[int, ...], part: Part, scanner: Scanner) -> np.ndarray:
    cell = part.width * rng.uniform(0.5, 2) / np.array(scanner.pitch[::-1])
    return sum(abs(smooth_field(rng, shape, cell / 2**octave)) / 2.2**octave for octave in range(3)) - np.ones(1)


def _scale(rng: Generator, shape: tuple[int, ...], scanner: Scanner) -> np.ndarray:
    """Patches of rust or flaking paint, about one unit high."""
    pixels = 1 / np.array(scanner.pitch[::-1])
    patches = np.clip(smooth_field(rng, shape, rng.uniform(4, 30) * pixels) + rng.uniform(-0.5, 1.5), 0, 1)
    return patches * smooth_field(rng, shape, rng.uniform(0.7, 3) * pixels)


def _share_seen(fastener: Fastener, surface: np.ndarray, scanner: Scanner) -> float:
    T_part_top, width = fastener.T_part_top, fastener.width
    local = (surface - T_part_top[:3, 3]) @ T_part_top[:3, :3]
    recess = fastener.form.recess * width or fastener.size.socket_flats
    middles = {"solid": 0.0, "stud": 0.56 * fastener.size.diameter, "recess": 0.58 * recess}
    inner, radius = min(0.41 * width, middles[KINDS[fastener.kind].middle]), np.hypot(local[:, 0], local[:, 1])
    on_top = (local[:, 2] > -0.7 - fastener.shoulder) & (local[:, 2] < 0.7) & (radius > inner) & (radius < 0.46 * width)
    facing = max(0.1, float(T_part_top[:3, 2] @ scanner.T_part_scanner[:3, 2]))
    area = np.pi * ((0.46 * width) ** 2 - inner**2) * facing
    return min(1.0, float(on_top.sum() * np.prod(scanner.pitch) / area))


def random_scan(rng: Generator, family: str | None = None, most_rays: int = 250_000) -> tuple[Part, Scanner, Scan]:
    """Any part under any scanner, in any frame. Where the whole part takes too many rays, a window of it."""
    part = random_part(rng, family, plain=False)
    scanner = random_scanner(rng, part.width)
    # A window of few rays at a fine pitch would hold one fastener at most, so most of those are drawn again.
    while most_rays * np.prod(scanner.pitch) < (_WINDOW_WIDTHS * part.width) ** 2 and rng.random() < 0.75:
        scanner = random_scanner(rng, part.width)
    if not part.fasteners and rng.random() < 0.3:
        scanner = replace(scanner, jumps=rng.uniform(3, 20))
    if not scanner.snapshot and rng.random() < 0.12:
        scanner = replace(scanner, stretch=log_uniform(rng, 1 / _MOST_STRETCH, _MOST_STRETCH))
    scanner = windowed(rng, part, scanner, most_rays)
    return part, scanner, scan(part, scanner, rng).moved(random_pose(rng))


def windowed(rng: Generator, part: Part, scanner: Scanner, most_rays: int) -> Scanner:
    """Where the whole part takes too many rays, the scanner with a window of it."""
    side = np.sqrt(most_rays * np.prod(scanner.pitch))
    if side**2 < 1.5 * np.prod(part.extent):
        aim = rng.uniform(-0.5, 0.5, 2) * np.maximum(np.subtract(part.extent, 0.7 * side), 0)
        if part.fasteners and side < _WINDOW_WIDTHS * part.width:
            aim = part.fasteners[rng.integers(len(part.fasteners))].T_part_top[:2, 3] + side * rng.uniform(-0.3, 0.3, 2)
        scanner = replace(scanner, field=(side, side), aim=tuple(aim))
    return scanner
