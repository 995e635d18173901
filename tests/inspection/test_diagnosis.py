"""What is wrong with a whole pass is told once, by its cause."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from inspection.plates import SCATTERED, changed, plate, points_of
from inspection.vehicles import heights_of, messages, record, roll, stored, vehicle, worn

from boltsight.cli.main import main
from boltsight.inspection import Seen, decide, load_reference
from boltsight.inspection.measurement import Lift, Look, Measurement, Reading
from boltsight_training.simulator.vehicles import random_vehicle

SOUND = vehicle(1600)


@pytest.fixture(scope="module")
def car(pipeline, tmp_path_factory):
    return stored(pipeline, SOUND, tmp_path_factory.mktemp("car"))


@pytest.fixture
def last_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def last_line(*words):
        main(["inspect", *map(str, words), "--units", "mm", "--device", "cpu", "--json"])
        return json.loads(capsys.readouterr().out.splitlines()[-1])

    return last_line


@pytest.fixture
def summary_of(last_line, car):
    """Of a pass in blocks of profiles, after `spoil` has had its heights."""

    def summary_of(each, spoil=lambda heights: heights, **motion):
        rolled = roll(each, 1, **{"speed": 1.1, "lead_mm": 80} | motion)
        Path("run.mcap").unlink(missing_ok=True)
        record(Path("run.mcap"), messages(spoil(heights_of(rolled)), rolled))
        return last_line("run.mcap", "--reference", car, "--only-verdicts")

    return summary_of


@pytest.fixture
def of_a_plate(last_line, first):
    def of_a_plate(points):
        np.save("before", first)
        np.save("after", points)
        return last_line("after.npy", "--reference", "before.npy")

    return of_a_plate


def told(summary):
    """Its diagnosis, its outcome, and how many alarming verdicts and changes it has."""
    alarms = sum(each["verdict"] not in ("ok", "unseen") for each in summary["inspection"]) + len(summary["changes"])
    return summary.get("diagnosis", {}).get("cause"), summary["outcome"], alarms


def by_place(result):
    found = result["inspection"]
    return [min(found, key=lambda each: np.hypot(*np.subtract(each["center"][:2], place))) for place in SCATTERED]


def test_a_sound_pass_and_one_with_faults_have_no_diagnosis(summary_of):
    assert told(summary_of(SOUND, aside_mm=45))[0] is None
    faulty = replace(SOUND, units=[*worn(replace(SOUND, units=SOUND.units[:4]))[0].units, *SOUND.units[4:]])
    assert told(summary_of(faulty)) == (None, "faults", 7)


def test_another_vehicle_of_the_type(summary_of):
    summary = summary_of(vehicle(1600, sister=1))
    assert (told(summary), summary["counts"]["ok"]) == (("other_specimen", "incomplete", 0), 0)
    assert summary["diagnosis"]["withheld"] > summary["counts"]["expected"] / 2


def test_another_vehicle_still_shows_what_it_lacks(summary_of):
    sister = vehicle(1600, sister=1)
    unit = sister.units[2]
    summary = summary_of(sister.with_unit(2, unit.with_fastener(1, unit.fasteners[1].removed())))
    assert (told(summary), summary["counts"]["missing"]) == (("other_specimen", "faults", 1), 1)


@pytest.mark.parametrize("shared_units", [0, 2])
def test_another_type(summary_of, shared_units):
    other = random_vehicle(np.random.default_rng(11), 1600, 220)
    shared = vehicle(1600, sister=1).units[:shared_units]
    units = [*shared, *(unit for unit in other.units if unit.start >= (shared[-1].end if shared else 0))]
    summary = summary_of(replace(other, units=units))
    assert (told(summary), summary["counts"]["ok"]) == (("wrong_type", "incomplete", 0), 0)


def test_profiles_that_are_upside_down(summary_of):
    assert told(summary_of(SOUND, lambda heights: 700 - heights)) == ("upside_down", "incomplete", 0)


def test_a_plate_that_is_upside_down(of_a_plate, sound):
    summary = of_a_plate(sound * (1, 1, -1) + (0, 0, 400))
    assert told(summary) == ("upside_down", "incomplete", 0)


@pytest.mark.parametrize("period", [1, 40], ids=["one profile", "a block"])
def test_a_scanner_that_freezes_for_a_moment(summary_of, period):
    def freeze(heights):
        heights[1000:1080] = np.tile(heights[1000 - period : 1000], (80 // period, 1))
        return heights

    summary = summary_of(SOUND, freeze)
    assert (told(summary)[0], summary["sound"], summary["counts"]["ok"]) == ("frozen", False, 0)


def test_a_vehicle_that_stands_is_no_frozen_scanner(summary_of):
    assert told(summary_of(SOUND, stop=0.5, standing=900))[0] is None


@pytest.mark.parametrize(
    ("columns", "lost", "noise_mm"), [((150, 260), 1.0, 0), ((0, 170), 1.0, 0), ((130, 290), 0.7, 0.6)]
)
def test_a_window_that_is_dirty_over_part_of_its_width(summary_of, columns, lost, noise_mm):
    def soil(heights):
        rng, band = np.random.default_rng(0), heights[:, slice(*columns)]
        band += rng.normal(0, noise_mm, band.shape)
        band[rng.random(band.shape) < lost] = np.nan
        return heights

    summary = summary_of(SOUND, soil)
    assert (told(summary), summary["counts"]["ok"] > 10) == (("dirty_window", "incomplete", 0), True)


def test_lifts_that_a_crust_has_moved_are_no_dirty_window(pipeline, car):
    reference, rng = load_reference(car, pipeline), np.random.default_rng(0)
    outermost = sorted(reference.bolts, key=lambda bolt: bolt.head.center[0])[:5]
    lifts = [0 if bolt in outermost else rng.choice([-0.2, 0.2]) for bolt in reference.bolts]
    measured = (Measurement("there", Reading(0, 1), 0, Lift(each, 0.1, 0, 0.095), thread_pitch=1.25) for each in lifts)
    looks = [Look(bolt.id, bolt.head, each) for bolt, each in zip(reference.bolts, measured, strict=True)]
    verdicts = decide(Seen(looks), reference, "outside")
    assert (verdicts.diagnosis, verdicts.counts["unseen"] > 0.8 * len(looks)) == (None, True)


@pytest.mark.parametrize("scale", [0.96, 0.98, 1.02])
def test_a_drifted_height_scale_hides_no_lift_and_feigns_none(summary_of, scale):
    units = [unit.with_fastener(1, unit.fasteners[1].loosened(0, 0.4)) for unit in SOUND.units]
    summary = summary_of(replace(SOUND, units=units), lambda heights: scale * heights)
    assert told(summary)[:2] == ("height_scale", "faults")
    lifted = [each for each in summary["inspection"] if each["verdict"] == "loose" or each["lift_mm"] > 0.2]
    assert [abs(each["lift_mm"] - 0.4) < 3 * each["sigma"]["lift_mm"] for each in lifted] == [True] * len(units)
    # Where a seat has steps, the scale also blurs the lift.
    assert sorted(each["verdict"] for each in lifted)[:-2] == ["loose"] * (len(units) - 2)
    assert "ok" not in [each["verdict"] for each in lifted]
    assert f"{scale - 1:+.1%}" in summary["warning"]
    assert summary["counts"]["ok"] >= 0.9 * (summary["counts"]["expected"] - len(units))


def test_on_a_plate_with_a_low_scale_only_the_lifted_head_is_loose(of_a_plate):
    result = of_a_plate(points_of(changed(plate(), {2: (0, 0.5)}), 1) * (1, 1, 0.97))
    assert [each["verdict"] for each in by_place(result)] == ["ok", "ok", "loose", "ok", "ok", "ok"]
    assert told(result)[0] == "height_scale"


@pytest.mark.parametrize("lifted", [5, 6])
def test_equal_heads_that_have_all_risen_do_not_pass_for_a_scale(of_a_plate, lifted):
    result = of_a_plate(points_of(changed(plate(), dict.fromkeys(range(lifted), (0, 0.4))), 1))
    assert "ok" not in [each["verdict"] for each in by_place(result)[:lifted]]
    assert result["outcome"] != "sound"
