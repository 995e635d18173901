from dataclasses import replace

import numpy as np
import pytest
from inspection.plates import SCATTERED, by_place, changed, inspected, moved, plate, points_of, verdicts

from boltsight.errors import InputError
from boltsight.frame import Frame
from boltsight.inspection import Fusion, decide, make_reference
from boltsight.inspection.registration.rigid import evidence
from boltsight.inspection.registration.rigid.alignment import align
from boltsight.inspection.registration.rigid.searched import SearchedFrame
from boltsight_training.simulator import pose
from boltsight_training.simulator.solids import box

FAULTS = ["ok", "loose", "missing", "unseen", "ok", "ok"]
FAR_AWAY = np.array([500_000.0, 5_400_000.0, 0.0])
GRID = [(x, y) for x in (-66, -22, 22, 66) for y in (-30, 30)]
# The ends of the documented range. The travel is along y, and each adds a share of one coordinate to another.
DISTORTIONS = {
    f"{name} {share:+.0%}": np.eye(3) + share * np.outer(np.eye(3)[changed_axis], np.eye(3)[by_axis])
    for name, changed_axis, by_axis in (("speed", 1, 1), ("yaw", 0, 1), ("lean", 1, 2))
    for share in (-0.08, 0.08)
}


def made(pipeline, *scans):
    return make_reference(pipeline, [Frame(points, "mm") for points in scans], with_sites=False)


def aligned(pipeline, reference, points):
    frame = SearchedFrame(pipeline, pipeline.prepare(Frame(points, "mm")), None, {})
    return frame, align(frame, reference)


def ribbed(seed, rib_x=0.0):
    """A regular grid of bolts on a plate that fills the view. Only a rib across it tells one column from the next."""
    part = plate(GRID, seed=seed)
    rib = box(8, 400, -1, 6).at(pose(rib_x))
    return replace(part, body=(box(900, 900, -10, 0), rib))


@pytest.fixture(scope="module")
def ribbed_reference(pipeline):
    return made(pipeline, points_of(ribbed(0), 0))


@pytest.mark.parametrize("specimen", [1, 2, 3])
def test_a_rib_fixes_the_place_of_a_specimen_whose_bolts_have_other_angles(pipeline, ribbed_reference, specimen):
    later = points_of(changed(ribbed(specimen), {3: None}), 1) + np.array([30, 0, 0])
    found = verdicts(inspected(pipeline, ribbed_reference, later).all_findings, GRID)
    assert [number for number, verdict in enumerate(found) if verdict == "missing"] == [3]
    assert "ok" not in found


def test_the_same_bolt_pattern_with_its_rib_elsewhere_is_another_part(pipeline, ribbed_reference):
    other = ribbed(1, rib_x=80)
    with pytest.raises(InputError, match="does not align"):
        inspected(pipeline, ribbed_reference, points_of(other, 1))


def test_the_overhang_of_a_pose_that_has_slipped_by_a_unit_outweighs_a_few_stray_points():
    """Less surface is compared there, so by luck fewer points conflict than at the true pose."""
    true = evidence.of_shape(conflicts=3, by_chance=860, points=2000) + evidence.of_overlap(0.97)
    slipped = evidence.of_shape(conflicts=0, by_chance=620, points=2000) + evidence.of_overlap(0.66)
    assert true > slipped


def test_a_piece_of_a_plain_row_whose_angles_are_all_new_fits_in_several_places(pipeline):
    places = [(x, 0) for x in range(-140, 141, 40)]
    reference = made(pipeline, points_of(plate(places, extent=(330, 60)), 0))
    later = points_of(changed(plate(places, extent=(330, 60)), dict.fromkeys(range(8), (30, 0))), 1)
    with pytest.raises(InputError, match="does not align"):
        inspected(pipeline, reference, later[np.abs(later[:, 0]) < 120])


