"""A scanner's settings, and what its faults do to a range image."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from boltsight_training.simulator.solids import pose

#: A stereo camera is chosen only for wider heads than this.
NARROWEST_STEREO_MM = 14


@dataclass(frozen=True)
class Scanner:
    """A laser line along its x axis that travels along y, and looks down its own -z. Lengths are in mm."""

    pitch: tuple[float, float] = (0.4, 0.5)
    #: How far the view leans from the part's z axis, toward which side, and how the line is turned.
    tilt_deg: float = 10.0
    toward_deg: float = 30.0
    heading_deg: float = 0.0
    distance: float = 600.0
    #: Where it is aimed, and the area that it covers: by default the whole part.
    aim: tuple[float, float] = (0.0, 0.0)
    field: tuple[float, float] | None = None
    #: Whether the rays fan out along y too, as those of a snapshot sensor do.
    snapshot: bool = False
    #: The angle between laser and camera. What the camera cannot see is in shadow.
    triangulation_deg: float = 20.0
    noise: float = 0.05
    ripple: float = 0.0
    #: The length over which a step in depth is smeared, and how far edges wander sideways.
    smear: float = 0.0
    ragged: float = 0.0
    #: The shares of points that are lost singly, lost in patches of glare, and thrown along their ray.
    dropout: float = 0.01
    glare: float = 0.003
    strays: float = 0.001
    #: The step by which patches of the image jump along their rays, as where fringes are unwrapped wrongly.
    jumps: float = 0.0
    #: Surfaces that lean further than this from the ray return nothing.
    grazing_deg: float = 85.0
    #: By how much lengths along the travel come out too long, as where the speed is not what was assumed.
    stretch: float = 1.0

    @property
    def T_part_scanner(self) -> np.ndarray:
        lean = pose(yaw=self.toward_deg) @ pose(pitch=self.tilt_deg) @ pose(yaw=self.heading_deg - self.toward_deg)
        return pose(*self.aim) @ lean @ pose(z=self.distance)


def random_scanner(rng: Generator, width: float, pitch: float | None = None, noise: float | None = None) -> Scanner:
    """Any scanner that could be chosen for bolts of this width: mostly laser profilers, some stereo cameras."""
    stereo = pitch is None and noise is None and width > NARROWEST_STEREO_MM and rng.random() < 0.22
    coarsest = width / 50 if stereo else width / 9 if rng.random() < 0.25 else min(1.2, width / 12)
    coarse = pitch or log_uniform(rng, max(0.1, width / (150 if stereo else 100)), coarsest)
    fine = max(0.1, coarse * (1 if stereo else rng.uniform(0.5, 1)))
    if noise is None:
        noise = log_uniform(rng, 0.02, min(1.0, width / 45) if rng.random() < 0.3 else 0.15)
    return Scanner(
        pitch=(fine, coarse),
        tilt_deg=(60 if rng.random() < 0.15 else 40) * rng.random() ** 1.5,
        toward_deg=rng.uniform(0, 360),
        heading_deg=rng.uniform(0, 360),
        distance=rng.uniform(350, 1200) + 8 * width,
        snapshot=stereo or rng.random() < 0.2,
        triangulation_deg=rng.uniform(2, 20 if stereo else 35) * rng.choice([-1, 1]),
        noise=noise * (0.3 if stereo else 1),
        ripple=min(1.0, width / 30) * rng.uniform(0.2, 1) if stereo else noise * rng.random() * rng.integers(2),
        smear=width * rng.uniform(0.005, 0.03) if stereo else coarse * rng.uniform(0.2, 0.6) * (rng.random() < 0.4),
        ragged=width * rng.uniform(0.005, 0.028) if stereo else 0.0,
        dropout=log_uniform(rng, 0.002, 0.15),
        glare=log_uniform(rng, 0.001, 0.06),
        strays=log_uniform(rng, 0.0002, 0.008),
        grazing_deg=rng.uniform(72, 90),
    )


def smooth_field(rng: Generator, shape: tuple[int, ...], cell: np.ndarray) -> np.ndarray:
    """Random values of unit spread, which vary over `cell` pixels along each axis."""
    knots = np.ceil(shape / np.maximum(cell, 1)).astype(int) + 2
    field = rng.standard_normal(knots, np.float32)
    for axis in (0, 1):
        position = np.arange(shape[axis]) / max(cell[axis], 1) + rng.random()
        before = position.astype(int)
        share = np.expand_dims((1 - np.cos(np.pi * (position - before))) / 2, 1 - axis).astype(np.float32)
        field = field.take(before, axis) * (1 - share) + field.take(before + 1, axis) * share
    return field / 0.75


def degrade(rng: Generator, ranges: np.ndarray, scanner: Scanner) -> np.ndarray:
    """A true range image, NaN where nothing returns, as the scanner reports it."""
    pixels = 1 / np.array(scanner.pitch[::-1])
    ranges = np.where(_grazing(ranges, scanner), np.nan, ranges)
    if scanner.smear:
        ranges = _smeared(rng, ranges, scanner.smear * pixels)
    ranges = ranges + scanner.noise * rng.standard_normal(ranges.shape, np.float32)
    if scanner.jumps:
        ranges += scanner.jumps * _patches(rng, ranges.shape, pixels)
    if scanner.ripple:
        ranges += scanner.ripple * _ripples(rng, ranges.shape, pixels)
    for _ in range(rng.poisson(scanner.glare * ranges.size / pixels.prod() / 25)):
        _glare(rng, ranges, pixels)
    thrown = rng.random(ranges.shape, np.float32) < scanner.strays
    ranges[thrown] += rng.normal(0, rng.uniform(2, 15), thrown.sum())
    ranges[rng.random(ranges.shape, np.float32) < scanner.dropout] = np.nan
    ranges[rng.random(len(ranges)) < scanner.dropout / 5] = np.nan
    return ranges


def _grazing(ranges: np.ndarray, scanner: Scanner) -> np.ndarray:
    # The gentler of the two one-sided slopes, so that a point beside a step is judged by its own surface.
    padded, slope = np.pad(ranges, 1, constant_values=np.nan), np.zeros(ranges.shape)
    for before, after, step in (
        (padded[1:-1, :-2], padded[1:-1, 2:], scanner.pitch[0]),
        (padded[:-2, 1:-1], padded[2:, 1:-1], scanner.pitch[1]),
    ):
        slope += np.nan_to_num(np.fmin(abs(ranges - before), abs(ranges - after)) / step) ** 2
    return slope > np.tan(np.radians(min(scanner.grazing_deg, 89.9))) ** 2


def _smeared(rng: Generator, ranges: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
    """Blur across steps, on all edges or on some stretches of them."""
    seen = np.isfinite(ranges)
    sums = np.stack([np.where(seen, ranges, 0), seen])
    for axis, sigma in enumerate(sigmas, 1):
        offsets = range(-int(2 * sigma + 0.7), int(2 * sigma + 0.7) + 1)
        padded = np.pad(sums, [(-offsets[0] * (each == axis),) * 2 for each in range(3)]).swapaxes(0, axis)
        taps = (np.exp(-0.5 * (at / sigma) ** 2) * padded[i : i + sums.shape[axis]] for i, at in enumerate(offsets))
        sums = np.asarray(sum(taps)).swapaxes(0, axis)
    where = seen & (smooth_field(rng, ranges.shape, 6 * sigmas) < rng.uniform(-1, 2))
    return np.where(where, sums[0] / np.maximum(sums[1], 1e-9), ranges)


def _ripples(rng: Generator, shape: tuple[int, ...], pixels: np.ndarray) -> np.ndarray:
    """Waves, as from fringes or vibration, over a mottle, as from speckle."""
    wavelength, heading, share = log_uniform(rng, 2, 15), rng.uniform(0, np.pi), rng.uniform(0, 0.8)
    y, x = np.ogrid[: shape[0], : shape[1]]
    phase = (y / pixels[0] * np.sin(heading) + x / pixels[1] * np.cos(heading)) * 2 * np.pi / wavelength
    waves = np.sqrt(2) * np.sin(phase.astype(np.float32) + smooth_field(rng, shape, 2 * wavelength * pixels))
    return np.sqrt(share) * waves + np.sqrt(1 - share) * smooth_field(rng, shape, log_uniform(rng, 1, 6) * pixels)


def _patches(rng: Generator, shape: tuple[int, ...], pixels: np.ndarray) -> np.ndarray:
    """Whole numbers, in ragged blobs and streaks of a bolt's size."""
    cell = log_uniform(rng, 6, 40) * rng.uniform(0.5, 1.5, 2) * pixels
    field = smooth_field(rng, shape, cell) + rng.uniform(0, 0.4) * smooth_field(rng, shape, cell / 6)
    return np.round(rng.uniform(0.4, 1.5) * field)


def _glare(rng: Generator, ranges: np.ndarray, pixels: np.ndarray) -> None:
    """A patch that is lost, or now and then thrown up as a spike."""
    radii, middle = rng.uniform(1, 4) * rng.uniform(0.7, 1.4, 2) * pixels, rng.uniform(0, ranges.shape)
    (top, left), (bottom, right) = np.maximum(middle - radii, 0).astype(int), (middle + radii + 1).astype(int)
    patch = ranges[top:bottom, left:right]
    y, x = np.ogrid[top : top + patch.shape[0], left : left + patch.shape[1]]
    depth = 1 - ((y - middle[0]) / radii[0]) ** 2 - ((x - middle[1]) / radii[1]) ** 2
    patch += np.where(depth > 0, rng.normal(0, 6) * depth**4 if rng.random() < 0.1 else np.nan, 0)


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(*np.log([min(low, high), high]))))
