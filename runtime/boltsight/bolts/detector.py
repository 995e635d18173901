"""From a cloud to its bolts."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boltsight.bolts import format1
from boltsight.bolts.detections import FittedFastener, sight
from boltsight.bolts.finder import Finder, settings_from
from boltsight.bolts.propose.proposals import covers
from boltsight.bolts.segment.crops import Preprocessing
from boltsight.bolts.segment.segmenter import Segmenter
from boltsight.cloud import Cloud, admit
from boltsight.errors import InputError, NotSearched
from boltsight.fasteners import SIZES
from boltsight.geometry.poses import Pose
from boltsight.geometry.survey import Survey
from boltsight.inference import Backend, Model
from boltsight.result import Bolt

#: A head is found reliably where this many points span its width.
POINTS_ACROSS = 10

_FEWEST_POINTS = 200
# Training shows no head with fewer points across, so nothing that the networks say of one counts.
_LEAST_ACROSS = 7.5


@dataclass(frozen=True)
class BoltSearch:
    """The bolts of a frame, its usual pitch, and the smallest size that this pitch shows (None: only in places)."""

    bolts: list[Bolt]
    pitch_mm: float | None
    smallest: str | None


class BoltDetector:
    def __init__(self, model: Path | None, backend: Backend) -> None:
        self.model = Model(model, "bolts", backend)
        metadata, self._searching = self.model.metadata, self.model
        if metadata.format > 1:
            settings = settings_from(Preprocessing, metadata.preprocessing.get("segment", {}), self.model)
            self._segmenter = Segmenter(self.model, settings)
        elif tuple(metadata.classes) == format1.CLASSES:
            settings = settings_from(Preprocessing, metadata.preprocessing, self.model)
            self._segmenter = format1.Format1Segmenter(self.model, settings)
            self._searching = Model(None, "bolts", backend)
        else:
            raise InputError(f"{self.model.path}: in format 1, a bolt model's classes are {', '.join(format1.CLASSES)}")
        self._finder = Finder(self._searching)

    def detect(self, cloud: Cloud, survey: Survey | None) -> BoltSearch:
        """`survey` is the cloud's, from `survey_of`."""
        survey = _searchable(cloud, survey)
        identities = self._finder.find(survey, cloud.viewpoint, may_reject=not self._segmenter.judges)
        sightings = self._segmenter.look(survey, identities, sight)
        found = [
            each for each in sightings if each.logit > 0 and 2 * each.pose.radius >= _LEAST_ACROSS * each.head.top.pitch
        ]
        found.sort(
            key=lambda each: tuple(np.round(each.pose.center / 10)[::-1])
        )  # an order that depends on place alone
        bolts = [each.to_bolt(cloud, indices) for each, indices in zip(found, _share_points(found), strict=True)]
        # A dense corner may show a bolt, but it cannot show that the frame has none.
        if not bolts and _smallest_size(survey.spacing) is None:
            raise _too_coarse(survey)
        pitch = survey.spacing if np.isfinite(survey.spacing) else None
        return BoltSearch(bolts, pitch and round(pitch, 3), _smallest_size(survey.spacing))

    def measure(self, cloud: Cloud, survey: Survey, pose: Pose, *, may_reject: bool = False) -> Bolt | None:
        """Measure a bolt near `pose`; unless `may_reject`, whatever the networks say. None where no head fits.

        Only the points about the pose are looked at, so the cost does not grow with the frame.
        """
        identities = self._finder.identifier.identify(survey, [pose], may_reject=may_reject)
        near = [each for each in identities if covers(pose, each.pose)]
        for sighting in self._segmenter.look(survey, near, sight):
            if sighting.logit > 0 or (sighting.head.outline and not may_reject):
                return sighting.to_bolt(cloud, *_share_points([sighting]))
        return None

    def warm_up(self) -> None:
        """Search and measure a made-up nut and cap, which takes them through every kernel."""
        x, y = np.mgrid[-30:30:0.3, -30:30:0.3].reshape(2, -1)
        across = np.max([abs(x * np.cos(turn) + y * np.sin(turn)) for turn in np.radians([10, 70, 130])], axis=0)
        for network in (self.model, *self._searching.parts.values()):
            network.warm_up()
        out = np.hypot(x, y)
        _ = Survey(np.tile(np.column_stack([x, y, out]), (2, 1)).astype(np.float32)).roughness  # as in a large frame
        for heights in (14 * (across < 12) + 6 * (out < 8), 14 * (out < 12) - 8 * (across < 7)):
            cloud = admit(np.column_stack([x, y, 1 + heights]), "mm")
            survey = Survey(cloud.points)
            self.detect(cloud, survey)
            self.measure(cloud, survey, Pose(cloud.from_input((0, 0, 15)), np.array([0.0, 0, 1]), 12.0))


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
    apart = f"{survey.spacing:.1f}" if np.isfinite(survey.spacing) else "over 8"
    limit = SIZES["M36"].flats[0] / POINTS_ACROSS
    return NotSearched(f"the points are {apart} mm apart, and even an M36 needs {limit:.1f} mm or less")


def _smallest_size(pitch: float) -> str | None:
    return next((size.name for size in SIZES.values() if size.flats[0] >= POINTS_ACROSS * pitch), None)


def _share_points(found: list[FittedFastener]) -> list[np.ndarray]:
    """Each one's indices in the cloud. Where washers nearly touch, a point goes to the nearer head."""
    centers = np.array([each.pose.center for each in found])
    shares = []
    for sighting in found:
        pose, top, members = sighting.pose, sighting.head.top, np.flatnonzero(sighting.members)
        for other in np.flatnonzero(np.linalg.norm(centers - pose.center, axis=1) < 6 * pose.radius):
            if (rival := found[other].pose) is not pose:
                plan = top.points[members, 0] + 1j * top.points[members, 1]
                gaps = [
                    abs(plan - complex(*top.frame.to_local(each.center)[:2])) / each.radius for each in (pose, rival)
                ]
                members = members[gaps[0] <= gaps[1]]
        shares.append(sighting.look.crop.indices[members])
    return shares
