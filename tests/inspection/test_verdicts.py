from dataclasses import replace

import numpy as np
import pytest
from inspection.plates import SCATTERED, by_place, changed, inspected, moved, plate, points_of, verdicts, without

from boltsight.frame import Frame
from boltsight.inspection import make_reference
from boltsight.inspection.evidence import Lift, Reading
from boltsight.inspection.verdicts import judge
from boltsight.reference import Limits
from boltsight_training.simulator import pose
from boltsight_training.simulator.solids import box, cylinder


@pytest.mark.parametrize("kind", ["hex_head", "nut", "socket_cap"])
def test_each_change_gets_its_verdict_and_its_size(pipeline, kind):
    part = plate(kind=kind, size="M16")
    reference = make_reference(pipeline, [Frame(points_of(part, 0), "mm")], with_sites=False)
    later = changed(part, {0: (-14, None), 1: (0, 0.6), 2: None, 3: (360, None)})
    findings = inspected(pipeline, reference, moved(points_of(later, 1))).all_findings
    assert verdicts(findings) == ["loose", "loose", "missing", "loose", "ok", "ok"]
    measured = [found for found in by_place(findings) if found.verdict != "missing"]
    assert [found.turn_deg for found in measured] == pytest.approx([-14, 0, 0, 0, 0], abs=3)
    assert [found.lift_mm for found in measured] == pytest.approx([-0.078, 0.6, 2, 0, 0], abs=0.06)
    assert all(0 < found.sigma.turn_deg < 3 and 0 < found.sigma.lift_mm < 0.06 for found in measured)
    assert ("along its stud" in measured[2].reason) == (kind == "nut")


def test_a_whole_flat_is_caught_by_its_lift_though_that_is_under_the_limit(pipeline):
    part = plate(size="M8")
    reference = make_reference(pipeline, [Frame(points_of(part, 0, pitch=(0.4, 0.4)), "mm")], with_sites=False)
    later = points_of(changed(part, {0: (60, None), 1: (3, None), 2: (0, 0.07)}), 1, pitch=(0.4, 0.4))
    findings = inspected(pipeline, reference, later).all_findings
    assert verdicts(findings) == ["loose"] + ["ok"] * 5
    assert by_place(findings)[0].lift_mm < 0.3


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
        pipeline, reference, moved(points_of(changed(plate(), dict.fromkeys(range(3), (22, None))), 1))
    )
    assert (verdicts(inspection.findings), inspection.warning) == (["loose"] * 3 + ["ok"] * 3, None)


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


def test_a_bolt_that_the_reference_lacks_is_unexpected(pipeline, reference):
    places = [*SCATTERED, (-28, 0)]
    findings = inspected(pipeline, reference, moved(points_of(plate(places), 1))).all_findings
    assert verdicts(findings, places) == ["ok"] * 6 + ["unexpected"]
    assert findings[-1].id == "X1"


@pytest.mark.parametrize(
    ("turn", "lift", "limits", "verdict"),
    [
        ((7, 1), (0.03, 0.02), {}, "ok"),
        ((9, 1), (0.04, 0.02), {}, "loose"),
        ((9, 1), (0.04, 0.02), {"turn_deg": 12}, "ok"),
        ((9, 4), (0.04, 0.02), {}, "unseen"),
        ((0, 7), (0, 0.02), {}, "unseen"),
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
        ((0, 1), (0.2, 0.08), {}, "ok"),
        ((0, 1), (0.25, 0.02), {"turn_deg": "off"}, "ok"),
    ],
)
def test_a_change_has_to_pass_its_limit_and_its_uncertainty(turn, lift, limits, verdict):
    assert judge(turn and Reading(*turn), Lift(lift and Reading(*lift)), 1.5, Limits(**limits)).verdict == verdict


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
        pytest.param("square_head", 40, marks=pytest.mark.xfail(reason="the first scan misses one of the six")),
        pytest.param("button_head", 20, marks=pytest.mark.xfail(reason="a dome's recess can give a wrong angle")),
    ],
)
def test_each_kind_is_judged_by_its_own_symmetry_and_zones(pipeline, kind, turn):
    part, fine = plate(kind=kind, size="M16"), {"pitch": (0.35, 0.35), "triangulation_deg": 8}
    reference = make_reference(pipeline, [Frame(points_of(part, 0, **fine), "mm")], with_sites=False)
    later = points_of(changed(part, {1: (turn, 0.0), 4: None}), 1, **fine)
    findings = by_place(inspected(pipeline, reference, moved(later)).all_findings)
    assert (findings[1].verdict, findings[4].verdict) == ("loose", "missing")
    # A small recess or a slotted crown gives a rough angle, which may be too rough to say `ok`.
    assert sorted(findings[place].verdict for place in (0, 2, 3, 5)) in (["ok"] * 4, ["ok"] * 3 + ["unseen"])
    assert findings[1].turn_deg == pytest.approx(turn, abs=3 * findings[1].sigma.turn_deg + 1)
