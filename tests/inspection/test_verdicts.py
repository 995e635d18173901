from collections import Counter
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from inspection.plates import SCATTERED, by_place, changed, inspected, moved, plate, points_of, verdicts, without

from boltsight.errors import InputError
from boltsight.frame import Frame
from boltsight.inspection import make_reference
from boltsight.inspection.measurement import Lift, Measurement, Reading
from boltsight.inspection.verdicts.fastener import judge
from boltsight.pipeline import Pipeline
from boltsight.reference import Limits
from boltsight_training.simulator import pose
from boltsight_training.simulator.fasteners import random_fastener
from boltsight_training.simulator.solids import box, cylinder


def judged(turn, lift, thread_pitch, limits=None, **more):
    measured = Measurement(
        "there", turn and Reading(*turn), lift=lift and Lift(*lift), thread_pitch=thread_pitch, **more
    )
    return judge(measured, Limits(**limits or {}))


@pytest.mark.parametrize("kind", ["hex_head", "nut", "socket_cap"])
def test_each_change_gets_its_verdict_and_its_size(pipeline, kind):
    part = plate(kind=kind, size="M16")
    reference = make_reference(pipeline, [Frame(points_of(part, 0), "mm")], with_sites=False)
    later = changed(part, {0: (-14, None), 1: (0, 0.5), 2: None, 3: (360, None)})
    findings = inspected(pipeline, reference, moved(points_of(later, 1))).all_findings
    assert verdicts(findings) == ["loose", "loose", "missing", "loose", "ok", "ok"]
    measured = [found for found in by_place(findings) if found.verdict != "missing"]
    assert [found.turn_deg for found in measured] == pytest.approx([-14, 0, 360, 0, 0], abs=3)
    assert [found.lift_mm for found in measured] == pytest.approx([-0.078, 0.5, 2, 0, 0], abs=0.06)
    assert all(0 < found.sigma.turn_deg < 3 and 0 < found.sigma.lift_mm < 0.06 for found in measured)
    assert ("along its stud" in measured[2].reason) == (kind == "nut")


def test_a_whole_flat_is_caught_by_its_lift_though_that_is_under_the_limit(pipeline):
    part = plate(size="M8")
    reference = make_reference(pipeline, [Frame(points_of(part, 0, pitch=(0.4, 0.4)), "mm")], with_sites=False)
    later = points_of(changed(part, {0: (60, None), 1: (3, None), 2: (0, 0.07)}), 1, pitch=(0.4, 0.4))
    findings = inspected(pipeline, reference, later).all_findings
    assert verdicts(findings) == ["loose"] + ["ok"] * 5
    assert by_place(findings)[0].lift_mm < 0.3


def test_small_socket_caps_get_verdicts_from_their_recess_and_lift(pipeline):
    rng, scanner = np.random.default_rng(0), {"pitch": (0.6, 0.6), "noise": 0.04}
    places = [rng.uniform(-6, 6, 2) + np.array([x, y]) for x in range(-75, 76, 30) for y in (-30, 0, 30)]
    part = plate(places, "socket_cap", "M8")
    reference = make_reference(pipeline, [Frame(points_of(part, 1, **scanner), "mm")], with_sites=False)
    later = points_of(changed(part, {0: (25, None), 1: (-20, None), 2: (25, 0.0)}), 2, **scanner)
    found = verdicts(inspected(pipeline, reference, later).all_findings, places)
    assert "ok" not in found[:3]
    assert found[:3].count("loose") >= 2
    assert "loose" not in found[3:]
    assert found[3:].count("ok") >= 12


@pytest.mark.parametrize(("drive", "symmetry"), [("hexagon", 6), ("torx", 6), ("cross", 4), ("slot", 2)])
def test_a_stretched_dome_has_the_symmetry_of_its_drive(pipeline, drive, symmetry):
    part = plate(kind="button_head", size="M16")
    part = replace(part, fasteners=tuple(replace(f, form=replace(f.form, drive=drive)) for f in part.fasteners))
    points = points_of(part, 2, pitch=(0.4, 0.45)) * np.float32([1, 1.04, 1])
    reference = make_reference(pipeline, [Frame(points, "mm")], with_sites=False)
    # About one cross in twelve is taken for a slot. It does look the same after a half turn, so that misleads nothing.
    lowest, *others = sorted(bolt.head.symmetry for bolt in reference.bolts)
    assert (others, symmetry % lowest) == ([symmetry] * 5, 0)


