"""Refines a guess by point-to-plane ICP, with the bolts as landmarks, and with stretch and shear allowed.

A library's ICP would slide on a flat part, where only the bolts fix the position, and would give no covariance.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from boltsight.cached import cached
from boltsight.geometry import increments
from boltsight.geometry.increments import PARAMETERS, ROTATION, SHIFT, STRAIN
from boltsight.geometry.poses import Pose
from boltsight.geometry.transforms import Transform
from boltsight.inspection.certainty import SAMPLE_POINTS
from boltsight.inspection.registration.rigid.evidence import MAX_OFFSET_MM, MAX_ROTATION_RAD, strain_sigma
from boltsight.inspection.registration.rigid.matching import CENTER_SIGMA_MM, ROUGH_CENTER_MM, HeadPair, center_sigmas
from boltsight.inspection.registration.rigid.searched import at_a_bolt
from boltsight.reference.surface import SURFACE_VOXEL_MM, PartSurface, common_normal

#: The diagonal of a voxel's face. It always holds a point's partner, so it is the pairing distance of the last rounds.
FACE_DIAGONAL_MM = np.sqrt(2) * SURFACE_VOXEL_MM

# Each round pairs points within this share of the last round's distance. Faster, and a far start is lost.
_REACH_SHRINKS_TO = 0.75
# The cosine of 30°. Normals that differ by more belong to different faces.
_SAME_FACE_COSINE = 0.87
#: The standard deviation of a point from the reference's plane. It is generous, as neighbours share their errors.
POINT_SIGMA_MM = 0.6
# The share of a scan's strain that may be one in height. That is the square of the travel's slope, here 14°.
_HEIGHT_STRAIN_SHARE = 0.06
# Noisy normals make a plane seem to hold the scan sideways, with this share of the information that it has in height.
_FALSE_INFORMATION_SHARE = 1e-3


@dataclass(frozen=True, eq=False)
class SurfaceSample:
    """(N, 3) points of a scan that lie away from its bolts, and their normals."""

    points: np.ndarray
    normals: np.ndarray

    @classmethod
    def of(cls, surface: PartSurface, heads: Sequence[Pose]) -> "SurfaceSample":
        """Up to half of the points are from walls, slopes and edges, since only those hold a scan sideways."""
        free = np.flatnonzero(~at_a_bolt(surface.points, heads))
        normals = surface.normals[free]
        is_level = np.abs(normals @ common_normal(normals)) > _SAME_FACE_COSINE
        rng = np.random.default_rng(0)
        halves = [rng.permutation(rows)[: SAMPLE_POINTS // 2] for rows in (free[is_level], free[~is_level])]
        chosen = np.concatenate(halves)
        return cls(surface.points[chosen].astype(np.float64), surface.normals[chosen].astype(np.float64))

    @cached
    def radius_mm(self) -> float:
        """The root mean square distance of its points from their middle."""
        return float(np.sqrt(self.points.var(axis=0).sum()))


@dataclass(frozen=True, eq=False)
class Alignment:
    """From the scan into the reference, with the covariance of the twelve parameters about `middle`."""

    transform: Transform
    middle: np.ndarray
    covariance: np.ndarray

    def sideways_sigma(self, head: Pose) -> float:
        """In mm: how well a place in the reference is found again, across its axis."""
        rows = increments.jacobian(np.tile(head.center - self.middle, (2, 1)), head.basis[:2])
        return float(np.sqrt(np.linalg.eigvalsh(rows @ self.covariance @ rows.T)[-1]))

    def turn_sigma(self, axis: np.ndarray) -> float:
        """In degrees: how well the part's own rotation about an axis is known."""
        return float(np.degrees(np.sqrt(axis @ self.covariance[ROTATION, ROTATION] @ axis)))

    def height_sigma(self, axis: np.ndarray) -> float:
        """The relative error of heights along an axis. On a flat part it cannot be seen, and grows with the strain."""
        row = increments.stretch_along(axis)
        return float(np.sqrt(row @ self.covariance @ row))


class _Residuals(NamedTuple):
    """N errors in mm, the (N, 12) Jacobian, and each error's weight, which is the inverse of its variance."""

    errors: np.ndarray
    jacobian: np.ndarray
    weights: np.ndarray

    @property
    def information(self) -> np.ndarray:
        return self.jacobian.T * self.weights @ self.jacobian

    @property
    def gradient(self) -> np.ndarray:
        return self.jacobian.T @ (self.weights * self.errors)


def refine(
    transform: Transform,
    sample: SurfaceSample,
    target: PartSurface,
    pairs: Sequence[HeadPair],
    error_mm: float,
    with_strain: bool = True,
) -> Alignment:
    """`error_mm` is how far `transform` may lay a point from its true place."""
    free = slice(None) if with_strain else slice(STRAIN.start)
    for reach_mm in _reaches(error_mm):
        points = transform(sample.points)
        middle = points.mean(axis=0)
        surface, own_jacobian = _surface_residuals(points, sample.normals @ transform.rotation.T, target, reach_mm)
        heads = _head_residuals(transform, pairs, reach_mm, middle)
        prior = _prior_information(transform, target.up)
        # The surface asks for a step of its own, but counts only in the directions in which it truly holds the scan.
        surface_information = _true_information(surface, own_jacobian, sample.radius_mm)
        surface_error = np.linalg.solve(surface.information + prior, surface.gradient)
        information = prior + heads.information + surface_information
        gradient = prior @ increments.strain_of(transform) + heads.gradient + surface_information @ surface_error
        step = np.zeros(PARAMETERS)
        step[free] = -np.linalg.solve(information[free, free], gradient[free])
        transform = increments.as_transform(step, middle).after(transform)
    covariance = np.linalg.inv(information)
    # All heads are seen from one side, so their centers share an error that no number of them averages out.
    covariance[SHIFT, SHIFT] += CENTER_SIGMA_MM**2 * np.eye(3)
    return Alignment(transform, middle, covariance)


