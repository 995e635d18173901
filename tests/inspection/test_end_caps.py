"""Screws that spin with an axle, on simulated flanks of a bogie."""

import json
import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from inspection.vehicles import SCANNER, heights_of, inspected, messages, record, roll, vehicle

from boltsight.cli.main import main
from boltsight.inspection import inspect, load_reference, make_reference
from boltsight.reference import save_reference
from boltsight_training.simulator.bogies import random_flank
from boltsight_training.simulator.conditions import Conditions
from boltsight_training.simulator.passes import STEADY, simulate_pass
from boltsight_training.vehicle_study import enrolled

ROLLING = Conditions(axles=0.5, spin=1)


def flank(seed=0, **options):
    return random_flank(np.random.default_rng(seed), 0, axles=1, **options)


def rolled(sound, seed, faults=None, **motion):
    """By a screw's place, `faults` has its turn, or None for one that is lost."""
    at, unit = next((at, unit) for at, unit in enumerate(sound.units) if unit.axle and unit.fasteners)
    for place, turn in (faults or {}).items():
        screw = unit.fasteners[place]
        unit = unit.with_fastener(place, screw.loosened(turn) if turn else screw.removed())
    rng, worn = np.random.default_rng(seed), sound.with_unit(at, unit)
    return simulate_pass(rng, sound, SCANNER, ROLLING, worn=worn, motion=replace(STEADY, **motion)).roll


def made_from(pipeline, sound, seeds, **how):
    return make_reference(pipeline, [rolled(sound, seed).frame() for seed in seeds], with_sites=False, **how)


def on_the_cap(reference, findings):
    (screws,) = reference.screws.values()
    ids = {screw.id for screw in screws}
    return {each.id: each.verdict for each in findings if each.id in ids}


@pytest.fixture(scope="module")
def stored(pipeline, tmp_path_factory):
    path = tmp_path_factory.mktemp("flank") / "flank.yaml"
    save_reference(made_from(pipeline, flank(), [0]), path)
    return path


@pytest.fixture(scope="module")
def wagon(pipeline, stored):
    return load_reference(stored, pipeline)


def test_one_pass_shows_the_cap_and_the_size_of_its_wheel(wagon):
    (cap,) = wagon.caps
    assert (cap.count, cap.radius, abs(1 / cap.rolling)) == (4, pytest.approx(48, abs=1), pytest.approx(380, rel=0.1))
    assert [(screw.head.size, screw.measured) for screw in wagon.screws[cap]] == [("M16", True)] * 4
    assert len(wagon.bolts) == len(flank().fasteners)


def test_bolts_that_stand_still_are_no_cap(pipeline):
    assert not make_reference(pipeline, [roll(vehicle(1600), wobble=0.15).frame()], with_sites=False).caps


@pytest.mark.parametrize(("seed", "motion"), [(1, {}), (2, {"backward": True}), (3, {"turned": True, "speed": 1.3})])
def test_a_sound_cap_is_quiet_at_any_rotation(pipeline, wagon, seed, motion):
    inspection = inspected(pipeline, wagon, rolled(flank(), seed, **motion))
    assert list(on_the_cap(wagon, inspection.all_findings).values()) == ["ok"] * 4
    assert {each.verdict for each in inspection.all_findings} - {"unseen"} == {"ok"}
    # The holes in the wheel's web spin too, which one sound pass cannot show.
    axle = wagon.to_input(wagon.caps[0].center)
    assert [each for each in inspection.changes if math.dist(each.center, axle) < 150] == []


@pytest.mark.parametrize(("fault", "verdict"), [(None, "missing"), (20, "loose")])
def test_a_fault_keeps_its_screws_id_at_any_rotation(pipeline, wagon, fault, verdict):
    said = [
        on_the_cap(wagon, inspected(pipeline, wagon, rolled(flank(), seed, {1: fault})).findings) for seed in (4, 5)
    ]
    assert (said[0], Counter(said[0].values())) == (said[1], {"ok": 3, verdict: 1})


def test_one_sound_screw_of_three_is_known_by_its_loose_neighbour(pipeline):
    three = next(each for each in map(flank, range(20)) if any(u.axle and len(u.fasteners) == 3 for u in each.units))
    made = made_from(pipeline, three, [0])
    findings = inspected(pipeline, made, rolled(three, 1, {0: None, 1: 100})).findings
    assert sorted(on_the_cap(made, findings).values()) == ["loose", "missing", "ok"]


def test_another_wheelset_is_never_ok(pipeline, wagon):
    turns = {0: 17, 1: 26, 2: 41, 3: 33}
    assert "ok" not in on_the_cap(wagon, inspected(pipeline, wagon, rolled(flank(), 6, turns)).all_findings).values()


def test_a_cap_that_gives_no_return_is_unseen(pipeline, wagon):
    frame = rolled(flank(), 0).frame()
    is_beside = np.hypot(*(frame.points[:, :2] - wagon.to_input(wagon.caps[0].center)[:2]).T) > 125
    findings = inspect(pipeline, pipeline.prepare(replace(frame, points=frame.points[is_beside])), None, wagon)
    assert list(on_the_cap(wagon, findings.all_findings).values()) == ["unseen"] * 4


def test_a_cap_is_whole_however_the_profiles_come(stored, tmp_path, capsys):
    later = rolled(flank(), 7, {2: None})
    record(tmp_path / "run.mcap", messages(heights_of(later), later, rows=90))
    main(["inspect", str(tmp_path / "run.mcap"), "--reference", str(stored), "--only-verdicts", "--json"])
    counts = json.loads(capsys.readouterr().out.splitlines()[-1])["counts"]
    assert (counts["missing"], counts["loose"], counts["unexpected"]) == (1, 0, 0)


def test_a_sister_enrols_its_own_screws(pipeline, wagon):
    sister = flank(sister=1)
    own, _ = enrolled(pipeline, wagon, [rolled(sister, 8).frame()])
    findings = inspected(pipeline, own, rolled(sister, 9, {0: 20})).findings
    assert Counter(on_the_cap(own, findings).values()) == {"ok": 3, "loose": 1}


def test_a_renewal_keeps_the_cap_and_its_ids(pipeline, wagon):
    renewed = made_from(pipeline, flank(), [10], earlier=wagon)
    assert renewed.by_id.keys() == wagon.by_id.keys()
    later = rolled(flank(), 4, {1: 20})
    before, after = (on_the_cap(each, inspected(pipeline, each, later).findings) for each in (wagon, renewed))
    assert before == after


def test_screws_behind_a_guard_are_listed_learnt_from_further_passes_and_unseen(pipeline):
    guarded = flank(4, guarded=0.25)
    (first,) = made_from(pipeline, guarded, [0]).screws.values()
    assert (len(first), all(screw.measured for screw in first)) == (6, False)
    made = made_from(pipeline, guarded, range(5))
    assert [screw.measured for screws in made.screws.values() for screw in screws] == [True] * 6
    passes = (inspected(pipeline, made, rolled(guarded, seed)).all_findings for seed in (1, 4, 6, 7, 8, 12))
    said = Counter(verdict for findings in passes for verdict in on_the_cap(made, findings).values())
    assert (said.keys(), said["ok"] >= 18) == ({"ok", "unseen"}, True)
