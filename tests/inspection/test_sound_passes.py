"""A reference from several sound passes of a vehicle whose parts move, and the zones that it does not watch."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from inspection.plates import inspected
from inspection.test_changes import with_block

from boltsight.cli.main import main
from boltsight.frame import Frame
from boltsight.inspection import inspect, load_reference, make_reference
from boltsight.reference import save_reference
from boltsight_training.simulator import Scanner
from boltsight_training.simulator.bogies import random_flank, random_underside
from boltsight_training.simulator.conditions import Conditions
from boltsight_training.simulator.faults import with_cube
from boltsight_training.simulator.passes import simulate_pass

SCANNER = Scanner((0.6, 0.6), glare=0.0)
MOVING = Conditions(bogies=0.7, axles=0.7, swing=1, spin=1)
SOUND = random_underside(np.random.default_rng(0), 0, axles=1)
STONE = (30, 0)


def passed(seed, sound=SOUND, worn=None):
    return simulate_pass(np.random.default_rng(seed), sound, SCANNER, MOVING, worn=worn)


@pytest.fixture(scope="module")
def frames():
    return [passed(seed).roll.frame() for seed in range(3)]


@pytest.fixture(scope="module")
def of_three(pipeline, frames):
    return make_reference(pipeline, frames, with_sites=False)


def test_a_vehicle_that_is_deeper_than_wide_has_its_lanes_across_it(of_three):
    deep = replace(of_three, surface=of_three.surface.with_points(np.array([[0, 0, 400], [0, 0, -400]], np.float32)))
    assert (deep.across, deep.travel, deep.upright) == (0, 1, 2)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(words):
        status = main([*words.split(), "--units", "mm", "--device", "cpu"])
        out = capsys.readouterr().out
        return status, json.loads(out.splitlines()[-1]) if "--json" in words else out

    return run


def test_later_passes_store_no_fastener_again_and_move_none(pipeline, frames, of_three):
    of_one = make_reference(pipeline, frames[:1], with_sites=False)
    assert (of_three.centers(), len(of_three.later_passes)) == (of_one.centers(), 2)
    assert (of_three.surface.tiles, of_three.spacing) == (of_one.surface.tiles, of_one.spacing)


def test_screws_that_spin_are_not_stored_many_times_over(pipeline):
    flank = random_flank(np.random.default_rng(0), 0, axles=1)
    made = make_reference(pipeline, [passed(seed, flank).roll.frame() for seed in range(3)], with_sites=False)
    assert len(made.bolts) == len(flank.fasteners)


def test_a_stored_one_is_quiet_on_what_moves_and_finds_a_cube(pipeline, of_three, tmp_path):
    save_reference(of_three, tmp_path / "car.yaml")
    stored = load_reference(tmp_path / "car.yaml", pipeline)
    assert [each.tiles for each in stored.later_passes] == [each.tiles for each in of_three.later_passes]
    later = passed(4, worn=with_cube(np.random.default_rng(0), SOUND, 14))
    (cube,) = later.changes
    (change,) = inspect(pipeline, pipeline.prepare(later.roll.frame()), None, stored).changes
    assert change.center[:2] == pytest.approx(passed(0).roll.where(cube.point, cube.unit)[:2], abs=10)


def test_a_later_pass_takes_less_than_half_the_room_of_the_first(of_three):
    first, *later = (
        sum(len(tile.data) for tile in surface.tiles.values()) for surface in (of_three.surface, *of_three.later_passes)
    )
    assert max(later) < first / 2


def test_where_sound_passes_differ_is_told_and_is_not_counted_as_watched(run, first, sound):
    np.save("first", first)
    np.save("second", with_block(sound, STONE, (8, 8), 12) + np.array([4, -3, 2]))
    np.save("later", with_block(sound, STONE, (11, 6), 20))
    assert "the sound passes differ" in run("reference first.npy second.npy -o told.yaml")[1]
    made = run("reference first.npy second.npy -o part.yaml --json")[1]
    (zone,) = made["unwatched"]
    assert (zone["name"], zone["center"][:2]) == (None, pytest.approx(STONE, abs=3))
    status, result = run("inspect later.npy --reference part.yaml --json")
    assert (status, result["changes"]) == (0, [])
    assert 0.8 < result["coverage"]["surface"] <= made["watched"] < 0.95


def test_an_ignored_zone_hides_only_what_is_in_it_and_survives_a_renewal(pipeline, reference, sound, tmp_path):
    save_reference(reference, path := tmp_path / "part.yaml")
    line = 'ignored:\n  - {name: "sand pipe", center: [30, 0, 10], extent: [30, 30, 40]}'
    path.write_text(path.read_text().replace("ignored: []", line))
    save_reference(make_reference(pipeline, [Frame(sound, "mm")], earlier=load_reference(path, pipeline)), path)
    renewed = load_reference(path, pipeline)
    stony = with_block(with_block(sound, STONE, (8, 8), 12), (-30, 0), (8, 8), 12)
    (change,) = inspected(pipeline, renewed, stony).changes
    assert ([zone.name for zone in renewed.zones], change.center[0]) == (["sand pipe"], pytest.approx(-30, abs=3))
    assert len(inspected(pipeline, replace(renewed, ignored=()), stony).changes) == 2


@pytest.mark.parametrize("name", ["cover.yaml", "cover-2.yaml"])
def test_a_released_reference_is_one_of_a_single_pass(pipeline, name):
    stored = load_reference(Path(__file__).parents[1] / "released" / name, pipeline)
    assert (len(stored.surface.tiles) > 0, list(stored.later_passes), stored.zones) == (True, [], [])


def test_a_vehicle_that_is_renewed_from_several_passes_keeps_its_ids_and_learns_them(pipeline, frames, of_three):
    renewed = make_reference(pipeline, frames[::-1], earlier=of_three, with_sites=False)
    assert (list(renewed.by_id), len(renewed.later_passes)) == (list(of_three.by_id), 2)
    assert not inspect(pipeline, pipeline.prepare(passed(4).roll.frame()), None, renewed).changes


def test_a_little_that_a_whole_later_pass_shows_beyond_the_end_is_left_out(pipeline, frames):
    points = frames[0].points.reshape(-1, 3)
    first = Frame(points[points[:, 1] < np.nanmax(points[:, 1]) - 150], "mm")
    of_one, of_two = (make_reference(pipeline, each, with_sites=False) for each in ([first], [first, frames[1]]))
    assert of_two.surface.bounds.tolist() == of_one.surface.bounds.tolist()