def test_a_glint_on_a_top_is_no_lock_and_a_wire_that_glare_breaks_is_one(pipeline):
    first = points_of(part := plate(), 0, tilt_deg=0)
    offsets = [first[:, :2] - place for place in SCATTERED]
    first[np.linalg.norm(offsets[0] - (5, 4), axis=1) < 2.4, 2] += 4
    along, aside = offsets[1].T
    first[(abs(aside) < 1) & (along > 10.5) & (along < 30), 2] = 7
    first = first[~((abs(aside) < 2) & (along > 13.5) & (along < 16.5))]
    reference = make_reference(pipeline, [Frame(first, "mm")], with_sites=False)
    findings = inspected(pipeline, reference, points_of(part, 1)).all_findings
    assert verdicts(findings) == ["ok", "unlocked"] + ["ok"] * 4


def test_a_wire_that_could_lie_between_two_rows_is_not_called_lost(pipeline):
    first = points_of(part := plate(), 0, tilt_deg=0, pitch=(0.5, 0.5))
    for place, half_width in zip(SCATTERED, (0.45, 1.2), strict=False):
        along, aside = (first[:, :2] - place).T
        first[(abs(aside) < half_width) & (along > 9) & (along < 30), 2] = 7
    reference = make_reference(pipeline, [Frame(first, "mm")], with_sites=False)
    findings = inspected(pipeline, reference, points_of(part, 0, pitch=(0.5, 0.8))).all_findings
    assert verdicts(findings) == ["unseen", "unlocked"] + ["ok"] * 4


def test_a_wide_lid_is_not_a_head_that_has_sunk(pipeline):
    places = list(product(range(-90, 91, 60), repeat=2))
    part, usual = plate(places, extent=(240, 240)), random_fastener(np.random.default_rng(0), "hex_head", "M12")
    part = replace(
        part, fasteners=[replace(usual, T_part_seat=f.T_part_seat, angle_deg=f.angle_deg) for f in part.fasteners]
    )
    reference = make_reference(pipeline, [Frame(points_of(part, 0), "mm")], with_sites=False)
    lids = tuple(box(40, 40, 20, 22).at(pose(*place)) for place in places[::2])
    findings = inspected(pipeline, reference, points_of(replace(part, body=part.body + lids), 1)).all_findings
    assert verdicts(findings, places) == ["unseen", "ok"] * 8


def test_rough_angles_that_agree_by_chance_do_not_shift_a_grid(pipeline):
    places = [(x + 3 * ((7 * i + 1) % 3), y) for i, (x, y) in enumerate(product(range(-75, 76, 30), (-30, 0, 30)))]
    part, scanner = plate(places, "socket_cap", "M8", seed=1), {"pitch": (0.65, 0.65), "noise": 0.04, "tilt_deg": 3}
    reference = make_reference(pipeline, [Frame(points_of(part, 1, **scanner), "mm")], with_sites=False)
    turns = {0: (15, None), 1: (25, None), 2: (20, 0.0), 3: (-15, None), 4: (40, None)}
    try:
        found = verdicts(inspected(pipeline, reference, points_of(changed(part, turns), 2, **scanner)).findings, places)
    except InputError as refusal:
        assert "more than one place" in str(refusal)
    else:
        assert "ok" not in found[:5]
        assert "loose" not in found[5:]


def test_what_was_not_seen_is_neither_ok_nor_missing(pipeline, reference):
    part = changed(plate(), {0: None, 1: None})
    lids = tuple(box(34, 34, 24, 26).at(pose(*SCATTERED[i])) for i in (1, 2))
    points = without(points_of(replace(part, body=part.body + lids), 1, tilt_deg=0), SCATTERED[0])
    # Glare takes one top face and leaves its washer.
    points = without(points, SCATTERED[3], 10.6)
    findings = inspected(pipeline, reference, points).all_findings
    assert verdicts(findings) == ["unseen"] * 4 + ["ok"] * 2
    assert [found.cause for found in by_place(findings)] == ["hidden"] * 4 + [None] * 2


def test_only_the_bolts_in_view_are_visited(pipeline, reference, sound):
    inspection = inspected(pipeline, reference, sound[sound[:, 0] < 25])
    assert verdicts(inspection.findings, SCATTERED[:4]) == ["ok"] * 4
    assert [found.cause for found in by_place(inspection.all_findings)] == [None] * 4 + ["outside"] * 2


