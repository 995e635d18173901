"""The truth about a simulated pass, held against its scan."""

from dataclasses import fields, replace

import numpy as np
import pytest
from numpy.random import default_rng

from boltsight_training.simulator import Scanner
from boltsight_training.simulator.bogies import random_flank, random_underside
from boltsight_training.simulator.conditions import CALM, EVERYDAY, Conditions
from boltsight_training.simulator.faults import with_bar, with_cube, with_faults
from boltsight_training.simulator.passes import simulate_pass
from boltsight_training.simulator.rolling import Motion

PERFECT = Scanner((1.0, 1.0), triangulation_deg=8, noise=0, dropout=0, glare=0, strays=0, grazing_deg=90)
MOVING = Conditions(bogies=1, axles=1, swing=1, spin=1)


@pytest.fixture(scope="module")
def underside():
    return random_underside(default_rng(0), 0, axles=1)


@pytest.fixture(scope="module")
def flank():
    return random_flank(default_rng(1), 0, axles=1)


class Scanned:
    def __init__(self, sound, conditions=CALM, seed=0, worn=None, **motion):
        self.truth = simulate_pass(default_rng(seed), sound, PERFECT, conditions, worn=worn, motion=Motion(**motion))
        self.heights = np.concatenate(list(self.truth.roll.blocks()))

    def at(self, points):
        """The heights under points of the scan."""
        columns, rows = np.rint((np.asarray(points) - self.truth.roll.offset)[..., :2]).astype(int).T
        return self.heights[rows, columns]

    def hex_heads(self):
        pairs = zip(self.truth.fasteners, self.truth.sound.fasteners, strict=True)
        return [true for true, fastener in pairs if fastener.kind == "hex_head"]


def end_cap(vehicle):
    return next((place, unit) for place, unit in enumerate(vehicle.units) if unit.axle and unit.fasteners)


@pytest.mark.parametrize("view", ["underside", "flank"])
@pytest.mark.parametrize("motion", [{}, {"speed": 1.3, "backward": True, "turned": True, "lean_deg": 0.5}])
def test_heads_that_ride_and_spin_are_where_the_truth_says(view, motion, request):
    sound = request.getfixturevalue(view)
    scanned = Scanned(sound, MOVING, seed=3, lead_mm=20, **motion)
    at_rest = simulate_pass(default_rng(3), sound, PERFECT, motion=scanned.truth.motion)
    moved = [
        np.linalg.norm(a.center - b.center) for a, b in zip(scanned.truth.fasteners, at_rest.fasteners, strict=True)
    ]
    assert np.count_nonzero(np.array(moved) > 3) >= 8

    heads = scanned.hex_heads()
    centers = np.array([each.center for each in heads if each.in_view == 1])
    assert len(centers) >= 4
    about = [(0, 0, 0), (5, 0, 0), (-5, 0, 0), (0, 4, 0), (0, -4, 0)]
    errors = np.array([scanned.at(centers + aside) - centers[:, 2] for aside in about])
    # Lettering and dishes are up to 0.6 mm deep, and now and then cast a shadow.
    assert np.nanmax(abs(errors)) < 0.7
    assert np.isfinite(errors).mean() > 0.95


def test_rolling_stretches_an_end_cap_toward_the_rail_and_squeezes_it_above(flank):
    place, cap = end_cap(flank)
    truth = simulate_pass(default_rng(0), flank, PERFECT, Conditions(spin=1), motion=Motion())
    axle, hub = truth.vehicle.units[place].axle, cap.axle.T_vehicle_axle[:3, 3]
    at_the_hub = np.linalg.inv(axle.spins(hub[1:2])[0])
    for down in (-50, 50):
        ends = [(at_the_hub @ (hub[0] + down, hub[1] + y, 0, 1))[:3] for y in (-20, 20)]
        first, second = (truth.roll.where(end, place) for end in ends)
        assert second[1] - first[1] == pytest.approx(40 / (1 - down / axle.wheel_radius), abs=0.6)


def test_a_guard_hides_other_screws_in_each_pass():
    guarded = random_flank(default_rng(1), 0, axles=1, guarded=0.5)
    hidden = set()
    for seed in (2, 3):
        scanned = Scanned(guarded, MOVING, seed)
        screws = [each for each in scanned.truth.fasteners if each.spins]
        behind = [each for each in screws if each.in_view == 0]
        assert 0 < len(behind) < len(screws)
        assert all(scanned.at(each.center) > each.center[2] + 5 for each in behind)
        hidden.add(tuple(each.place for each in behind))
    assert len(hidden) > 1


def test_faults_on_an_end_cap_are_in_the_truth_and_in_the_scan(flank):
    place, cap = end_cap(flank)
    cap = replace(cap, locks={}).with_fastener(0, cap.fasteners[0].removed())
    cap = cap.with_fastener(2, cap.fasteners[2].loosened(360))
    sound, worn = Scanned(flank, MOVING), Scanned(flank, MOVING, worn=flank.with_unit(place, cap))
    screws = [each for each in worn.truth.fasteners if each.spins]
    assert [each.verdict for each in screws] == ["missing", "unlocked", "loose", "unlocked"]
    assert sum(each.verdict != "ok" for each in worn.truth.fasteners) == 4
    assert worn.at(screws[0].center) < screws[0].center[2] - 15
    assert worn.at(screws[2].center) - sound.at(screws[2].center) == pytest.approx(screws[2].lift_mm, abs=0.01)
    assert screws[2].lift_mm == cap.fasteners[2].size.thread_pitch


