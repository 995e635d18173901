"""Finds the end caps among a reference's heads, by how the rolling has twisted them. One pass shows that."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from boltsight.geometry.poses import Pose
from boltsight.inspection.fusion import SURELY_REGISTERED
from boltsight.inspection.measurement import Look
from boltsight.inspection.measurement.baselines import SuspectedHead, fasteners_at, with_patch
from boltsight.inspection.measurement.zones import LOWEST_HEAD, OUTSIDE_MIDDLE
from boltsight.inspection.registration.rigid.evidence import USUAL_STRAIN
from boltsight.inspection.registration.rigid.matching import SAME_WIDTH_SHARE
from boltsight.pipeline import Pipeline
from boltsight.reference.caps import EndCap, turned
from boltsight.reference.heads import MeasuredHead, points_of
from boltsight.reference.places import Places

# The screws of a cap lie within this of each other. No axle's end is wider.
_WIDEST_MM = 200.0
# No cap has more screws.
_MOST_SCREWS = 12
# In radians a mm: wheels with a radius from 250 to 650 mm, rolling either way.
_ROLLINGS = np.outer([-1, 1], np.linspace(1 / 650, 1 / 250, 50)).ravel()
# The standard deviation of a head's place on its ring, in a scan that sways and wavers.
_PLACE_SIGMA_MM = 0.7


def end_caps(
    heads: Sequence[MeasuredHead], travel: np.ndarray, spacing: float, pipeline: Pipeline
) -> Iterator[tuple[EndCap, list[MeasuredHead]]]:
    """Each with its screws as they are when the wheel stands. `travel` is a unit vector.

    A screw that the heads leave out has only its place, and no patch.
    """
    for group in _groups(heads):
        if _is_twisted(group, travel) and (found := _cap_of(group, travel, spacing, pipeline)):
            yield found


def _cap_of(
    heads: Sequence[MeasuredHead], travel: np.ndarray, spacing: float, pipeline: Pipeline
) -> tuple[EndCap, list[MeasuredHead]] | None:
    """A large stretch is measured too small. So what the first guess leaves of it goes into a second."""
    stretches = np.array([head.stretch for head in heads])
    for _ in range(2):
        if (cap := _likeliest_cap(heads, stretches, travel)) is None:
            return None
        screws = [screw for head in heads if (screw := _standing(head, cap, spacing, pipeline))]
        if len(screws) < len(heads):
            return None
        across = cap.to_local(np.array([head.center for head in heads]))[:, 0]
        stretches = cap.stretch / (1 - cap.rolling * across) * [screw.stretch for screw in screws]
    if cap is None or _spread(screws) > _spread(heads) / 2:
        return None
    cap = replace(cap, head_radius=float(np.median([screw.radius for screw in screws])))
    return cap, [*screws, *_left_out(cap, screws)]


def _left_out(cap: EndCap, screws: Sequence[MeasuredHead]) -> Iterator[MeasuredHead]:
    first = np.tile(cap.to_local(screws[0].center), (cap.count, 1))
    for center in cap.from_local(turned(first, 2 * np.pi * np.arange(cap.count) / cap.count)):
        place = MeasuredHead(center, cap.axis, cap.head_radius, screws[0].kind, screws[0].size, posed=False)
        if not any(map(place.is_at, screws)):
            yield place


def screw_in(look: Look, pipeline: Pipeline) -> MeasuredHead | None:
    """What a look shows in the place of a screw that was left out, if its rotation is sure."""
    if look.measurement.mistaken >= SURELY_REGISTERED:
        return None
    screw = _identified(look.patch, look.head, look.spacing, pipeline)
    return screw if screw and look.head.is_at(screw) else None


def _groups(heads: Sequence[MeasuredHead]) -> Iterator[list[MeasuredHead]]:
    """Heads of one kind that are near each other and equally high, with no other such head near them."""
    places = Places(heads)

    def like(head: MeasuredHead) -> tuple[MeasuredHead, ...]:
        near = places.within(head.center, _WIDEST_MM)
        level = (other for other in near if abs(head.to_local(other.center)[2]) < head.radius / 2)
        return tuple(other for other in level if other.kind == head.kind)

    for group in dict.fromkeys(map(like, heads)):
        if 3 <= len(group) <= _MOST_SCREWS:
            yield list(group)


def _is_twisted(heads: Sequence[MeasuredHead], travel: np.ndarray) -> bool:
    """Heads that stand side by side are equally stretched. On a wheel, the stretch grows from one side to the other."""
    across = np.array([head.center for head in heads]) @ np.cross(travel, heads[0].axis)
    if _spread(heads) < 3 * USUAL_STRAIN or np.ptp(across) < heads[0].width:
        return False
    return bool(np.corrcoef(across, [head.stretch for head in heads])[0, 1] ** 2 > 0.5)


def _spread(heads: Sequence[MeasuredHead]) -> float:
    return float(np.ptp(np.log([head.stretch for head in heads])))


def _likeliest_cap(heads: Sequence[MeasuredHead], stretches: np.ndarray, travel: np.ndarray) -> EndCap | None:
    """The one that best explains their places and stretches. None where even that puts them on no even ring."""
    axis = np.median([head.axis for head in heads], axis=0)
    axis /= np.linalg.norm(axis)
    along = travel - (travel @ axis) * axis
    middle = np.mean([head.center for head in heads], axis=0)
    frame = EndCap(middle, axis, 0.0, along / np.linalg.norm(along), 0, heads[0].radius, 0.0, 1.0)
    places = frame.to_local(np.array([head.center for head in heads]))
    best, least = None, np.inf
    # A reference may have been recorded off its nominal speed.
    for stretch in np.arange(1 - SAME_WIDTH_SHARE, 1 + SAME_WIDTH_SHARE, USUAL_STRAIN / 2).tolist():
        x, y = places[:, 0], places[:, 1] / stretch
        center_x, center_y, _ = np.linalg.lstsq(np.column_stack([2 * x, 2 * y, np.ones(len(x))]), x**2 + y**2)[0]
        x, y = x - center_x, y - center_y
        radii = np.hypot(x, y)
        if radii.mean() > _WIDEST_MM / 2:
            continue
        expected = stretch / (1 - np.outer(_ROLLINGS, x))
        by_stretches = 3 * np.log1p(((stretches - expected) / USUAL_STRAIN) ** 2 / 3).sum(axis=1)
        angles = np.arctan2(y, x) - np.outer(_ROLLINGS, y)
        for count in range(len(heads), min(2 * len(heads), _MOST_SCREWS) + 1):
            squares = (radii - radii.mean()) ** 2 + (radii * _off_even(angles, count)) ** 2
            by_places = squares.sum(axis=1) / _PLACE_SIGMA_MM**2
            # A ring with more places fits by chance more often.
            costs = by_places + by_stretches + 2 * len(heads) * np.log(count)
            at = costs.argmin()
            if costs[at] < least and by_places[at] < 4 * len(heads):
                least = costs[at]
                center = frame.from_local(np.array([center_x, center_y * stretch, 0]))
                radius, rolling = float(radii.mean()), float(_ROLLINGS[at])
                best = replace(frame, center=center, radius=radius, count=count, rolling=rolling, stretch=stretch)
    return best


def _off_even(angles: np.ndarray, count: int) -> np.ndarray:
    """In radians, for each row of angles: how far each lies from the nearest place on the even ring that fits best."""
    phases = np.exp(1j * count * angles)
    return np.asarray(np.angle(phases * phases.sum(axis=1, keepdims=True).conj()) / count)


def _standing(head: MeasuredHead, cap: EndCap, spacing: float, pipeline: Pipeline) -> MeasuredHead | None:
    """It is identified again, since a twisted head seems to be of another size."""
    points = cap.from_local(cap.standing(cap.to_local(np.vstack([head.center, points_of(head)]))))
    offsets = (points[1:] - points[0]).astype(np.float32)
    return _identified(offsets, Pose(points[0], cap.axis, head.radius), spacing, pipeline)


def _identified(offsets: np.ndarray, guess: Pose, spacing: float, pipeline: Pipeline) -> MeasuredHead | None:
    found = fasteners_at([SuspectedHead(guess, offsets)], pipeline)[0] if len(offsets) else None
    return found and with_patch(found, _on_the_cap(offsets - (found.center - guess.center), found), spacing)


def _on_the_cap(offsets: np.ndarray, screw: MeasuredHead) -> np.ndarray:
    """Without what stands over the screw, such as a guard. That does not spin with it."""
    x, y, z = (offsets @ screw.basis.T).T
    is_stud = (screw.shape.middle == "stud") & (np.hypot(x, y) < OUTSIDE_MIDDLE * screw.radius)
    return np.asarray(offsets[is_stud | (z < LOWEST_HEAD * screw.radius)], np.float32)
