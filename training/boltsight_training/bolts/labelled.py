"""A user's own scans, whose labels say only which points are on a fastener, and perhaps of which kind."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from boltsight import geometry
from boltsight.bolts.finder import Finder
from boltsight.cloud import Cloud, admit
from boltsight.errors import InputError
from boltsight.fasteners import KINDS
from boltsight.formats import ReadOptions, find_scans
from boltsight.formats.labelled import BOLT, read_labels
from boltsight.geometry.poses import Pose, basis_about
from boltsight.geometry.survey import Survey
from boltsight.inference import Backend, Model
from boltsight_training.bolts.marked import ANY_KIND, MARK, MarkedScan

_FEWEST_POINTS = 30
# Under this, the shipped model's pose for a labelled bolt is no better than one from its points.
_LEAST_LOGIT = -3.0
# The radii of what the search can learn to find.
_RADII_MM = (4.0, 33.0)
# Seen from the scanner, the labelled points of one fastener are no farther apart than this and two spacings.
_GAP_MM = 2.5


def list_labelled(folder: Path, units: str | None) -> list[Path]:
    if units is None:
        raise InputError("the scans' units are not known: pass --units to evaluate, or --set data.units=mm to train")
    return find_scans([folder], ReadOptions())


def load_labelled(path: Path, units: str | None) -> tuple[np.ndarray, Cloud, np.ndarray]:
    """The file's rows, its valid points, and their labels."""
    points, labels = read_labels(path)
    cloud = admit(points, units)
    if not len(cloud.points):
        raise InputError(f"{path}: has no valid points")
    return points, cloud, labels[cloud.rows]


def labelled_scans(
    folder: Path, units: str | None, kinds: Mapping[str, int], validation_share: float, seed: int
) -> tuple[list[MarkedScan], list[MarkedScan]]:
    """For training and for validation. The split is by scan, so no bolt is on both sides."""
    paths, finder = list_labelled(folder, units), Finder(Model(None, "bolts", Backend("cpu")))
    if len(paths) < 2:
        raise InputError(f"{folder}: training needs at least two labelled scans, one of them to validate on")
    loaded = (load_labelled(paths[place], units) for place in np.random.default_rng(seed).permutation(len(paths)))
    scans = [_marked(finder, cloud.points, labels, {ANY_KIND: BOLT, **kinds}) for _, cloud, labels in loaded]
    for kind, label in kinds.items():
        if not any(kind in scan.marks["kind"][scan.marks["clear"]] for scan in scans):
            raise InputError(f"{folder}: nothing of a fastener's size has the label {label}, which stands for {kind}")
    with_bolts = [scan for scan in scans if scan.marks["clear"].any()]
    without = [scan for scan in scans if not scan.marks["clear"].any()]
    if len(with_bolts) < 2:
        raise InputError(
            f"{folder}: fewer than two scans have a labelled bolt that stands out from its surroundings; "
            f"check that label 0 marks the bolts, and that the units are {units}"
        )
    # Scans with and without bolts are split apart, so that each side has some bolts.
    first = min(len(with_bolts) - 1, max(1, round(validation_share * len(with_bolts))))
    second = int(validation_share * len(without))
    return with_bolts[first:] + without[second:], with_bolts[:first] + without[:second]


def _marked(finder: Finder, points: np.ndarray, labels: np.ndarray, kinds: Mapping[str, int]) -> MarkedScan:
    """A listed kind takes its pose from the shipped model, where that sees it. The rest is told by its points alone."""
    survey, is_bolt = Survey(points), np.isin(labels, list(kinds.values()))
    toward, marks = finder.search.toward_scanner(survey), list[tuple[object, ...]]()
    identities = finder.find(survey, None, may_reject=False)
    for kind, label in kinds.items():
        left = labels == label
        for pose in (each.pose for each in identities if each.logit > _LEAST_LOGIT and kind in (ANY_KIND, *KINDS)):
            indices, local = survey.column(pose, 2.6, 4, 7)
            out = np.hypot(local[:, 0], local[:, 1]) / pose.radius
            if left[indices[out < 0.9]].mean() > 0.8 and is_bolt[indices[out > 1.6]].sum() <= 0.5 * np.sum(out > 1.6):
                marks.append((kind, pose.center, pose.axis, pose.radius, np.nan, np.nan, True, False))
                left[indices[(out < 1.3) | ((out < 2.2) & (local[:, 2] < -0.4 * pose.radius))]] = False
        for group in _groups(points[left], toward, _GAP_MM + 2 * survey.spacing):
            if mark := _mark(survey, is_bolt, group, toward, kind):
                marks.append(mark)
    return MarkedScan(points, is_bolt, np.array(marks, MARK), toward)


def _groups(points: np.ndarray, toward: np.ndarray, gap: float) -> Iterator[np.ndarray]:
    plan = geometry.voxel_grid(geometry.transform(points, basis_about(toward).T * [1, 1, 0]), gap / 4)
    clusters = geometry.euclidean_clusters(plan.centroids, gap)[plan.of_point]
    return (points[clusters == each] for each in np.flatnonzero(np.bincount(clusters) >= _FEWEST_POINTS))


def _mark(
    survey: Survey, is_bolt: np.ndarray, group: np.ndarray, toward: np.ndarray, kind: str
) -> tuple[object, ...] | None:
    """Upright on the unlabelled surface about it, and as wide as its upper part. None if it is far too large."""
    middle = np.median(group, axis=0).astype(np.float64)
    rough = Pose(middle, toward, float(np.quantile(np.linalg.norm(group - middle, axis=1), 0.95)))
    if not 0 < rough.radius < 2 * _RADII_MM[1]:
        return None
    indices, _ = survey.column(rough, 1.6, 2.5, 2.5)
    seat = geometry.fit_plane(survey.points[indices[~is_bolt[indices]]], 0.03 * rough.radius + 0.1)
    if seat is None:
        return kind, middle, toward, rough.radius, np.nan, np.nan, False, False
    side = np.sign(seat.normal @ toward) or 1.0
    frame = Pose(middle - seat.normal * (seat.normal @ middle - seat.offset), side * seat.normal, rough.radius)
    local = frame.to_local(group)
    top = float(np.quantile(local[:, 2], 0.98))
    plan = local[local[:, 2] >= min(0.3 * top, np.median(local[:, 2])), :2]
    center = np.quantile(plan, [0.01, 0.99], axis=0).mean(axis=0)
    radius = float(np.quantile(np.linalg.norm(plan - center, axis=1), 0.97))
    clear, is_new = _RADII_MM[0] < radius < _RADII_MM[1], kind != ANY_KIND and kind not in KINDS
    return kind, frame.from_local(np.append(center, top)), frame.axis, radius, top, 0.7 * top, clear, is_new
