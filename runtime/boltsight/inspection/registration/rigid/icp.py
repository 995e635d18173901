"""Refines a guess by point-to-plane ICP, with the bolts as landmarks and a slight stretch allowed.

A library's ICP would slide on a flat part, where only the bolts say where one is, and would not say how far it can be
trusted.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boltsight.geometry.poses import Pose
from boltsight.geometry.transforms import Transform, rotation_by
from boltsight.inspection.registration.rigid.matching import Pair
from boltsight.inspection.registration.rigid.searched import at_a_bolt
from boltsight.reference.surface import SURFACE_VOXEL_MM, PartSurface, common_normal

#: The pairing distance of each round, in mm: from a guess by bolts, and from the declared pose alone.
FINE, WIDE = (12.0, 8.0, 5.0, 4.0, 4.0, 4.0, 4.0), (80.0, 80.0, 60.0, 40.0, 40.0, 30.0, 20.0, 20.0, 12.0, 12.0)


@dataclass(frozen=True)
class _Sigmas:
    """Standard deviations: of what is measured, and of what is expected beforehand."""

    #: Generous, as a point's neighbours share much of its error.
    point_mm: float = 0.6
    landmark_mm: float = 0.25
    #: For a head whose axis and width were not measured.
    rough_landmark_mm: float = 3.0
    #: A loose bolt stays in its hole, so along its axis a head counts for only this share.
    along_axis_share: float = 0.005
    shift_mm: float = 60.0
    rotation: float = 0.2
    stretch: float = 0.012
    stretch_in_height: float = 0.002


@dataclass(frozen=True)
class _Pairing:
    sample_points: int = 3000
    #: Cosines: a point that faces the common normal by less is on a wall or slope, and a pair's normals agree by more.
    facing: float = 0.9
    same_normal: float = 0.85
    #: The least errors at which a point's weight, and a head's, is halved.
    point_scale_mm: float = 0.3
    landmark_scale_mm: float = 1.5
    #: While points are paired from afar, a stretch would only shrink the scan onto the nearest part.
    early_stiffness: float = 1e4
    #: Noise in the normals gives a plane this share of its information sideways too.
    false_information: float = 1e-3


_SIGMAS, _PAIRING = _Sigmas(), _Pairing()
# The nine entries of a small change of the linear part: three rotations, then six stretches and shears.
_TURNS = np.array([np.cross(np.eye(3), axis) for axis in np.eye(3)])
_STRAINS = np.array([np.outer(a, b) + np.outer(b, a) for i, a in enumerate(np.eye(3)) for b in np.eye(3)[i:]])
_STRAINS /= np.linalg.norm(_STRAINS, axis=(1, 2), keepdims=True)
_CHANGES = np.concatenate([_TURNS, _STRAINS])
_PRIOR = np.diag(np.repeat([_SIGMAS.shift_mm, _SIGMAS.rotation, _SIGMAS.stretch], [3, 3, 6]) ** -2.0)


@dataclass(frozen=True, eq=False)
class Sample:
    points: np.ndarray
    normals: np.ndarray


@dataclass(frozen=True, eq=False)
class Alignment:
    """From the scan into the reference, with the covariance of a shift, a rotation and a strain about `middle`."""

    transform: Transform
    middle: np.ndarray
    covariance: np.ndarray

    def sideways_sigma(self, head: Pose) -> float:
        """In mm: how well a place in the reference is found again, across its axis."""
        rows = _jacobian(np.tile(head.center - self.middle, (2, 1)), head.basis[:2])
        return float(np.sqrt(np.linalg.eigvalsh(rows @ self.covariance @ rows.T)[1]))

    @property
    def shift_sigma(self) -> float:
        """In mm, along the direction in which the scan is held least."""
        return float(np.sqrt(np.linalg.eigvalsh(self.covariance[:3, :3])[-1]))

    def turn_sigma(self, axis: np.ndarray) -> float:
        """In degrees: how well the part's own turn about an axis is known."""
        return float(np.degrees(np.sqrt(axis @ self.covariance[3:6, 3:6] @ axis)))