def test_the_scan_changes_where_the_truth_lists_a_change_and_nowhere_else(underside):
    rng = default_rng(0)
    worn = with_bar(rng, with_faults(rng, with_cube(rng, underside, 14), fasteners=0, things=1))
    before, after = Scanned(underside, MOVING), Scanned(underside, MOVING, worn=worn)
    changes = after.truth.changes
    assert {each.what for each in changes if each.in_view} == {"cover", "stone", "cube", "bar"}
    rows, columns = np.nonzero(abs(after.heights - before.heights) > 0.01)
    unexplained = np.column_stack([columns + after.truth.roll.offset[0], rows])
    for change in changes:
        unexplained = unexplained[np.linalg.norm(unexplained - change.center[:2], axis=1) > change.reach_mm + 1]
        rise = after.at(change.center) - before.at(change.center)
        assert not change.in_view or (rise > 8 if change.change == "added" else rise < -8)
        assert change.what != "cube" or rise == pytest.approx(14, abs=0.01)
    assert len(unexplained) == 0


def test_a_cube_that_fits_nowhere_is_refused(underside):
    with pytest.raises(ValueError, match="room for a cube of 200 mm"):
        with_cube(default_rng(0), underside, 200)


def crust_on_a_head(sound, place, conditions, seed, turn_deg=0):
    """The dirt's thickness at points that are fixed to the top of a unit's first head."""
    unit = sound.units[place]
    head = unit.fasteners[0].loosened(turn_deg)
    worn = sound.with_unit(place, unit.with_fastener(0, head))
    dirty, clean = (Scanned(sound, each, seed, worn) for each in (conditions, replace(conditions, dirt=0)))
    on_top = [(head.T_part_top @ (x, y, 0, 1))[:3] for x in range(-5, 6) for y in range(-5, 6)]
    points = [dirty.truth.roll.where(point, place) for point in on_top]
    return dirty.at(points) - clean.at(points)


def test_dirt_rides_and_turns_with_a_head_until_a_wash(underside):
    place = next(at for at, unit in enumerate(underside.units) if len(unit.joints) == 2 and len(unit.fasteners) == 4)
    dirty = replace(MOVING, dirt=1)
    first = crust_on_a_head(underside, place, dirty, seed=0)
    turned = crust_on_a_head(underside, place, dirty, seed=0, turn_deg=100)
    after_a_wash = crust_on_a_head(underside, place, replace(dirty, washes=1), seed=0)
    assert np.corrcoef(first, turned)[0, 1] > 0.8
    assert np.corrcoef(first, after_a_wash)[0, 1] < 0.6


def test_most_of_the_crust_stays_from_pass_to_pass_and_a_wash_takes_it_off(underside):
    clean = Scanned(underside).heights
    first, second = (Scanned(underside, Conditions(dirt=1), seed).heights - clean for seed in (0, 1))
    seen = np.isfinite(first + second)
    assert 0.35 < first[seen].mean() < 0.65
    assert 0.4 < np.corrcoef(first[seen], second[seen])[0, 1] < 0.85
    np.testing.assert_array_equal(Scanned(underside, Conditions(dirt=1, grease=1, wash=1)).heights, clean)


@pytest.fixture(scope="module")
def calm(underside):
    return Scanned(underside).heights


@pytest.mark.parametrize("name", [each.name for each in fields(Conditions) if "wash" not in each.name])
def test_each_condition_changes_the_scan_by_itself_and_makes_no_fault(name, underside, calm):
    scanned = Scanned(underside, Conditions(**{name: 1}))
    rows = min(len(calm), len(scanned.heights))
    assert np.count_nonzero(abs(scanned.heights[:rows] - calm[:rows]) > 0.2) > 200
    assert {each.verdict for each in scanned.truth.fasteners} == {"ok"}
    assert {each.what for each in scanned.truth.changes} == {name} & {"snow", "ice"}


def test_speeds_span_their_range(underside):
    rng = default_rng(0)
    speeds = [simulate_pass(rng, underside, PERFECT, Conditions(speed=1)).motion.speed for _ in range(60)]
    assert 0.4 <= min(speeds) < 0.5
    assert 1.7 < max(speeds) <= 2


def test_a_pass_is_the_same_each_time_that_it_is_read(flank):
    scanned = Scanned(flank, replace(EVERYDAY, rain=1, snow=1, ice=1))
    np.testing.assert_array_equal(np.concatenate(list(scanned.truth.roll.blocks())), scanned.heights)


@pytest.mark.parametrize("make", [random_underside, random_flank])
def test_sisters_differ_in_their_heads_angles_and_not_in_their_places(make):
    first, second = (make(default_rng(2), 6000, sister=sister) for sister in (0, 1))
    assert first.length >= 6000
    assert sum(unit.axle is not None for unit in first.units) == 4
    for one, other in zip(first.fasteners, second.fasteners, strict=True):
        np.testing.assert_array_equal(one.T_part_seat, other.T_part_seat)
        assert one.angle_deg != other.angle_deg
