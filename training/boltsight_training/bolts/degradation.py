"""Faults that are added to a patch each time it is drawn. Lengths are in radii.

Few simulated patches are hard, and a network learns those few by heart. New faults on easy patches never repeat.
"""

import numpy as np
from numpy.random import Generator

from boltsight.bolts.classify.patches import RINGS, SAMPLES, unroll
from boltsight_training.bolts.corpus import Arrays

# The share of the patches that lose one side, as to a shadow or to the frame's edge.
_CUT_SHARE = 0.12
# How far from the axis that cut passes. At the least, it leaves a little over half of the head.
_CUT_DISTANCE = (0.25, 1.3)
# A patch with this many points has about 25 or more across its head. Only then can it pass for a stereo camera's.
_DENSE_POINTS = 4000
# The share of those patches that get a stereo camera's faults.
_STEREO_SHARE = 0.4
# The standard deviation by which edges wander sideways. A patch may have its own besides, so it is under the
# simulator's largest.
_RAGGED = (0.01, 0.048)
# The wavelength of that wandering, in its standard deviations.
_RAGGED_WAVELENGTH = (7, 17)
# The standard deviation of the ripples' height.
_RIPPLE = (0.005, 0.055)
# Their wavelength.
_RIPPLE_WAVELENGTH = (0.2, 1.4)
# The sum of this many waves shows no pattern within a head.
_WAVES = 8
# The standard deviation of the logarithm of their wavelengths.
_WAVELENGTH_SPREAD = 0.35
# (rings, bearings, 2): the x and y of each sample.
_PLACES = np.stack([SAMPLES.real, SAMPLES.imag], axis=-1)


def unroll_degraded(rng: Generator, points: np.ndarray, radius_mm: float) -> tuple[Arrays, float]:
    """Like `unroll`. The faults do not depend on what the patch shows, so they give no hint of it."""
    is_dense = len(points) >= _DENSE_POINTS
    if rng.random() < _CUT_SHARE:
        points = _without_one_side(rng, points)
    if not is_dense or rng.random() >= _STEREO_SHARE:
        return unroll(points, radius_mm)
    inputs, level = unroll(points, radius_mm, _wandering_samples(rng))
    heights, nearness = inputs["rings"]
    ripples = rng.uniform(*_RIPPLE) * _smooth_field(rng, rng.uniform(*_RIPPLE_WAVELENGTH))
    heights += np.where(nearness > 0, ripples, 0)
    return inputs, level


def _without_one_side(rng: Generator, points: np.ndarray) -> np.ndarray:
    bearing = rng.uniform(0, 2 * np.pi)
    outward = np.array([np.cos(bearing), np.sin(bearing), 0], np.float32)
    return points.compress(points @ outward < rng.uniform(*_CUT_DISTANCE), axis=0)


def _wandering_samples(rng: Generator) -> np.ndarray:
    """The samples move and the points do not. Moved points would crowd together, which no camera's do."""
    ragged = rng.uniform(*_RAGGED)
    wavelength = ragged * rng.uniform(*_RAGGED_WAVELENGTH)
    samples = SAMPLES + ragged * (_smooth_field(rng, wavelength) + 1j * _smooth_field(rng, wavelength))
    return samples / np.maximum(1, abs(samples) / float(RINGS[-1]))


def _smooth_field(rng: Generator, wavelength: float) -> np.ndarray:
    """(rings, bearings) float32: a random value of unit spread at each sample."""
    headings, phases = rng.uniform(0, 2 * np.pi, (2, _WAVES))
    wavenumbers = 2 * np.pi / (wavelength * rng.lognormal(0, _WAVELENGTH_SPREAD, _WAVES))
    vectors = wavenumbers * [np.cos(headings), np.sin(headings)]
    waves = np.sin(_PLACES.reshape(-1, 2) @ vectors.astype(np.float32) + phases.astype(np.float32))
    return (waves @ np.full(_WAVES, np.sqrt(2 / _WAVES), np.float32)).reshape(SAMPLES.shape)
