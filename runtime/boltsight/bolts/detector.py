"""From a cloud to its bolts: propose, classify, segment, fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boltsight.bolts import format1
from boltsight.bolts.detections import FittedFastener, fit_fastener
from boltsight.bolts.finder import ALL_YS, Finder, settings_from
from boltsight.bolts.propose.overhangs import view_under_overhangs
from boltsight.bolts.propose.proposals import covers
from boltsight.bolts.propose.views import find_views
from boltsight.bolts.segment.crops import Preprocessing
from boltsight.bolts.segment.segmenter import Segmenter
from boltsight.cloud import Cloud, admit
from boltsight.errors import InputError, NotSearched
from boltsight.fasteners import SIZES
from boltsight.geometry.poses import Pose
from boltsight.geometry.survey import WIDEST_SPACING_MM, Survey
from boltsight.inference import Backend, Model
from boltsight.jit import inlined, kernel
from boltsight.result import Bolt

#: In the frame of a top face: x, y and the radius.
Circle = tuple[float, float, float]

#: A head is found reliably where this many points span its width.
POINTS_ACROSS = 10

# A cloud with fewer points cannot hold a head and its surroundings.
_FEWEST_POINTS = 200
# Training shows no head with fewer points across. What the networks say of such a head does not count.
_LEAST_POINTS_ACROSS = 7.5
# Bolts are sorted by their centres, rounded to this, so that a little noise seldom changes their order.
_SORTING_GRID_MM = 10
# In radii. The washers of two fasteners that are farther apart cannot touch.
_NEIGHBOUR_REACH = 6


@dataclass(frozen=True)
class BoltSearch:
    bolts: list[Bolt]
    #: The frame's usual spacing. None where its points are too far apart to measure that.
    pitch_mm: float | None
    #: The smallest size that this spacing shows. None where only some dense places of the frame show any.
    smallest: str | None


class BoltDetector:
    def __init__(self, model: Path | None, backend: Backend) -> None:
        self.model = Model(model, "bolts", backend)
        metadata = self.model.metadata
        if metadata.format > 1:
            settings = settings_from(Preprocessing, metadata.preprocessing.get("segment", {}), self.model)
            self._segmenter = Segmenter(self.model, settings)
            self._finder_model = self.model
        elif tuple(metadata.classes) == format1.CLASSES:
            settings = settings_from(Preprocessing, metadata.preprocessing, self.model)
            self._segmenter = format1.Format1Segmenter(self.model, settings)
            self._finder_model = Model(None, "bolts", backend)
        else:
            raise InputError(f"{self.model.path}: in format 1, a bolt model's classes are {', '.join(format1.CLASSES)}")
        self._finder = Finder(self._finder_model)

    def detect(self, cloud: Cloud, survey: Survey | None, ys: tuple[float, float] = ALL_YS) -> BoltSearch:
        """`survey` is the cloud's, from `survey_of`. Only heads that reach into `ys`, in the input, are measured.

        Raises NotSearched.
        """
        survey = _searchable(cloud, survey)
        low, high = cloud.from_input(np.outer(ys, np.ones(3)))[:, 1]
        identities = self._finder.find(survey, cloud.viewpoint, (low, high), may_reject=not self._segmenter.classifies)
        fitted = self._segmenter.segment(survey, identities, fit_fastener)
        found = sorted(filter(_is_believable, fitted), key=_order_by_place)
        bolts = [each.to_bolt(cloud, indices) for each, indices in zip(found, _share_points(found), strict=True)]
        smallest = _smallest_size(survey.spacing)
        # A dense corner may show a bolt, but it cannot show that the frame has none.
        if not bolts and smallest is None:
            raise _too_coarse(survey)
        spacing = round(survey.spacing, 3) if np.isfinite(survey.spacing) else None
        return BoltSearch(bolts, spacing, smallest)

    def measure(
        self, cloud: Cloud, survey: Survey, poses: Sequence[Pose], *, may_reject: bool = False
    ) -> list[Bolt | None]:
        """Measure a bolt near each pose. None where there is none.

        Without `may_reject`, a head whose outline can be fitted is measured even if the networks take it for no bolt.
        Only the points about the poses are used, so the cost does not grow with the frame.
        """
        identities = self._finder.identifier.identify(survey, poses, may_reject=may_reject)
        near = [each for each in identities if any(covers(pose, each.pose) for pose in poses)]
        fitted = self._segmenter.segment(survey, near, fit_fastener)
        believed = [each for each in fitted if each.logit > 0 or (each.head.outline and not may_reject)]

        def bolt_near(pose: Pose) -> Bolt | None:
            own = next((each for each in believed if covers(pose, each.segmentation.identity.pose)), None)
            return own.to_bolt(cloud, *_share_points([own])) if own else None

        return list(map(bolt_near, poses))

    def warm_up(self) -> None:
        """Search and measure a made-up nut and socket cap, which takes them through every kernel."""
        for network in (self.model, *self._finder_model.parts.values()):
            network.warm_up()
        x, y = np.mgrid[-30:30:0.3, -30:30:0.3].reshape(2, -1)
        round_reach = np.hypot(x, y)
        normals = np.radians([10, 70, 130])
        hexagon_reach = np.max([abs(x * np.cos(normal) + y * np.sin(normal)) for normal in normals], axis=0)
        # A large frame needs kernels that the small ones below do not.
        large = np.tile(np.column_stack([x, y, round_reach]), (2, 1)).astype(np.float32)
        survey = Survey(large)
        _ = survey.roughness
        view_under_overhangs(survey, 2 * find_views(survey)[:1])  # which only a frame with several views needs
        _nearer(large, np.arange(1), (0.0, 0.0, 1.0), (1.0, 0.0, 1.0))  # which only neighbours need
        nut = np.select([round_reach < 8, hexagon_reach < 12], [21, 15], default=1)
        socket_cap = np.select([hexagon_reach < 7, round_reach < 12], [7, 15], default=1)
        for z in (nut, socket_cap):
            cloud = admit(np.column_stack([x, y, z]), "mm")
            survey = Survey(cloud.points)
            self.detect(cloud, survey)
            self.measure(cloud, survey, [Pose(cloud.from_input((0, 0, 15)), np.array([0.0, 0, 1]), 12.0)])


def survey_of(cloud: Cloud) -> Survey | None:
    """None where the points are too few to hold a bolt."""
    return Survey(cloud.points) if len(cloud.points) >= _FEWEST_POINTS else None


def _searchable(cloud: Cloud, survey: Survey | None) -> Survey:
    if survey is None:
        raise NotSearched(f"{len(cloud.points)} points are too few to hold a bolt")
    if _smallest_size(survey.finest_spacing) is None:
        raise _too_coarse(survey)
    return survey


def _too_coarse(survey: Survey) -> NotSearched:
    apart = f"{survey.spacing:.1f}" if np.isfinite(survey.spacing) else f"over {WIDEST_SPACING_MM:g}"
    limit = SIZES["M36"].flats[0] / POINTS_ACROSS
    return NotSearched(f"the points are {apart} mm apart, and even an M36 needs {limit:.1f} mm or less")


def _smallest_size(spacing: float) -> str | None:
    return next((size.name for size in SIZES.values() if size.flats[0] >= POINTS_ACROSS * spacing), None)


def _is_believable(fastener: FittedFastener) -> bool:
    width = 2 * fastener.pose.radius
    return fastener.logit > 0 and width >= _LEAST_POINTS_ACROSS * fastener.head.top.spacing


def _order_by_place(fastener: FittedFastener) -> tuple[float, float, float]:
    x, y, z = np.round(fastener.pose.center / _SORTING_GRID_MM)
    return z, y, x


def _share_points(found: list[FittedFastener]) -> list[np.ndarray]:
    """For each fastener, its points' indices in the cloud. Where washers nearly touch, a point goes to the nearer."""
    centers = np.array([each.pose.center for each in found])
    shares = []
    for fastener in found:
        pose = fastener.pose
        top = fastener.head.top
        members = np.flatnonzero(fastener.members)
        is_near = np.linalg.norm(centers - pose.center, axis=1) < _NEIGHBOUR_REACH * pose.radius
        for neighbour in (found[other] for other in np.flatnonzero(is_near)):
            if neighbour is not fastener:
                members = _nearer(top.points, members, _circle(pose, top.frame), _circle(neighbour.pose, top.frame))
        shares.append(fastener.segmentation.crop.indices[members])
    return shares


def _circle(pose: Pose, frame: Pose) -> Circle:
    x, y, _ = frame.to_local(pose.center).tolist()
    return x, y, float(pose.radius)


@kernel
def _nearer(points: np.ndarray, rows: np.ndarray, own: Circle, other: Circle) -> np.ndarray:
    """Those rows of (N, 3) points that are no more radii from their own circle's middle than from the other's."""
    kept = np.empty_like(rows)
    count = 0
    for row in rows:
        kept[count] = row
        count += _squared_radii(points, row, own) <= _squared_radii(points, row, other)
    return kept[:count]


@inlined
def _squared_radii(points: np.ndarray, row: int, circle: Circle) -> float:
    x, y, radius = circle
    return float((points[row, 0] - x) ** 2 + (points[row, 1] - y) ** 2) / radius**2
