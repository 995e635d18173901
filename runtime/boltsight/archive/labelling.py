"""Labelled scans from a reference. Its list says what is a bolt, and the model says which points belong to each."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from boltsight import geometry
from boltsight.archive.outputs import replacing
from boltsight.config import Config
from boltsight.errors import InputError
from boltsight.formats.feed import read_arrivals
from boltsight.formats.labelled import write_labelled
from boltsight.frame import MM_PER_UNIT, Frame
from boltsight.geometry.poses import Pose
from boltsight.geometry.survey import Survey
from boltsight.inspection import Inspection
from boltsight.inspection.registration import RegisteredScan
from boltsight.pipeline import Pipeline, PreparedFrame
from boltsight.reference.heads import PATCH_HEIGHT, PATCH_REACH
from boltsight.result import Finding
from boltsight.station import Engine, FrameDone, Station
from boltsight.station.outcomes import Examined

#: It says who drew the outlines, wherever the file is copied to.
ENDING = ".model-labelled.ply"

# In a head's radii: how far from its axis its washer reaches. Beyond that is its seat.
_WASHER_REACH = 2.0
# In a head's radii: what is lower than this over the seat cannot be told from it.
_LEAST_RISE = 0.1
# Over this score, the model takes it for a bolt.
_KNOWN_SCORE = 0.5
# In spacings: the widest gap between the points of one thing, seen from above.
_GAP_SPACINGS = 3.0


@dataclass(frozen=True)
class LabelledScan:
    """A file that was written, with the counts of the listed and struck-out places in it."""

    file: str
    units: str
    bolts: int
    struck_out: int
    #: Where it is not certain whether a bolt is there. The file lacks their points.
    left_out: int


def label_scans(config: Config, scans: Sequence[Path], folder: Path) -> Iterator[LabelledScan | InputError]:
    """A file for each frame, or for each stretch of a vehicle; or what kept it from being written."""
    engine = replace(Engine.load(config), keeps_scans=True)
    numbers = Counter[str]()
    for event in Station(engine, config, one_pass=True).run(read_arrivals(scans, config.read_options())):
        if not isinstance(event, FrameDone):
            continue
        result, inspection = event.examined.result, event.examined.inspection
        if fault := _fault_of(event.examined):
            yield InputError(fault)
        elif inspection:
            stem = Path(result.source or "scan").stem
            for scan in inspection.scans:
                path = folder / f"{stem}.{numbers[stem.casefold()]:06}{ENDING}"
                numbers[stem.casefold()] += 1
                try:
                    yield _write(path, scan, inspection, engine.pipeline, result.units or "mm")
                except InputError as error:
                    yield InputError(f"{path} is not written: {error}")


def _fault_of(examined: Examined) -> str | None:
    result = examined.result
    return f"{result.source}: {result.warning}" if result.warning else result.error


def _write(path: Path, scan: RegisteredScan, inspection: Inspection, pipeline: Pipeline, units: str) -> LabelledScan:
    if path.exists():
        raise InputError("it exists, and may hold corrections")
    reference = inspection.reference
    points = scan.in_reference()
    prepared = pipeline.prepare(Frame(points, "mm"))
    survey = prepared.survey
    if survey is None:
        raise InputError("it has too few points")
    is_bolt = np.zeros(len(points), bool)
    in_doubt = np.zeros(len(points), bool)
    bolts = left_out = 0
    for head, finding in _places(scan, inspection):
        pose = _in_cloud(head, scan, prepared)
        rows = _rows_of_bolt(pose, prepared, survey, pipeline) if finding and _is_there(finding) else None
        if rows is None:
            rows = prepared.cloud.rows[survey.column(pose, _WASHER_REACH, PATCH_HEIGHT, PATCH_HEIGHT)[0]]
            in_doubt[rows] = True
            left_out += bool(len(rows))
        else:
            is_bolt[rows] = True
            bolts += 1
    kept = is_bolt | ~in_doubt
    with replacing(path) as (_, temporary):
        write_labelled(temporary, (points[kept] + reference.origin_mm) / MM_PER_UNIT[units], is_bolt[kept])
    struck_out = sum(map(scan.surrounds, scan.within(reference.struck)))
    return LabelledScan(str(path), units, bolts, struck_out, left_out)


def _places(scan: RegisteredScan, inspection: Inspection) -> Iterator[tuple[Pose, Finding | None]]:
    """Where a bolt may stand: the listed seats that are not empty, and the bolts that nobody has listed."""
    reference = inspection.reference
    findings = {finding.id: finding for finding in inspection.findings}
    for head in scan.within(reference.fixed_seats, _WASHER_REACH * reference.seats.largest_radius):
        finding = findings.get(reference.by_head[head].id)
        if finding and finding.cause == "unaligned":
            raise InputError(finding.reason)
        if not (finding and finding.verdict == "missing"):
            yield head, finding
    # A spinning screw may stand anywhere on its ring.
    for cap in reference.caps:
        yield cap, None
    for seen in inspection.verdicts.observations:
        if seen.finding.verdict == "unexpected":
            yield seen.in_reference, seen.finding


def _is_there(finding: Finding) -> bool:
    return finding.verdict in ("ok", "loose", "unlocked") or finding.cause in ("imprecise", "no_baseline")


def _in_cloud(head: Pose, scan: RegisteredScan, prepared: PreparedFrame) -> Pose:
    """The scan's points keep a vehicle's bounce, so the head is raised to them."""
    bounce = head.center - scan.levelled(head.center[None].astype(np.float32))[0]
    return Pose(prepared.cloud.from_input(head.center + bounce), head.axis, head.radius)


def _rows_of_bolt(pose: Pose, prepared: PreparedFrame, survey: Survey, pipeline: Pipeline) -> np.ndarray | None:
    """As the model outlines it. Of a shape that it does not know it outlines only a part, or nothing."""
    bolt = pipeline.measure(prepared, pose)
    if bolt and bolt.score > _KNOWN_SCORE:
        return bolt.rows
    indices, local = survey.column(pose, PATCH_REACH, PATCH_HEIGHT, PATCH_HEIGHT)
    rows = prepared.cloud.rows[indices]
    outlined = np.isin(rows, bolt.rows if bolt else [])
    own = outlined | _standing_alone(local / pose.radius, outlined, survey.spacing / pose.radius)
    return rows[own] if own.any() else None


def _standing_alone(local: np.ndarray, outlined: np.ndarray, spacing: float) -> np.ndarray:
    """A mask of what rises from the middle of the seat, unless that goes on beyond it. Lengths are in radii."""
    own = np.zeros(len(local), bool)
    reach = np.hypot(local[:, 0], local[:, 1])
    around = local[reach > _WASHER_REACH, 2]
    if not len(around):
        return own
    # An outline ends at the seat, which may be a boss that stands over what is around it.
    seat = local[outlined, 2].min() if outlined.any() else np.median(around)
    raised = np.flatnonzero(local[:, 2] > seat + _LEAST_RISE)
    if (reach[raised] < 1).any():
        gap = _GAP_SPACINGS * spacing
        clusters = geometry.euclidean_clusters(local[raised] * (1, 1, 0), gap)
        middle = raised[clusters == clusters[reach[raised].argmin()]]
        own[middle] = reach[middle].max() < PATCH_REACH - gap
    return own
