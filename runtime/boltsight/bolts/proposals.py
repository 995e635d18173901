"""From a rough candidate to an exact pose, by geometry alone, with the evidence that the network then weighs.

This step turns down most candidates for a fraction of the network's cost, and it lets the network see every head
centred, upright and at one scale.
"""

from dataclasses import dataclass

import numpy as np

from boltsight.bolts.faces import commonest_height
from boltsight.bolts.outlines import CIRCLE, Outline, fit_outline
from boltsight.bolts.pose import Pose
from boltsight.bolts.sizes import KINDS, nearest_size
from boltsight.bolts.survey import Survey
from boltsight.bolts.tops import Top, distances_from_axis, level_top, ring
from boltsight.result import Kind

#: The length of a proposal's evidence. Its first two entries are the levels next to the head and around it.
EVIDENCE = 28

# An M6 is 10 mm wide and an M36 55.
_RADII_MM = (4.3, 30.0)
_LEAST_SUPPORT = 0.28
_MOST_POINTS = 14_000


@dataclass(frozen=True, eq=False)
class Proposal:
    pose: Pose
    evidence: np.ndarray


def propose(survey: Survey, candidate: Pose, *, from_stud: bool = False) -> Proposal | None:
    """None where the candidate has neither a hexagonal outline, nor a round one about a recess."""
    _, local = survey.column(candidate, 2.3, 5.2, 5, _MOST_POINTS)
    top, outline = _settle(candidate, local)
    pose = candidate if top is None else top.pose_of(outline) if outline else top.frame
    pitch = top.pitch if top else survey.pitch
    levels = _Levels(candidate.reframe(local, pose) / np.float32(pose.radius), pitch / pose.radius)
    own = _weigh(top, outline, levels, from_stud) if top and outline else None
    # A long stud shades much of its nut, so that only its tip is a candidate.
    is_plain = own and outline and (outline.sides == CIRCLE or outline.lead(CIRCLE) > 12)
    nut = None if from_stud or is_plain else levels.under_stud(pose)
    return (propose(survey, nut, from_stud=True) if nut else None) or own


def _weigh(top: Top, outline: Outline, levels: "_Levels", from_stud: bool) -> Proposal | None:
    pose, is_hexagon = top.pose_of(outline), outline.sides == 6
    if not _RADII_MM[0] < pose.radius < _RADII_MM[1]:
        return None
    recess = top.fit_recess(outline) if not is_hexagon and levels.is_hollow and not from_stud else None
    if recess or (is_hexagon and outline.lead(4) > -4):
        return Proposal(pose, _evidence(top, outline, recess, levels))
    return None


def _settle(candidate: Pose, local: np.ndarray) -> tuple[Top | None, Outline | None]:
    """Fit the top and its outline in turn, until they agree."""
    start = Pose(candidate.center, candidate.axis, candidate.radius / 1.03)
    for _ in range(3):
        top = level_top(candidate, local, start, "nut")
        outline = _best_outline(top) if top else None
        if top is None or outline is None or not 0.5 < outline.shape[2] / candidate.radius < 1.6:
            return top, None
        before, start = start, top.pose_of(outline)
        if start.is_near(before, 0.12):
            break
    return top, outline if outline and outline.support >= _LEAST_SUPPORT else None


def _best_outline(top: Top) -> Outline | None:
    """A hexagon, unless a circle fits better; or nearly as well, about an empty middle."""
    rim, radius = top.rim(), top.frame.radius
    hexagon = fit_outline(rim, 6, np.zeros(2), radius)
    if hexagon is None:
        return None
    hollow = len(top.ring(0, 0.4 * radius, -0.15 * radius, np.inf)) < 0.1 * (radius / top.pitch) ** 2
    if hexagon.lead(CIRCLE) > (5 if hollow else -1.5):
        return hexagon
    return fit_outline(rim, CIRCLE, hexagon.shape[:2], 1.04 * hexagon.shape[2])


class _Levels:
    """The commonest height in rings about the axis, in radii, and the share of each ring that lies at it."""

    def __init__(self, points: np.ndarray, pitch: float) -> None:
        self._points, self._out, self._pitch = points, distances_from_axis(points), pitch
        self.middle = self._level(0, 0.4, np.inf)
        self.beside = self._level(1.05, 1.25, -0.3)
        self.near = self._level(1.35, 1.7, -0.3)
        self.around = self._level(1.9, 2.3, -0.3)

    @property
    def is_hollow(self) -> bool:
        return self.middle[0] < -0.15 or self.middle[1] < 0.2

    def under_stud(self, tip: Pose) -> Pose | None:
        """Where a nut would be, if this is the tip of a stud that stands on something narrow."""
        nut = self._level(1.15, 1.5, -0.15)
        if nut[1] < 0.08 or (abs(self.around[0] - nut[0]) < 0.3 and self.around[1] > 0.3):
            return None
        return Pose(tip.center + nut[0] * tip.radius * tip.axis, tip.axis, 1.65 * tip.radius)

    def _level(self, inner: float, outer: float, highest: float) -> tuple[float, float]:
        heights = ring(self._points, self._out, inner, outer, -np.inf, highest)[:, 2]
        if len(heights) < 3:
            return 0.0, 0.0
        height = commonest_height(heights[:: 1 + len(heights) // 300], 0.08)
        return height, min(
            1.5, float(np.count_nonzero(abs(heights - height) < 0.06) * self._pitch**2 / np.pi / (outer**2 - inner**2))
        )


def _evidence(top: Top, outline: Outline, recess: Outline | None, levels: _Levels) -> np.ndarray:
    """Numbers of about unit size."""
    hexagon, radius = recess or outline, outline.shape[2]
    kind: Kind = "socket_cap" if recess else "hex_head"
    size = nearest_size(kind, 2 * radius)
    misfits = [
        min((2 * radius / width - 1 for width in size.widths(kind)), key=abs) * 30,
        (2 * recess.shape[2] / size.socket_flats - 1) * 15 if recess else 0,
        *((-levels.beside[0] * radius / size.height(each) - 1) * 8 for each in KINDS),
    ]
    leads = [hexagon.lead(sides) for sides in (CIRCLE, 4, 5, 8)] + [outline.lead(6) if recess else 0]
    shares = [level[1] for level in (levels.beside, levels.near, levels.around, levels.middle)]
    shares += [outline.support, hexagon.support, (top.face.counts > 0.3 * top.face.counts.max()).mean(), bool(recess)]
    lengths = [radius / 12, 15 * top.pitch / radius, 100 * top.face.noise / radius, 60 * outline.scatter / radius]
    lengths += [4 * outline.scatter / top.pitch, 4 * hexagon.scatter / top.pitch]
    heights = [levels.beside[0], levels.around[0], levels.near[0], levels.middle[0]]
    parts = (
        heights,
        np.arcsinh(misfits),
        np.arcsinh(np.divide(leads, 3)) / 2,
        np.multiply(shares, 2) - 1,
        np.log(lengths) / 2,
    )
    return np.concatenate(parts).astype(np.float32)