@pytest.mark.parametrize("turned", [4, 5, 6])
def test_most_bolts_loose_is_that_alarm_with_a_warning(pipeline, reference, turned):
    later = moved(points_of(changed(plate(), dict.fromkeys(range(turned), (22, None))), 1))
    inspection = inspected(pipeline, reference, later)
    assert verdicts(inspection.findings) == ["loose"] * turned + ["unseen"] * (6 - turned)
    assert [found.cause for found in by_place(inspection.findings)[turned:]] == ["doubted"] * (6 - turned)
    assert f"{turned} of the 6" in inspection.warning


def test_half_the_bolts_loose_leaves_the_rest_ok(pipeline, reference):
    inspection = inspected(
        pipeline, reference, moved(points_of(changed(plate(), dict.fromkeys((0, 3, 4), (22, None))), 1))
    )
    assert (verdicts(inspection.findings), inspection.warning) == (["loose", "ok", "ok", "loose", "loose", "ok"], None)


@pytest.mark.parametrize("kind", ["hex_head", "nut"])
@pytest.mark.parametrize("left", [0, 1])
def test_a_flat_plate_that_has_lost_its_bolts_is_placed_by_their_seats(pipeline, kind, left):
    part = plate(kind=kind)
    reference = make_reference(pipeline, [Frame(points_of(part, 0), "mm")], with_sites=False)
    findings = inspected(
        pipeline, reference, moved(points_of(changed(part, dict.fromkeys(range(left, 6))), 1))
    ).findings
    assert verdicts(findings) == ["ok"] * left + ["missing"] * (6 - left)


def test_another_specimen_gets_no_ok(pipeline, reference):
    inspection = inspected(pipeline, reference, points_of(plate(seed=5), 1))
    assert "another specimen" in inspection.warning
    assert set(verdicts(inspection.findings)) <= {"loose", "unseen"}


def test_a_round_plug_of_the_same_height_is_not_ok(pipeline, reference):
    part = changed(plate(), {0: None})
    plug = cylinder(18, 0, part.fasteners[0].height).at(pose(*SCATTERED[0]))
    findings = inspected(pipeline, reference, points_of(replace(part, body=(*part.body, plug)), 1)).all_findings
    assert verdicts(findings) == ["unseen"] + ["ok"] * 5


@pytest.mark.parametrize(
    ("size", "yaw", "shape"), [((24, 14, 14), 0, "lump"), ((70, 12, 10), 8, "bar"), ((50, 50, 9), 0, "sheet")]
)
def test_a_change_is_told_by_its_shape_and_needs_no_object_model(pipeline, size, yaw, shape):
    part, (length, width, height) = plate(extent=(190, 220)), size
    reference = make_reference(pipeline, [Frame(points_of(part, 0), "mm")], with_sites=False)
    later = replace(part, body=(*part.body, box(length, width, 0, height).at(pose(10, 80, yaw=yaw))))
    without_objects = Pipeline("inspect", device="cpu", object_model=Path("absent.onnx"))
    assert [each.label for each in inspected(without_objects, reference, points_of(later, 1)).changes] == [shape]


def test_a_bolt_that_the_reference_lacks_is_unexpected(pipeline, reference):
    places = [*SCATTERED, (-28, 0)]
    findings = inspected(pipeline, reference, moved(points_of(plate(places), 1))).all_findings
    assert verdicts(findings, places) == ["ok"] * 6 + ["unexpected"]
    assert findings[-1].id == "X1"


def test_several_bolts_that_the_reference_lacks_are_each_in_their_own_place(pipeline):
    fewer = make_reference(pipeline, [Frame(points_of(plate(SCATTERED[:4]), 0), "mm")])
    findings = inspected(pipeline, fewer, points_of(plate(SCATTERED), 1)).all_findings
    assert verdicts(findings, SCATTERED) == ["ok"] * 4 + ["unexpected"] * 2