@pytest.mark.parametrize("distortion", DISTORTIONS.values(), ids=DISTORTIONS)
def test_a_sheared_scan_gets_the_same_verdicts(pipeline, reference, distortion):
    later = points_of(changed(plate(), {1: (20, None), 2: None}), 2) @ distortion.T
    findings = by_place(inspected(pipeline, reference, moved(later)).all_findings)
    assert [found.verdict for found in findings] == ["ok", "loose", "missing", "ok", "ok", "ok"]
    sound = [found for found in findings if found.verdict == "ok"]
    assert np.mean([found.turn_deg for found in sound]) == pytest.approx(0, abs=0.5)
    assert np.mean([found.lift_mm for found in sound]) == pytest.approx(0, abs=0.02)
    assert findings[1].turn_deg == pytest.approx(20, abs=1.5)


@pytest.mark.parametrize("distortion", DISTORTIONS.values(), ids=DISTORTIONS)
def test_a_sheared_scan_lies_within_its_stated_uncertainty(pipeline, reference, sound, distortion):
    frame, alignment = aligned(pipeline, reference, sound @ distortion.T)
    for bolt in reference.bolts:
        in_scan = distortion @ (bolt.head.center + reference.origin_mm) - frame.cloud.origin
        error = np.linalg.norm(alignment.transform(in_scan) - bolt.head.center)
        assert error < 3 * alignment.sideways_sigma(bolt.head) < 1.5


@pytest.mark.parametrize("scales", [(1, 1.15, 1), (1, 0.85, 1)])
def test_a_scan_that_is_stretched_too_far_is_an_error(pipeline, reference, sound, scales):
    with pytest.raises(InputError, match="does not align"):
        aligned(pipeline, reference, sound * scales)


def test_a_larger_part_of_the_same_pattern_is_not_taken_for_a_stretched_one(pipeline, reference):
    with pytest.raises(InputError, match="does not align"):
        aligned(pipeline, reference, points_of(plate(1.06 * np.array(SCATTERED), seed=5), 1))


@pytest.mark.parametrize("along", [(1, 0, 0), (0.6, 0.75, 0.28)])
def test_a_stretched_scan(pipeline, reference, faulty, along):
    stretched = faulty + 0.02 * np.outer(faulty @ along, along)
    assert verdicts(inspected(pipeline, reference, stretched).all_findings) == FAULTS


def test_order_units_and_invalid_points_do_not_matter(pipeline, reference, faulty):
    padding = np.repeat([[np.nan] * 3, [0, 0, 0], [1e6, 0, 0]], [500, 500, 1], axis=0)
    points = np.random.default_rng(0).permutation(np.concatenate([faulty / 1000, padding]))
    findings, _ = inspected(pipeline, reference, points, "m").in_units("m", listing_all=True)
    assert [found.verdict for found in by_place(findings, scale=1000)] == FAULTS


def test_survey_coordinates(pipeline, first, faulty):
    findings = inspected(pipeline, made(pipeline, first + FAR_AWAY), faulty + FAR_AWAY).all_findings
    assert verdicts(findings, SCATTERED + FAR_AWAY[:2]) == FAULTS


def test_a_declared_pose_is_applied(pipeline, reference, faulty):
    T_part_sensor = pose(900, 200, -400, yaw=120, roll=70)
    points = moved(faulty, np.linalg.inv(T_part_sensor))
    assert verdicts(inspected(pipeline, reference, points, pose=T_part_sensor.tolist()).all_findings) == FAULTS
    for pose_, cause in (
        ("left bogie", "4 x 4"),
        (T_part_sensor.T.tolist(), "transposed"),
        (np.diag([2, 2, 2, 1]), "scales"),
    ):
        with pytest.raises(InputError, match=cause):
            inspected(pipeline, reference, faulty, pose=pose_)
    with pytest.raises(InputError, match="does not align"):
        inspected(pipeline, reference, points)


def test_a_circle_of_bolts_turned_by_more_than_half_a_step(pipeline):
    turns = np.radians(np.arange(0, 360, 18))
    places = 85 * np.column_stack([np.cos(turns), np.sin(turns)])
    part = plate(places, size="M10", extent=(260, 260))
    ring = [points_of(each, seed, pitch=(0.7, 0.7)) for seed, each in enumerate((part, changed(part, {4: (25, None)})))]
    before, after = (points[np.abs(np.hypot(points[:, 0], points[:, 1]) - 85) < 25] for points in ring)
    findings = inspected(pipeline, made(pipeline, before), moved(after, pose(yaw=10))).all_findings
    assert verdicts(findings, places) == ["ok"] * 4 + ["loose"] + ["ok"] * 15


