"""Properties of the measurement model, from the readings and from whole scans."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from inspection.plates import inspected, plate, points_of
from inspection.vehicles import SCANNER, roll, vehicle

from boltsight.frame import Frame
from boltsight.inspection import Fusion, Seen, decide, inspect, make_reference
from boltsight.inspection.measurement import Lift, Look, Measurement, Reading
from boltsight.inspection.verdicts.fastener import judge
from boltsight.reference import Limits
from boltsight.reference.heads import within_a_flat
from boltsight.result import ALARMS
from boltsight_training.simulator import random_part, random_scanner, scan
from boltsight_training.simulator.vehicles import random_vehicle


def random_measurement(rng):
    turn_sigma, lift_sigma = np.exp(rng.uniform(np.log([0.3, 0.003]), np.log([3, 0.05])))
    return Measurement(
        "there",
        Reading(rng.normal(0, 5), turn_sigma),
        rng.choice([None, None, 0, 1]),
        Lift(rng.normal(0, rng.choice([0.02, 0.15])), lift_sigma),
        misregistered=rng.choice([0, 0, 0, 0.02]),
        symmetry=int(rng.choice([2, 4, 6, 12])),
        thread_pitch=rng.choice([None, 1.0, 1.25, 2.0, 3.0]),
    )


def test_no_kind_of_uncertainty_moves_a_verdict_toward_ok():
    rng, became = np.random.default_rng(0), Counter()
    for _ in range(20_000):
        sure, limits = random_measurement(rng), Limits(turn_deg=rng.choice([5.0, 8.0, 8.0, 70.0]))
        by_turn, by_lift, by_place = rng.choice([1, 1.3, 2, 5], 3)
        unsure = replace(
            sure,
            turn=replace(sure.turn, sigma=by_turn * sure.turn.sigma),
            lift=replace(sure.lift, sigma=by_lift * sure.lift.sigma),
            misregistered=by_place * sure.misregistered,
        )
        became[judge(sure, limits).verdict, judge(unsure, limits).verdict] += 1
    assert (became["loose", "ok"], became["unseen", "ok"]) == (0, 0)
    assert min(became["ok", "ok"], became["ok", "unseen"], became["loose", "unseen"]) > 500


def test_honest_readings_of_the_least_faults_are_seldom_ok_and_of_sound_heads_never_loose():
    rng, said = np.random.default_rng(1), Counter()
    for _ in range(10_000):
        like = replace(random_measurement(rng), flats=None, misregistered=0.0)
        for state, turn, lift in ("sound", 0, 0), ("turned", 10, (like.thread_pitch or 0) / 36), ("lifted", 0, 0.4):
            turned = replace(like.turn, value=rng.normal(turn, like.turn.sigma))
            lifted = replace(like.lift, value=rng.normal(lift, like.lift.sigma))
            said[state, judge(replace(like, turn=turned, lift=lifted), Limits()).verdict] += 1
    assert said["sound", "loose"] <= 1
    assert said["turned", "ok"] + said["lifted", "ok"] < 10_000 / 160
    assert said["sound", "ok"] > 8000


def test_a_turn_and_a_lift_that_both_fit_a_fault_better_than_none_are_not_ok():
    measured = Measurement("there", Reading(5.5, 1.7), lift=Lift(0.065, 0.012), thread_pitch=2.0)
    assert judge(measured, Limits()).verdict != "ok"
    assert judge(replace(measured, lift=Lift(0.03, 0.012)), Limits()).verdict == "ok"


def test_a_rough_turn_is_no_alarm_without_a_lift():
    rough = Measurement("there", Reading(27, 4.2), lift=Lift(0.0, 0.02), thread_pitch=2.0)
    assert [judge(replace(rough, lift=Lift(lift, 0.02)), Limits()).verdict for lift in (0, 0.15)] == ["unseen", "loose"]


def test_a_turn_that_its_lift_contradicts_needs_more_evidence():
    turned = Measurement("there", Reading(9.8, 2.1), thread_pitch=2.0)
    said = [judge(replace(turned, lift=Lift(lift, 0.009)), Limits()).verdict for lift in (0, 0.05)]
    assert said == ["unseen", "loose"]


def test_where_its_place_is_in_doubt_a_risen_head_is_loose_and_a_sunk_one_unseen():
    said = [
        judge(Measurement("there", Reading(0, 3), lift=Lift(lift, 0.06), misregistered=doubt), Limits()).verdict
        for lift, doubt in ((0.5, 0.12), (-0.5, 0.12), (-0.5, 0.003))
    ]
    assert said == ["loose", "unseen", "loose"]


@pytest.mark.parametrize("hand", [1, -1])
@pytest.mark.parametrize("degrees", [14, 35, 60, 100, 250])
def test_a_loosening_reads_as_one_on_a_thread_of_either_hand(hand, degrees):
    turn = Reading(float(within_a_flat(hand * degrees, 6)), 0.8)
    measured = Measurement("there", turn, lift=Lift(2 * degrees / 360, 0.01), thread_pitch=2.0)
    judgement = judge(measured, Limits())
    assert (judgement.verdict, judgement.turn.value) == ("loose", pytest.approx(degrees, abs=1))


def test_a_lift_that_is_lost_in_its_noise_leaves_a_turn_its_sign():
    for lift in (0.01, -0.01, -0.03):
        judgement = judge(Measurement("there", Reading(6, 1.3), lift=Lift(lift, 0.014), thread_pitch=1.75), Limits())
        assert judgement.turn.value > 4


def test_a_reference_that_was_recorded_backward_gives_turns_their_right_sign(pipeline):
    sound = vehicle()
    mirrored = make_reference(pipeline, [roll(sound, backward=True).frame()], with_sites=False)
    unit = sound.units[0]
    for place, degrees in enumerate((15, 40, -20)):
        unit = unit.with_fastener(place, unit.fasteners[place].loosened(degrees))
    findings = inspect(pipeline, pipeline.prepare(roll(sound.with_unit(0, unit), 1).frame()), None, mirrored).findings
    turns = sorted(each.turn_deg for each in findings if each.verdict == "loose")
    assert turns == pytest.approx([-20, 15, 40], abs=3)


def test_two_rough_looks_are_fused_and_claim_no_more_than_the_better(reference):
    bolt, fusion = reference.bolts[0], Fusion(reference)
    for turn, sensor in (Reading(3.0, 1.0), "left"), (Reading(0.0, 2.0), "right"), (Reading(3.0, 1.0), "left"):
        fusion.add(Seen([Look(bolt.id, bolt.head, Measurement("there", turn, lift=Lift(0, 0.02), sensor=sensor))]))
    (found,) = decide(fusion.seen, reference).findings
    assert (len(fusion.seen.looks), found.turn_deg, found.sigma.turn_deg) == (2, pytest.approx(2.4), 1.0)


@pytest.mark.parametrize("seed", range(8))
def test_a_part_against_its_own_scan_has_no_alarm(pipeline, seed):
    rng = np.random.default_rng(seed)
    part = random_part(rng, ("plate", "cover", "flange", "housing")[seed % 4], size="M12", plain=seed < 4)
    points = scan(part, random_scanner(rng, part.width, 0.6, 0.06), rng).points
    inspection = inspected(pipeline, make_reference(pipeline, [Frame(points, "mm")], with_sites=False), points)
    assert inspection.findings
    assert ({each.verdict for each in inspection.findings} & set(ALARMS), list(inspection.changes)) == (set(), [])


@pytest.mark.parametrize("seed", range(3))
def test_a_vehicle_against_its_own_scan_has_no_alarm(pipeline, seed):
    each, glaring = random_vehicle(np.random.default_rng(seed), 1000), replace(SCANNER, glare=0.01)
    frame = roll(each, seed, glaring, wobble=0.05, sway_mm=2, bounce_mm=1).frame()
    inspection = inspect(pipeline, pipeline.prepare(frame), None, make_reference(pipeline, [frame], with_sites=False))
    said = Counter(finding.verdict for finding in inspection.all_findings)
    assert (said.keys() - {"unseen"}, list(inspection.changes), inspection.warning) == ({"ok"}, [], None)


def test_more_noise_in_a_scan_never_makes_a_faulty_head_ok(pipeline, reference):
    part = plate()
    for place, (turn, lift) in enumerate([(10, None), (-10, None), (0, 0.4), (60, None)]):
        part = part.with_fastener(place, part.fasteners[place].loosened(turn, lift))
    for noise in (0.03, 0.1, 0.2, 0.4):
        findings = inspected(pipeline, reference, points_of(part, 1, noise=noise, ripple=noise / 2)).all_findings
        sound = [each.T_part_top[:2, 3] for each in part.fasteners[4:]]
        for found in (each for each in findings if each.verdict == "ok"):
            assert np.linalg.norm(np.subtract(sound, found.center[:2]), axis=1).min() < 2