@pytest.mark.parametrize(
    ("turn", "lift", "limits", "verdict"),
    [
        ((6.5, 1), (0.03, 0.02), {}, "ok"),
        ((7.7, 0.9), (0.01, 0.025), {}, "unseen"),
        ((9, 1), (0.04, 0.02), {}, "loose"),
        ((9, 1), (0.04, 0.02), {"turn_deg": 12}, "ok"),
        ((9, 4), (0.04, 0.02), {}, "unseen"),
        # Under the limit, but not so far under that it rules out 10°.
        ((7.5, 1.5), (0.03, 0.02), {}, "unseen"),
        ((6, 1.5), (0.025, 0.02), {}, "ok"),
        ((0, 7), (0, 0.05), {}, "unseen"),
        # A rough turn and the lift count together, unless they disagree.
        ((0, 7), (0, 0.02), {}, "ok"),
        ((14, 4), (0.06, 0.02), {}, "loose"),
        ((20, 3), (0, 0.02), {}, "loose"),
        ((20, 4), (0, 0.02), {}, "unseen"),
        ((0, 1), (0, 0.3), {}, "unseen"),
        ((0, 1), (0.4, 0.2), {}, "unseen"),
        ((0, 1), (-0.5, 0.02), {}, "loose"),
        ((0, 1), None, {}, "unseen"),
        (None, (0, 0.02), {}, "unseen"),
        (None, (0.5, 0.02), {}, "loose"),
        (None, (0, 0.02), {"turn_deg": "off"}, "ok"),
        # On a 1.5 mm thread a flat is 0.25 mm.
        ((-4, 1), (0.23, 0.02), {}, "loose"),
        ((0, 1), (0.5, 0.02), {"lift_mm": 1}, "ok"),
        ((0, 1), (0.25, 0.02), {"turn_deg": 90}, "ok"),
        ((0, 1), (0.2, 0.08), {}, "unseen"),
        ((0, 1), (0.05, 0.09), {}, "unseen"),
        ((0, 1), (0.05, 0.04), {}, "ok"),
        ((0, 1), (0.25, 0.02), {"turn_deg": "off"}, "ok"),
    ],
)
def test_a_change_has_to_pass_its_limit_and_its_uncertainty(turn, lift, limits, verdict):
    assert judged(turn, lift, 1.5, limits).verdict == verdict


def test_a_lift_that_fits_a_flat_better_than_none_is_not_ok():
    assert judged((3.3, 1), (0.16, 0.03), 2.0).verdict == "unseen"


def test_more_noise_never_makes_a_reading_ok():
    rng, became = np.random.default_rng(0), Counter()
    for _ in range(20_000):
        thread, symmetry = rng.choice([1.0, 1.25, 2.0, 3.0]), int(rng.choice([4, 6, 12]))
        turn, lift, flats = rng.normal(0, 5), rng.normal(0, rng.choice([0.02, 0.15])), rng.choice([None, None, 0, 1])
        sure = np.exp(rng.uniform(np.log([0.3, 0.003]), np.log([3, 0.05])))
        verdicts = tuple(
            judged((turn, deg), (lift, mm), thread, symmetry=symmetry, flats=flats).verdict
            for deg, mm in (sure, sure * rng.choice([1, 1.3, 2, 5], 2))
        )
        became[verdicts] += 1
    assert (became["loose", "ok"], became["unseen", "ok"]) == (0, 0)
    assert min(became["ok", "ok"], became["ok", "unseen"], became["loose", "unseen"]) > 500


def test_rippled_noise_widens_the_uncertainty_and_raises_no_alarm(pipeline, reference):
    findings = inspected(pipeline, reference, points_of(plate(), 3, ripple=0.4)).all_findings
    assert set(verdicts(findings)) <= {"ok", "unseen"}
    assert np.std([found.lift_mm for found in findings if found.lift_mm is not None]) > 0.02


@pytest.mark.parametrize(
    ("kind", "turn"),
    [
        ("square_nut", 40),
        ("castle_nut", 20),
        ("countersunk", 20),
        ("square_head", 40),
        ("button_head", 20),
        ("twelve_point", 12),
        ("cap_nut", 20),
    ],
)
def test_each_kind_is_judged_by_its_own_symmetry_and_zones(pipeline, kind, turn):
    part, fine = plate(kind=kind, size="M16"), {"pitch": (0.35, 0.35), "triangulation_deg": 8}
    reference = make_reference(pipeline, [Frame(points_of(part, 0, **fine), "mm")], with_sites=False)
    later = points_of(changed(part, {1: (turn, 0.0), 4: None}), 1, **fine)
    findings = by_place(inspected(pipeline, reference, moved(later)).all_findings)
    assert (findings[1].verdict, findings[4].verdict) == ("loose", "missing")
    assert [findings[place].verdict for place in (0, 2, 3, 5)] == ["ok"] * 4
    assert findings[1].turn_deg == pytest.approx(turn, abs=3 * findings[1].sigma.turn_deg + 1)


def test_a_rough_turn_is_not_ok_beside_a_lift_that_says_it_is_larger():
    assert judged((4.8, 2.6), (0.078, 0.013), 2.0).verdict == "loose"
    assert judged((0.4, 2.6), (0.078, 0.013), 2.0).verdict == "ok"
