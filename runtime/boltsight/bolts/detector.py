"""From a cloud to its bolts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from boltsight.bolts.candidates import find_candidates
from boltsight.bolts.network import Segmenter
from boltsight.bolts.pose import Pose
from boltsight.bolts.proposals import propose
from boltsight.bolts.retries import RETRIES, retry_poses
from boltsight.bolts.sightings import PLAIN_CAP, Sighting, sight
from boltsight.bolts.sizes import SIZES
from boltsight.bolts.survey import Survey
from boltsight.cloud import Cloud, admit
from boltsight.errors import NotSearched
from boltsight.inference import Backend
from boltsight.result import Bolt
from boltsight.threads import parallel_map

#: A head is found reliably where this many points span its width.
POINTS_ACROSS = 10

_FEWEST_POINTS = 200
_BATCH = 32
# In radii about a pose: the reach, depth and height that hold a head, its stud and enough seat to find it by.
_SURROUNDINGS = (3.5, 5.0, 5.0)
# A logit. The candidates on a bolt that is this certain are not looked at again.
_CERTAIN = 2.0


@dataclass(frozen=True)
class BoltSearch:
    """The bolts of a frame, its usual pitch, and the smallest size that this pitch shows (None: only in places)."""

    bolts: list[Bolt]
    pitch_mm: float | None
    smallest: str | None


class BoltDetector:
    def __init__(self, model: Path | None, backend: Backend) -> None:
        self._segmenter = Segmenter(model, backend)
        self.model = self._segmenter.model

    def detect(self, cloud: Cloud, survey: Survey | None) -> BoltSearch:
        """`survey` is the cloud's, from `survey_of`."""
        survey = _searchable(cloud, survey)
        candidates = find_candidates(survey, cloud.viewpoint)
        found = self._search(survey, candidates)
        retries = retry_poses(survey, _unexplained(candidates, found)[: RETRIES + 4 * len(found)])
        found = _one_for_each_place(found + self._search(survey, _unexplained(retries, found)))
        bolts = [each.to_bolt(cloud, indices) for each, indices in zip(found, _share_points(found), strict=True)]
        pitch = survey.pitch if np.isfinite(survey.pitch) else None
        return BoltSearch(bolts, pitch and round(pitch, 3), _smallest_size(survey.pitch))

    def measure(self, cloud: Cloud, survey: Survey, pose: Pose) -> Bolt | None:
        """Measure a bolt that is known to be near `pose`, whatever the network's odds. None where no head fits.

        Only the points about the pose are looked at, so the cost does not grow with the frame.
        """
        around = cloud.points[np.sort(survey.column(pose, *_SURROUNDINGS)[0])]
        if len(around) < _FEWEST_POINTS:
            return None
        near = [each for each in find_candidates(Survey(around)) if not _not_covered([each], [pose])]
        found = self._sight(survey, [pose, *near], -np.inf)
        if not found:
            return None
        sighting = max(found, key=lambda each: each.odds)
        return sighting.to_bolt(cloud, *_share_points([sighting]))

    def warm_up(self) -> None:
        """Measure a made-up nut, which takes it through every kernel whatever the network thinks of it."""
        x, y = np.mgrid[-30:30:0.3, -30:30:0.3].reshape(2, -1)
        across = np.max([abs(x * np.cos(turn) + y * np.sin(turn)) for turn in np.radians([10, 70, 130])], axis=0)
        cloud = admit(np.column_stack([x, y, 1 + 14 * (across < 12) + 6 * (np.hypot(x, y) < 8)]), "mm")
        self.model.warm_up()
        survey = Survey(cloud.points)
        retry_poses(survey, [Pose(cloud.from_input((9, 0, 15)), np.array([0.2, 0, 0.96**0.5]), 8.0)])
        self.measure(cloud, survey, Pose(cloud.from_input((0, 0, 15)), np.array([0.0, 0, 1]), 12.0))

    def _search(self, survey: Survey, candidates: list[Pose]) -> list[Sighting]:
        found = list[Sighting]()
        while candidates:
            batch, candidates = _next_batch(candidates)
            found += (fresh := self._sight(survey, batch))
            candidates = _unexplained(candidates, fresh)
        return found

    def _sight(self, survey: Survey, candidates: Sequence[Pose], least_odds: float = 0) -> list[Sighting]:
        proposals = [each for each in parallel_map(partial(propose, survey), candidates) if each]
        looks = [look for look in self._segmenter.look(survey, proposals) if look.odds > least_odds - PLAIN_CAP]
        confirmed = (each for each in parallel_map(sight, looks) if each and each.is_confirmed)
        # A cone or a dome runs out into the part with no flat seat beside it, so without one a bolt must be certain.
        return [each for each in confirmed if each.odds > least_odds + (0 if each.head.seat else _CERTAIN)]


def survey_of(cloud: Cloud) -> Survey | None:
    """None where the points are too few to hold a bolt."""
    return Survey(cloud.points) if len(cloud.points) >= _FEWEST_POINTS else None


def _searchable(cloud: Cloud, survey: Survey | None) -> Survey:
    if survey is None:
        raise NotSearched(f"{len(cloud.points)} points are too few to hold a bolt")
    if _smallest_size(survey.finest_pitch) is None:
        apart = f"{survey.pitch:.1f}" if np.isfinite(survey.pitch) else "over 8"
        limit = SIZES["M36"].flats[0] / POINTS_ACROSS
        raise NotSearched(f"the points are {apart} mm apart, and even an M36 needs {limit:.1f} mm or less")
    return survey


def _smallest_size(pitch: float) -> str | None:
    return next((size.name for size in SIZES.values() if size.flats[0] >= POINTS_ACROSS * pitch), None)


def _next_batch(candidates: list[Pose]) -> tuple[list[Pose], list[Pose]]:
    """The likeliest candidates, without those that a bolt at one of them would explain; and the rest."""
    batch, waiting = list[Pose](), list[Pose]()
    for at, pose in enumerate(candidates):
        if len(batch) == _BATCH:
            return batch, waiting + candidates[at:]
        (batch if _not_covered([pose], batch) else waiting).append(pose)
    return batch, waiting


def _unexplained(candidates: list[Pose], found: list[Sighting]) -> list[Pose]:
    return _not_covered(candidates, [each.pose for each in found if each.odds > _CERTAIN and not each.may_be_a_recess])


def _not_covered(poses: list[Pose], by: list[Pose]) -> list[Pose]:
    """Those that are not part of a fastener at any of `by`: its flats, its washer, its stud or its recess."""
    if not poses or not by:
        return poses
    radii = np.array([each.radius for each in by])
    offsets = (np.array([each.center for each in poses])[:, None] - [each.center for each in by]) / radii[:, None]
    along = np.einsum("ijk,jk->ij", offsets, np.array([each.axis for each in by]))
    covered = (((offsets**2).sum(axis=2) - along**2 < 1.25**2) & (abs(along) < 3)).any(axis=1)
    return [pose for pose, hidden in zip(poses, covered, strict=True) if not hidden]


def _one_for_each_place(found: list[Sighting]) -> list[Sighting]:
    """The surest of each, in an order that depends on place alone."""
    kept = list[Sighting]()
    for sighting in sorted(found, key=lambda each: (each.may_be_a_recess, -each.odds)):
        if _not_covered([sighting.pose], [each.pose for each in kept]):
            kept.append(sighting)
    return sorted(kept, key=lambda each: tuple(np.round(each.pose.center / 10)[::-1]))


def _share_points(found: list[Sighting]) -> list[np.ndarray]:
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
