import numpy as np
import pytest
from inspection.plates import SCATTERED, by_place, changed, inspected, moved, plate, points_of, verdicts

from boltsight.errors import InputError
from boltsight.frame import Frame
from boltsight.inspection import Fusion, decide, make_reference
from boltsight_training.simulator import pose

FAULTS = ["ok", "loose", "missing", "unseen", "ok", "ok"]
FAR_AWAY = np.array([500_000.0, 5_400_000.0, 0.0])


def made(pipeline, *scans):
    return make_reference(pipeline, [Frame(points, "mm") for points in scans], with_sites=False)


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
