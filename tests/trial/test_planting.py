"""Planted faults, as inspection reads them, on simulated plates and vehicles."""

from collections import Counter

import numpy as np
import pytest
from inspection.plates import SCATTERED, changed, moved, plate, points_of
from inspection.vehicles import heights_of, messages, record, roll, vehicle

from boltsight.config import Config
from boltsight.errors import InputError
from boltsight.formats.arrivals import Arrival
from boltsight.formats.feed import read_arrivals
from boltsight.frame import Frame
from boltsight.inspection import load_reference, make_reference
from boltsight.reference import save_reference
from boltsight.station import Engine
from boltsight.trial import PassSource, Replayer, run_trial
from boltsight.trial.faults import PlantedFault
from boltsight.trial.schedule import Schedule

CONFIG = Config(task="inspect")
FAULTS = [
    PlantedFault("turn", 14),
    PlantedFault("turn", 4),
    PlantedFault("lift", 0.6),
    PlantedFault("lift", 0.08),
    PlantedFault("missing"),
]


def replayer_of(pipeline, reference):
    return Replayer(Engine(pipeline, {None: reference}), CONFIG)


def source_of(points, units="mm", name="scan"):
    return PassSource(name, lambda: [Arrival(Frame(points, units), 0)])


def bolts_by_place(reference):
    centers = np.array(reference.centers())[:, :2]
    return [reference.bolts[np.linalg.norm(centers - place, axis=1).argmin()] for place in SCATTERED]


@pytest.mark.parametrize("kind, units", [("hex_head", "m"), ("nut", "mm")])
def test_planted_faults_read_like_ray_cast_ones_in_any_pose(pipeline, kind, units):
    part, scale = plate(kind=kind), {"m": 1e-3, "mm": 1}[units]
    reference = make_reference(pipeline, [Frame(points_of(part, 0), "mm")])
    replayer, bolts = replayer_of(pipeline, reference), bolts_by_place(reference)
    run = replayer.as_it_is(source_of(scale * moved(points_of(part, 1)), units), [])
    passes, places = replayer.with_faults(run, {bolt.head: fault for bolt, fault in zip(bolts, FAULTS, strict=False)})
    worn = changed(part, {0: (14, None), 1: (4, None), 2: (0, 0.6), 3: (0, 0.08), 4: None})
    ray_cast = replayer.passes_of(source_of(scale * moved(points_of(worn, 1)), units))
    planted, real = ([own["scan"].by_id[bolt.id].finding for bolt in bolts] for own in (passes, ray_cast))
    assert len(places) == len(FAULTS)
    assert [each.verdict for each in planted] == ["loose", "ok", "loose", "ok", "missing", "ok"]
    assert [each.verdict for each in real] == [each.verdict for each in planted]
    assert [each.turn_deg for each in planted] == pytest.approx([each.turn_deg for each in real], abs=1.5)
    assert [each.lift_mm for each in planted] == pytest.approx([each.lift_mm for each in real], abs=0.03)


def test_a_twelve_point_head_is_taken_out_with_its_flange(pipeline):
    part = plate(kind="twelve_point", size="M16")
    reference = make_reference(pipeline, [Frame(points_of(part, 0), "mm")])
    replayer, bolts = replayer_of(pipeline, reference), [bolt for bolt in reference.bolts if bolt.head.height]
    run = replayer.as_it_is(source_of(points_of(part, 1)), [])
    passes, _ = replayer.with_faults(run, {bolt.head: PlantedFault("missing") for bolt in bolts})
    assert {passes["scan"].by_id[bolt.id].finding.verdict for bolt in bolts} == {"missing"}


def test_no_stone_is_laid_where_a_pass_shows_only_part_of_it(pipeline, reference, sound):
    spots = Schedule(reference).spots
    last = max(spots, key=lambda spot: spot.center[0])
    border = reference.to_input(last.center)[0] + last.radius / 2
    replayer = replayer_of(pipeline, reference)
    assert last in replayer.as_it_is(source_of(sound), spots).placements
    assert last not in replayer.as_it_is(source_of(sound[sound[:, 0] < border]), spots).placements


def test_a_round_leaves_most_fasteners_sound_and_all_get_each_fault(reference):
    schedule = Schedule(reference)
    rounds = [schedule.faults(number) for number in range(20)]
    assert max(sum(bolt.head in faults for bolt in reference.bolts) for faults in rounds) == 2
    for bolt in reference.bolts:
        kinds = Counter(faults[bolt.head].kind for faults in rounds if bolt.head in faults)
        assert kinds == {"turn": 2, "lift": 2, "missing": 1}
    assert list(Schedule(reference).faults(7).values()) == list(rounds[7].values())


def test_the_references_own_scans_are_refused_also_after_a_renewal(pipeline, reference, first, sound, tmp_path):
    save_reference(make_reference(pipeline, [Frame(sound, "mm")], earlier=reference), tmp_path / "plate.yaml")
    replayer = replayer_of(pipeline, load_reference(tmp_path / "plate.yaml", pipeline))
    for points in (first, sound):
        with pytest.raises(InputError, match="was made from this scan"):
            run_trial(replayer, [source_of(points)])


def test_a_copy_of_a_pass_is_refused(pipeline, reference, sound):
    with pytest.raises(InputError, match="copy: it is the same scan as scan"):
        run_trial(replayer_of(pipeline, reference), [source_of(sound), source_of(sound, name="copy")])


@pytest.fixture(scope="module")
def recorded(pipeline, tmp_path_factory):
    """A trial of two passes in one recording, in blocks of profiles. The second is faster."""
    car = vehicle()
    reference = make_reference(pipeline, [roll(car).frame()], with_sites=False)
    first, second = roll(car, 1, lead_mm=80), roll(car, 2, speed=1.2, lead_mm=20)
    sent = list(messages(heights_of(first), first))
    sent += messages(heights_of(second), second, first=len(sent), **{"pass": "B"})
    path = record(tmp_path_factory.mktemp("trial") / "day.mcap", sent)
    source = PassSource("day", lambda: read_arrivals([path], CONFIG.read_options()))
    return run_trial(replayer_of(pipeline, reference), [source], rounds=8)


def test_each_pass_of_a_recording_gets_faults_on_each_fastener(recorded):
    assert [(each.name, each.false_alarms, each.false_changes) for each in recorded.passes] == [
        ("day pass A", [], []),
        ("day pass B", [], []),
    ]
    planted = {(each.pass_name, each.id) for each in recorded.plantings if not each.spot}
    assert len(planted) >= 0.95 * 2 * len(recorded.fasteners)
    assert 0 < recorded.groups[0].turn_spread_deg < 2
    assert 0 < recorded.groups[0].lift_spread_mm < 0.05


@pytest.mark.parametrize("kind, least", [("turn", 16), ("lift", 0.5), ("missing", 0), ("stone", 20)])
def test_plain_faults_in_a_recording_raise_alarms(recorded, kind, least):
    answers = Counter(
        each.answer for each in recorded.plantings if each.fault.kind == kind and (each.fault.size or 0) >= least
    )
    assert answers["alarmed"] >= max(4, 0.9 * answers.total())


def test_small_movements_raise_none_and_lost_wires_are_not_ok(recorded):
    small = {"turn": 5, "lift": 0.15}
    answers = {each.answer for each in recorded.plantings if (each.fault.size or 1) < small.get(each.fault.kind, 0)}
    assert "ok" in answers and answers <= {"ok", "unseen"}
    locks = recorded.groups[0].faults["unlocked"]
    assert locks.alarmed and not locks.wrongly_ok