def sample_of(surface: PartSurface, heads: Sequence[Pose]) -> Sample:
    """Points away from the bolts. Up to half are from walls and slopes, which alone hold the scan sideways."""
    free = np.flatnonzero(~at_a_bolt(surface.points, heads))
    normals, rng = surface.normals[free], np.random.default_rng(0)
    facing = np.abs(normals @ common_normal(normals)) > _PAIRING.facing
    chosen = np.concatenate([rng.permutation(free[part])[: _PAIRING.sample_points // 2] for part in (facing, ~facing)])
    return Sample(surface.points[chosen].astype(np.float64), surface.normals[chosen].astype(np.float64))


def refine(
    transform: Transform,
    sample: Sample,
    target: PartSurface,
    landmarks: Sequence[Pair],
    rounds: Sequence[float] = FINE,
) -> Alignment:
    """`landmarks` pairs heads of the scan with heads of the reference."""
    # A flat part says nothing about a stretch in height, and its ripples would be pressed flat by one.
    upward = transform.rotation @ common_normal(sample.normals)
    height = np.r_[np.zeros(6), _STRAINS @ upward @ upward] / _SIGMAS.stretch_in_height
    prior = _PRIOR + np.outer(height, height)
    for reach in rounds:
        points, own = transform(sample.points), sample.normals @ transform.rotation.T
        middle = points.mean(axis=0)
        rows, twins, errors, weights = _surface_terms(points, own, target, reach, middle)
        marks, misses, trust = _landmark_terms(transform, landmarks, reach, middle)
        known = prior + marks.T * trust @ marks
        stiffness = np.diag(np.repeat([0, _PAIRING.early_stiffness * (reach > FINE[0])], 6)) * _PRIOR
        strain = np.tensordot(_STRAINS, (transform.linear @ transform.linear.T - np.eye(3)) / 2)
        gradient = rows.T @ (weights * errors) + marks.T @ (trust * misses) + prior @ np.r_[np.zeros(6), strain]
        step = -np.linalg.solve(rows.T * weights @ rows + known + stiffness, gradient)
        change = rotation_by(step[3:6]) @ (np.eye(3) + np.tensordot(step[6:], _STRAINS, 1))
        transform = Transform(change, middle + step[:3] - change @ middle).after(transform)
    information = _true_information(rows, twins, weights, points - middle)
    return Alignment(transform, middle, np.linalg.inv(known + information))


def _surface_terms(
    points: np.ndarray, normals: np.ndarray, target: PartSurface, reach: float, middle: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Jacobian rows by the reference's normals and by the scan's own, distances to the planes, and weights."""
    nearest = target.index.nearest(points, 1, reach)[0][:, 0]
    theirs = target.normals[nearest].astype(np.float64)
    cosines = np.einsum("ij,ij->i", theirs, normals)
    offsets = points - target.points[nearest]
    errors = np.einsum("ij,ij->i", offsets, theirs)
    # A point that lies far to the side of its partner is past the edge of what the reference saw.
    beside = np.einsum("ij,ij->i", offsets, offsets) - errors**2 > max(SURFACE_VOXEL_MM, reach / 3) ** 2
    kept = (nearest >= 0) & (np.abs(cosines) > _PAIRING.same_normal) & ~beside
    errors, arms = errors[kept], points[kept] - middle
    scale = max(_PAIRING.point_scale_mm, (reach - FINE[-1]) / 3, 3 * np.median(np.abs(errors)) if len(errors) else 0)
    weights = 1 / (1 + (errors / scale) ** 2) / _SIGMAS.point_mm**2
    return _jacobian(arms, theirs[kept]), _jacobian(arms, (normals * np.sign(cosines)[:, None])[kept]), errors, weights


def _landmark_terms(
    transform: Transform, landmarks: Sequence[Pair], reach: float, middle: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Jacobian rows, misses and weights: three for each pair, along the axes of the reference's head."""
    if not landmarks:
        return np.empty((0, 12)), np.empty(0), np.empty(0)
    places = transform(np.array([found.center for found, _ in landmarks]))
    bases = np.array([known.basis for _, known in landmarks])
    misses = np.einsum("nij,nj->ni", bases, places - [known.center for _, known in landmarks])
    posed = [found.posed and known.posed for found, known in landmarks]
    sigmas, scale = np.where(posed, _SIGMAS.landmark_mm, _SIGMAS.rough_landmark_mm), reach - FINE[-1]
    trust = sigmas**-2 / (1 + (np.hypot(misses[:, 0], misses[:, 1]) / max(_PAIRING.landmark_scale_mm, scale)) ** 2)
    rows = _jacobian(np.repeat(places - middle, 3, axis=0), bases.reshape(-1, 3))
    return rows, misses.ravel(), np.outer(trust, (1, 1, _SIGMAS.along_axis_share)).ravel()


def _jacobian(arms: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """How far each of the twelve parameters moves each point along its direction."""
    return np.hstack([directions, (directions[:, :, None] * arms[:, None]).reshape(-1, 9) @ _CHANGES.reshape(9, 9).T])


def _true_information(rows: np.ndarray, twins: np.ndarray, weights: np.ndarray, arms: np.ndarray) -> np.ndarray:
    """The surface's information. The two scans' normals have independent noise, which their product averages out."""
    units = np.repeat([1, np.sqrt(np.mean(arms**2) * 3) + 1], [3, 9])
    product = (rows / units).T * weights @ (twins / units)
    values, vectors = np.linalg.eigh((product + product.T) / 2)
    values = np.maximum(values - _PAIRING.false_information * weights.sum(), 0)
    return vectors * values @ vectors.T * np.outer(units, units)