def _reaches(first_mm: float) -> Iterator[float]:
    """Each round's pairing distance. The last one is repeated, so that the weights can settle."""
    reach_mm = first_mm
    while reach_mm > FACE_DIAGONAL_MM:
        yield reach_mm
        reach_mm *= _REACH_SHRINKS_TO
    yield FACE_DIAGONAL_MM
    yield FACE_DIAGONAL_MM


def _fit_sigma_mm(reach_mm: float) -> float:
    """How rough the fit still is in a round. What its reach has beyond the last one's is three standard deviations."""
    return (reach_mm - FACE_DIAGONAL_MM) / 3


def _prior_information(transform: Transform, up: np.ndarray) -> np.ndarray:
    sigma = strain_sigma(transform)
    sigmas = np.repeat([MAX_OFFSET_MM, MAX_ROTATION_RAD, sigma], [3, 3, 6])
    # A flat part says nothing about a strain in height, and a fit would use one to press its ripples flat.
    # So that prior is narrow, until walls and steps have shown such a strain.
    height = increments.stretch_along(up)
    height /= max(_HEIGHT_STRAIN_SHARE * sigma, abs(height @ increments.strain_of(transform)))
    return np.diag(sigmas**-2.0) + np.outer(height, height)


def _surface_residuals(
    points: np.ndarray, normals: np.ndarray, target: PartSurface, reach_mm: float
) -> tuple[_Residuals, np.ndarray]:
    """The distances from the reference's planes, and the same Jacobian with the scan's own normals."""
    nearest = target.index.nearest(points, 1, reach_mm)[0][:, 0]
    theirs = target.normals[nearest].astype(np.float64)
    cosines = np.vecdot(theirs, normals)
    offsets = points - target.points[nearest]
    errors = np.vecdot(offsets, theirs)
    # A point that lies far to the side of its partner is past the edge of what the reference shows.
    is_past_edge = np.vecdot(offsets, offsets) - errors**2 > max(SURFACE_VOXEL_MM, _fit_sigma_mm(reach_mm)) ** 2
    kept = (nearest >= 0) & (np.abs(cosines) > _SAME_FACE_COSINE) & ~is_past_edge
    errors = errors[kept]
    arms = points[kept] - points.mean(axis=0)
    weights = _inlier_weights(errors, max(POINT_SIGMA_MM / 2, _fit_sigma_mm(reach_mm))) / POINT_SIGMA_MM**2
    own = normals[kept] * np.sign(cosines[kept])[:, None]
    return _Residuals(errors, increments.jacobian(arms, theirs[kept]), weights), increments.jacobian(arms, own)


def _head_residuals(transform: Transform, pairs: Sequence[HeadPair], reach_mm: float, middle: np.ndarray) -> _Residuals:
    """Three for each pair, along the axes of the reference's head."""
    centers = transform(np.reshape([pair.found.center for pair in pairs], (-1, 3)))
    known = np.reshape([pair.known.center for pair in pairs], (-1, 3))
    bases = np.reshape([pair.known.basis for pair in pairs], (-1, 3, 3))
    errors = np.vecdot(bases, (centers - known)[:, None])
    misses = np.hypot(errors[:, 0], errors[:, 1])
    # In the early rounds the heads count less. Else one misplaced head would be fitted by a false strain, and hidden.
    sideways = np.maximum(center_sigmas(pairs, transform), _fit_sigma_mm(reach_mm))
    inlier = _inlier_weights(misses, 2 * sideways + reach_mm - FACE_DIAGONAL_MM)
    if reach_mm == FACE_DIAGONAL_MM and pairs:
        # Where the heads scatter more than the detector does, the scan is bent, and the covariance has to say so.
        sideways = np.maximum(sideways, np.median(misses))
    # A loose bolt stays in its hole but rises, so its height is only a rough guide.
    sigmas = np.column_stack([sideways, sideways, np.full(len(pairs), ROUGH_CENTER_MM)])
    jacobian = increments.jacobian(np.repeat(centers - middle, 3, axis=0), bases.reshape(-1, 3))
    return _Residuals(errors.ravel(), jacobian, (inlier[:, None] / sigmas**2).ravel())


def _inlier_weights(errors: np.ndarray, least_scale_mm: np.ndarray | float) -> np.ndarray:
    """Cauchy's weights. They are halved at three times the median error, which is two standard deviations."""
    scale_mm = np.maximum(least_scale_mm, 3 * np.median(np.abs(errors))) if len(errors) else least_scale_mm
    return 1 / (1 + (errors / scale_mm) ** 2)


def _true_information(surface: _Residuals, own_jacobian: np.ndarray, radius_mm: float) -> np.ndarray:
    """The surface's information. The two scans' normals have independent noise, which their product averages out."""
    # In these units each parameter moves the points about equally far, so that eigenvalues can be compared.
    units = np.full(PARAMETERS, radius_mm)
    units[SHIFT] = 1
    product = (surface.jacobian / units).T * surface.weights @ (own_jacobian / units)
    values, vectors = np.linalg.eigh((product + product.T) / 2)
    values = np.maximum(values - _FALSE_INFORMATION_SHARE * surface.weights.sum(), 0)
    return vectors * values @ vectors.T * np.outer(units, units)