def test_part_of_a_regular_row_shifted_by_more_than_a_step(pipeline):
    places = [(x, 0) for x in range(-140, 141, 40)]
    part = plate(places, extent=(330, 60))
    later = points_of(changed(part, {3: None}), 1)
    later = later[np.abs(later[:, 0]) < 80] + (45, 5, 0)
    findings = inspected(pipeline, made(pipeline, points_of(part, 0)), later).all_findings
    assert verdicts(findings, places) == ["unseen", "unseen", "ok", "missing", "ok", "ok", "unseen", "unseen"]


@pytest.mark.parametrize(
    "other",
    [
        plate([(-62, -30), (-55, 32), (-20, 0), (25, 0), (70, 5)]),
        plate(size="M20"),
        plate([]),
        plate([(3, 27)], seed=5),
    ],
    ids=["two bolts in common", "larger bolts", "a blank plate", "one bolt"],
)
def test_another_part_is_an_error(pipeline, reference, other):
    with pytest.raises(InputError, match="does not align"):
        inspected(pipeline, reference, points_of(other, 1))


def test_bare_metal_between_the_bolts_cannot_make_one_missing(pipeline, reference, sound):
    with pytest.raises(InputError, match="does not align"):
        inspected(pipeline, reference, sound[(np.abs(sound[:, 0] + 30) < 12) & (np.abs(sound[:, 1]) < 50)] + (28, 0, 0))


@pytest.mark.parametrize("count", [0, 5, 3000])
def test_a_frame_too_poor_for_bolts_is_an_error(pipeline, reference, count):
    with pytest.raises(InputError):
        inspected(pipeline, reference, np.random.default_rng(0).uniform(-300, 300, (count, 3)))


def test_overlapping_frames_merge_by_bolt(pipeline, reference):
    later = points_of(changed(plate(), {2: (20, None), 5: None}), 1)
    merged = Fusion(reference)
    for low, high, shift in ((-100, 25, 10), (-30, 100, -30)):
        merged.add(inspected(pipeline, reference, later[(later[:, 0] > low) & (later[:, 0] < high)] + shift).seen)
        if low == -100:
            assert verdicts(decide(merged.seen, reference, "outside").findings) == [
                "ok",
                "ok",
                "loose",
                "ok",
                "unseen",
                "unseen",
            ]
    whole = decide(merged.seen, reference, "outside")
    assert verdicts(whole.findings) == ["ok", "ok", "loose", "ok", "ok", "missing"]
    assert {name: n for name, n in whole.counts.items() if n} == {"expected": 6, "ok": 4, "loose": 1, "missing": 1}
    assert [seen.finding.verdict for seen in whole.worst_first[:3]] == ["missing", "loose", "ok"]


def test_no_later_frame_takes_an_alarm_back(pipeline, reference, sound, faulty):
    merged = Fusion(reference)
    for points in (sound, faulty, sound):
        merged.add(inspected(pipeline, reference, points).seen)
    assert verdicts(decide(merged.seen, reference, "outside").findings) == ["ok", "loose", "missing", "ok", "ok", "ok"]


@pytest.mark.parametrize(("left_ends", "right_starts", "shift"), [(25, -30, 12), (-28, -28, 0)])
def test_a_reference_from_several_scans(pipeline, first, faulty, left_ends, right_starts, shift):
    reference = made(pipeline, first[first[:, 0] < left_ends], first[first[:, 0] > right_starts] + shift)
    assert verdicts(inspected(pipeline, reference, faulty).all_findings) == FAULTS


@pytest.mark.parametrize(
    "other", [plate([(-30, 0), (25, 0), (70, 5)]), plate(seed=5)], ids=["another type", "its twin"]
)
def test_scans_of_two_parts_in_one_place_make_no_reference(pipeline, first, other):
    with pytest.raises(InputError, match="another part"):
        made(pipeline, first, points_of(other, 1))
