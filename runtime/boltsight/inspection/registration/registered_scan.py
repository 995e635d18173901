"""A scan that has been laid on its reference, rigidly or row by row. What follows does not ask which."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.geometry.height_maps import height_image
from boltsight.geometry.lanes import Lanes
from boltsight.geometry.poses import Pose, basis_about
from boltsight.geometry.transforms import Transform, corners_of
from boltsight.inspection.registration.reference_map import CELL_MM, Strip, strip_of
from boltsight.inspection.registration.residual_map import Overlay
from boltsight.inspection.registration.rigid.icp import Alignment
from boltsight.inspection.registration.rigid.searched import SearchedFrame
from boltsight.inspection.registration.rows import Bands, lay, thinning
from boltsight.jit import inlined, kernel
from boltsight.reference import Reference
from boltsight.reference.heads import MeasuredHead
from boltsight.reference.places import Places
from boltsight.reference.surface import common_normal

# In cells: how far from its band's middle a point may have been laid.
_BAND_REACH = 3.0
# What following leaves unknown of a vehicle's yaw, in degrees.
_FOLLOWED_YAW_SIGMA = 0.4


@dataclass(frozen=True)
class PlaceUncertainty:
    """How well a scan is registered about one place. All but the last are standard deviations."""

    #: Across the place's axis, in the direction that is known least.
    sideways_mm: float = 0.0
    #: About that axis.
    turn_deg: float = 0.0
    #: The relative error of lengths along the travel, over the place's own width. It is large about a halt.
    stretch: float = 0.0
    #: The relative error of heights.
    height_scale: float = 0.0
    #: The probability that the scan shows some other place there, such as an equal unit or the metal beside it.
    misregistered: float = 0.0


@dataclass(frozen=True, eq=False)
class RegisteredScan:
    strip: Strip
    #: At their places, its points are in the strip's cells, with y counted from the row `first`.
    bands: Bands
    places: np.ndarray
    #: Each band's y. They all rise, or all fall.
    middles: np.ndarray
    first: int
    #: In mm.
    spacing: float
    #: From and to which y it has the say. The rest only surrounds that.
    own: tuple[float, float] = (-np.inf, np.inf)
    alignment: Alignment | None = None
    #: Whether it may lie right in one place and wrong in another, as a scan of a moving vehicle can.
    may_slip: bool = True
    #: Whether the vehicle came to a halt in it or just beside it.
    halts: bool = False

    @classmethod
    def rigidly(cls, frame: SearchedFrame, reference: Reference, alignment: Alignment) -> Self:
        """It is looked at from the side that most of its bolts face."""
        placed = alignment.transform(frame.surface.points)
        facing = np.sum([head.axis for head in frame.in_view(reference.seats, alignment.transform)] or [np.zeros(3)], 0)
        up = alignment.transform.rotation @ common_normal(frame.surface.normals)
        axes = Transform(basis_about(up if up @ facing >= 0 else -up), np.zeros(3))
        bounds = np.array([placed.min(axis=0), placed.max(axis=0)])
        strip = strip_of([reference.surface.about(bounds, CELL_MM).points], bounds, axes)
        bands = Bands.of(frame.cloud.points, strip.to_cells.after(alignment.transform))
        middles, ones = np.arange(len(bands)) + 0.5, np.ones(len(bands))
        places = bands.places(middles, ones, 0 * ones)
        return cls(
            strip,
            bands,
            places,
            middles,
            int(bands.numbers[0]),
            frame.spacing,
            alignment=alignment,
            may_slip=reference.is_long,
        )

    @cached_property
    def to_cells(self) -> Transform:
        """From the reference's mm."""
        return Transform(self.strip.to_cells.linear, self.strip.to_cells.shift - (0, self.first, 0))

    @cached_property
    def overlay(self) -> Overlay:
        rows = int(self.middles.max() + _BAND_REACH)
        points = self.bands.laid(self.places, thinning(self.spacing / CELL_MM))
        return Overlay(height_image(points, rows, self.strip.heights.shape[1]), self.strip.rows(self.first, rows))

    def within(self, heads: Places[MeasuredHead], margin_mm: float = 0.0) -> list[MeasuredHead]:
        """Those between its first and its last band, whatever their height."""
        low, high = self.middles.min() - margin_mm / CELL_MM, self.middles.max() + margin_mm / CELL_MM
        bottom, top = self.overlay.height_range
        box = self.to_cells.inverse(corners_of(np.array([[0, low, bottom], [self.strip.heights.shape[1], high, top]])))
        reach = np.linalg.norm(box[0] - box[-1]) / 2 + 6 * heads.largest_radius
        # A part that was scanned from all sides has bolts far under its top.
        near = heads.within(box.mean(axis=0), reach + self._depth_mm)
        return [head for head in near if low <= self.to_cells(head.center)[1] <= high]

    def owned(self, heads: Places[MeasuredHead]) -> list[MeasuredHead]:
        """Those that are to be measured in this scan."""
        margin_mm = heads.largest_radius if self.alignment else 0.0
        return [head for head in self.within(heads, margin_mm) if self.owns(head.center)]

    def owns(self, position: np.ndarray) -> bool:
        return bool(self.own[0] <= self.to_cells(position)[1] < self.own[1])

    def about(self, pose: Pose, reach_mm: float, height_mm: float) -> np.ndarray:
        """(N, 3) float32 offsets in mm of the points in a cylinder, brought down to the reference's level there."""
        center = self.to_cells(pose.center)
        axis, level, (across, along) = (
            CELL_MM * self.to_cells.linear @ pose.axis,
            self.overlay.level(center),
            self.overlay.lean,
        )
        extent = (reach_mm * np.sqrt(np.maximum(1 - axis**2, 0)) + height_mm * abs(axis)) / CELL_MM
        bands = np.flatnonzero(abs(self.middles - center[1]) < extent[1] + _BAND_REACH)
        first, last = (bands[0], bands[-1] + 1) if len(bands) else (0, 0)
        near = self.bands.points, self.bands.starts[first : last + 1], self.places[first:last]
        levelling = np.array([[1, 0, 0], [0, 1, 0], [-across, -along, 1]])
        back, limits = self.to_cells.inverse.linear @ levelling, np.array([extent[0], reach_mm, height_mm])
        return _in_cylinder(*near, np.add(center, (0, 0, level)), back, np.array(pose.axis, np.float64), limits)

    def surrounds(self, pose: Pose) -> bool:
        """Whether the scan lies on both sides of a pose, across and along."""
        x, y, _ = self.to_cells(pose.center)
        reach = 3 * pose.radius / CELL_MM
        columns = np.flatnonzero(
            np.isfinite(self.overlay.heights[max(0, int(y - reach)) : max(0, int(y + reach))]).any(0)
        )
        return bool(len(columns) and columns[0] <= x <= columns[-1] + 1)

    def uncertainty_at(self, pose: Pose) -> PlaceUncertainty:
        y, reach = self.to_cells(pose.center)[1], pose.radius / CELL_MM + 2
        misregistered = 0.0
        if self.may_slip and not self.overlay.agrees_about(y):
            misregistered = 1.0
        elif self.halts or (self.may_slip and not self.overlay.agrees_around(y - reach, y + reach)):
            misregistered = 0.03
        if fit := self.alignment:
            height_scale = fit.height_sigma(pose.axis)
            return PlaceUncertainty(fit.sideways_sigma(pose), fit.turn_sigma(pose.axis), 0, height_scale, misregistered)
        return PlaceUncertainty(0.0, _FOLLOWED_YAW_SIGMA, 0.0, 0.0, misregistered)

    def compared(self) -> np.ndarray:
        """(N, 3): the reference's surface, in its mm, where this has the say, lies right, and has returns."""
        overlay, middles = self.overlay, np.arange(len(self.overlay.heights)) + 0.5
        counts = (self.own[0] <= middles) & (middles < self.own[1])
        if self.may_slip:
            counts &= overlay.agrees_about(middles)
        rows, columns = np.nonzero(np.isfinite(overlay.heights - overlay.stored) & counts[:, None])
        return self.to_cells.inverse(np.column_stack([columns + 0.5, rows + 0.5, overlay.stored[rows, columns]]))

    def in_reference(self) -> np.ndarray:
        """All its points in the reference's mm, lowered by the one plane that fits."""
        across, along = self.overlay.lean
        lowering = Transform(
            np.array([[1, 0, 0], [0, 1, 0], [-across, -along, 1]]), np.array([0, 0, -self.overlay.rise])
        )
        return self.to_cells.inverse.after(lowering).moved(self.bands.laid(self.places))

    def levelled(self, points: np.ndarray) -> np.ndarray:
        """Some of those, lowered also by the bounce and the springs, which no plane takes up."""
        cells = self.to_cells.moved(points)
        cells[:, 2] -= self.overlay.springs_at(cells)
        return self.to_cells.inverse.moved(cells)

    @cached_property
    def _depth_mm(self) -> float:
        heights = self.bands.points[:: 1 + len(self.bands.points) // 2000, 2]
        return float(CELL_MM * np.ptp(np.quantile(heights, [0.005, 0.995]))) if self.alignment else 0.0


@kernel
def _in_cylinder(
    points: np.ndarray,
    starts: np.ndarray,
    places: np.ndarray,
    center: np.ndarray,
    back: np.ndarray,
    axis: np.ndarray,
    limits: np.ndarray,
) -> np.ndarray:
    """`back` takes an offset from cells to mm. `limits` is the reach in cells, and the reach and height in mm."""
    lanes.keep_loops()
    kept, count = np.empty((starts[-1] - starts[0], 3), np.float32), 0
    for band in range(len(places)):
        middle, reach, end = center[0] - places[band, 2], limits[0] + abs(places[band, 3]), starts[band + 1]
        for first in range(starts[band], end, WIDTH):
            x, y, z = blocks.rows(points, first)
            if (x - middle) * (x - middle) < reach * reach:
                x, y = lay(x, y, places, band)
                x, y, z = x - center[0], y - center[1], z - center[2]
                u, v, w = _times(x, y, z, back[0]), _times(x, y, z, back[1]), _times(x, y, z, back[2])
                along = _times(u, v, w, axis)
                inside = (u * u + v * v + w * w - along * along < limits[1] ** 2) & (along * along < limits[2] ** 2)
                count = blocks.append_rows(kept, count, inside & blocks.present(end - first), u, v, w)
    return kept[:count]


@inlined
def _times(x: Lanes, y: Lanes, z: Lanes, factors: np.ndarray) -> Lanes:
    return x * factors[0] + y * factors[1] + z * factors[2]
