"""What a pass's other heads, and a reference's other passes, tell of a fastener's readings."""

from dataclasses import replace

import numpy as np
import pytest
from inspection.plates import changed, inspected, plate, points_of

from boltsight.frame import Frame
from boltsight.inspection import load_reference, make_reference
from boltsight.inspection.building.repeatability import SoundReadings
from boltsight.inspection.measurement import Lift, Look, Measurement, Reading
from boltsight.inspection.measurement.angles import angle_evidence
from boltsight.inspection.measurement.lift_scatter import with_pooled_scatter
from boltsight.reference import save_reference


def dirty(lifts, surface_sigma=0.1):
    return [Measurement("there", Reading(0, 1), lift=Lift(each, surface_sigma, 10, surface_sigma)) for each in lifts]


@pytest.mark.parametrize("scatter", [0.04, 0.1, 0.2])
def test_neighbours_show_how_far_dirt_has_moved_the_lifts(scatter):
    pooled = with_pooled_scatter(dirty(np.random.default_rng(0).normal(0, scatter, 400)))
    assert np.median([each.lift.sigma for each in pooled]) == pytest.approx(scatter, rel=0.25)


def test_heads_that_have_risen_do_not_excuse_each_other():
    lifts = np.random.default_rng(1).normal(0, 0.03, 60)
    lifts[::6] += 0.5
    assert max(each.lift.sigma for each in with_pooled_scatter(dirty(lifts))) < 0.06


def test_a_clean_head_among_dirty_ones_never_gets_a_narrower_lift_than_its_noise():
    clean = Measurement("there", Reading(0, 1), lift=Lift(0, 0.08, 10, 0.0))
    assert with_pooled_scatter([clean, *dirty(np.zeros(50))])[0].lift.sigma >= 0.08


def taught(head, *measurements):
    readings = SoundReadings()
    readings.add(Look("", head, each) for each in measurements)
    return readings.taught(head)


def turns(*degrees):
    return [Measurement("there", Reading(each, 1.5)) for each in degrees]


def test_sound_passes_take_out_the_stored_scans_own_error(reference):
    head = taught(reference.bolts[0].head, *turns(2, 3, 2.5))
    assert (head.usual_turn_deg, head.turn_scatter_deg) == (pytest.approx(1.875), 0)


def test_one_misread_pass_teaches_nothing_and_two_are_told(reference):
    bolt = reference.bolts[0]
    once = taught(bolt.head, *turns(0, 25, 0), Measurement("hole"))
    assert (once.usual_turn_deg, once.turn_scatter_deg, replace(bolt, head=once).lack) == (0, 0, None)
    twice = taught(bolt.head, *turns(0, 25, 24))
    assert (twice.usual_turn_deg, "its angle differs" in replace(bolt, head=twice).lack) == (0, True)


def test_a_head_that_sound_passes_show_elsewhere_is_unseen_and_raises_no_alarm(pipeline, tmp_path):
    parts = [plate(), changed(plate(), {1: None, 2: (20, 0)}), changed(plate(), {1: None, 2: (-22, 0)})]
    frames = [Frame(points_of(part, seed), "mm") for seed, part in enumerate(parts)]
    save_reference(make_reference(pipeline, frames, with_sites=False), tmp_path / "part.yaml")
    learnt = load_reference(tmp_path / "part.yaml", pipeline)
    lacking = {bolt.id for bolt in learnt.bolts if bolt.lack}
    findings = inspected(pipeline, learnt, points_of(parts[1], 5)).findings
    assert len(lacking) == 2
    assert [each.verdict for each in findings] == ["unseen" if each.id in lacking else "ok" for each in findings]


@pytest.mark.parametrize(("sigma", "symmetry", "lift"), [(0.5, 6, 0), (3, 12, 0), (9, 12, 0), (1, 6, 0.6)])
def test_angles_at_random_give_no_evidence_on_average(sigma, symmetry, lift):
    like = Measurement("there", lift=Lift(lift, 0.02), symmetry=symmetry, thread_pitch=2.0)
    angles = np.linspace(-180, 180, 720, endpoint=False) / symmetry
    odds = np.exp([angle_evidence(replace(like, turn=Reading(each, sigma))) for each in angles])
    assert 0.9 < odds.mean() < 1.001


def test_a_head_that_has_gone_along_its_thread_is_known_again():
    loosened = Measurement("there", Reading(-16, 1), lift=Lift(2.5 * 104 / 360, 0.02), thread_pitch=2.5)
    assert angle_evidence(loosened) > 0 > angle_evidence(replace(loosened, lift=Lift(0, 0.02)))
