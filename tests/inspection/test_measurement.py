"""One fastener's readings, on made-up points whose every change is known."""

import numpy as np
import pytest

from boltsight.inspection.building.repeatability import SoundReadings
from boltsight.inspection.measurement import Look, compare
from boltsight.inspection.measurement.baselines import with_candidate, with_patch
from boltsight.inspection.measurement.height_maps import residuals, smooth_map, top_map, tops_at, turning_moves
from boltsight.inspection.measurement.readings import Enrolment
from boltsight.reference.heads import MeasuredHead
from boltsight_training.simulator.scanner import smooth_field

SPACING, RADIUS, HEIGHT = 0.5, 9.0, 8.0
STEPS = np.arange(-30, 30, SPACING)


def hexagon(seed, turn_deg=0.0, lift=0.0, on_top=0.0, on_seat=0.0, aside=0.0):
    """The points about a head whose top was at the origin. `on_top` turns with it, and `on_seat` does not."""
    rng = np.random.default_rng(seed)
    x, y = np.meshgrid(STEPS, STEPS, indexing="ij") + rng.uniform(0, SPACING, (2, 1, 1))
    own = (x + 1j * (y - aside)) * np.exp(-1j * np.radians(turn_deg))
    is_head = np.max([abs((own * np.exp(1j * each)).real) for each in np.radians([10, 70, 130])], axis=0) < RADIUS
    cells = tuple(np.clip(np.searchsorted(STEPS, each), 0, len(STEPS) - 1) for each in (own.real, own.imag))
    z = np.where(is_head, lift + np.broadcast_to(on_top, x.shape)[cells], on_seat - HEIGHT)
    return np.stack([x, y, z + rng.normal(0, 0.04, z.shape)], axis=-1).reshape(-1, 3).astype(np.float32)


def crust(seed):
    """In mm. It varies over 3 mm, and as much again over the width of a head."""
    rng = np.random.default_rng(seed)
    return sum(0.08 * smooth_field(rng, (len(STEPS),) * 2, np.full(2, mm / SPACING)) for mm in (3, 18))


def measured(before, after, kind="hex_head"):
    head = MeasuredHead(np.zeros(3), np.array([0.0, 0, 1]), RADIUS, kind, "M12", HEIGHT)
    head = with_patch(head, before, SPACING)
    return compare(head, SPACING, after - head.center.astype(np.float32), SPACING).measurement


def test_new_dirt_widens_a_lift_as_far_as_it_moves_it():
    dirty = [measured(hexagon(n), hexagon(n + 1, on_top=crust(n), on_seat=crust(n + 100))).lift for n in range(40)]
    assert np.std([lift.value for lift in dirty]) > 0.05
    assert max(abs(lift.value) / lift.sigma for lift in dirty) < 3
    assert measured(hexagon(0), hexagon(1)).lift.sigma < 0.015


def test_dirt_that_has_stayed_leaves_a_lift_precise():
    dirt = {"on_top": crust(0), "on_seat": crust(1)}
    lift = measured(hexagon(0, **dirt), hexagon(1, lift=0.2, **dirt)).lift
    assert lift.value == pytest.approx(0.2, abs=0.02)
    assert lift.sigma < 0.05


@pytest.mark.parametrize("flats", range(6))
def test_a_crust_tells_the_flats_apart(flats):
    found = measured(hexagon(0, on_top=crust(2)), hexagon(1, 60 * flats + 12, on_top=crust(2)))
    assert (found.flats, found.turn.value) == (flats, pytest.approx(12, abs=1.5))


def test_a_crust_narrows_a_turn_whose_outline_is_partly_hidden():
    def in_glare(seed, turn_deg, dirt):
        points = hexagon(seed, turn_deg, on_top=dirt)
        return points[(np.hypot(*points[:, :2].T) < 0.7 * RADIUS) | (points[:, 1] < 0)]

    clean, dirty = (measured(hexagon(0, on_top=dirt), in_glare(1, 12, dirt)).turn for dirt in (0.0, crust(2)))
    assert dirty.sigma < 0.8 * clean.sigma
    assert dirty.value == pytest.approx(12, abs=2 * dirty.sigma)


def test_a_clean_or_washed_top_tells_no_flats():
    assert [measured(hexagon(0, on_top=dirt), hexagon(1, 60)).flats for dirt in (0.0, crust(2))] == [None, None]


def test_a_head_that_has_swung_aside_is_not_gone():
    assert measured(hexagon(0), hexagon(1, aside=21)).presence == "obscured"
    assert measured(hexagon(0), hexagon(1, aside=100)).presence == "bare"


def test_a_smooth_map_of_a_plane_gives_the_plane_at_any_turn():
    rng = np.random.default_rng(0)
    plan = np.stack(np.meshgrid(STEPS, STEPS), axis=-1).reshape(-1, 2)
    surface = smooth_map(np.column_stack([plan, 0.3 * plan[:, 0]]).astype(np.float32), 20, 1.0)
    points = rng.uniform(-12, 12, (101, 3)).astype(np.float32)
    under = 0.3 * (points[:, 0] * np.cos(0.7) + points[:, 1] * np.sin(0.7))
    assert residuals(points, surface, 0.7)[0] == pytest.approx(points[:, 2] - under, abs=1e-3)
    assert np.isnan(residuals(points + np.float32(40), surface, 0.0)[0]).all()


def test_a_top_map_has_the_highest_point_of_each_cell_and_of_those_about_it():
    points = np.random.default_rng(0).uniform(-8, 8, (203, 3)).astype(np.float32)
    tops = top_map(points, 10, 1.5)
    cells = np.round(points[:, :2] / 1.5)
    cells_apart = abs(cells[:, None] - cells).max(axis=2)
    for image, reach in ((tops.own, 0), (tops.near, 1)):
        highest = np.where(cells_apart <= reach, points[:, 2], -np.inf).max(axis=1)
        assert tops_at(image, 1.5, points, turning_moves(np.zeros(1)))[0].tolist() == highest.tolist()


def test_a_head_that_has_swung_with_its_lever_has_not_surely_turned():
    def on_a_lever(seed, swing_deg, turn_deg):
        across = (STEPS[:, None] + 1j * STEPS) * np.exp(-1j * np.radians(swing_deg))
        return hexagon(seed, turn_deg, on_seat=np.where(abs(across.real) < 14, 0, -10))

    swung, turned = (measured(on_a_lever(0, 0, 0), on_a_lever(1, swing, 12)).turn for swing in (12, 0))
    assert abs(swung.value) < 2 * swung.sigma
    assert (turned.value, turned.sigma < 2) == (pytest.approx(12, abs=1.5), True)


def test_a_pipe_that_touches_a_head_does_not_hide_its_turn():
    def beside_a_pipe(seed, turn_deg):
        points = hexagon(seed, turn_deg)
        over_its_axis = np.sqrt(np.maximum(0, 4**2 - (points[:, 1] + RADIUS + 4) ** 2))
        points[:, 2] = np.where(over_its_axis > 0, np.maximum(points[:, 2], over_its_axis - 2), points[:, 2])
        return points

    head = MeasuredHead(np.zeros(3), np.array([0.0, 0, 1]), RADIUS, "hex_head", "M12", HEIGHT)
    assert with_patch(head, beside_a_pipe(0, 0), SPACING).stretch == pytest.approx(1, abs=0.03)
    assert measured(beside_a_pipe(0, 0), beside_a_pipe(1, 11)).turn.value == pytest.approx(11, abs=1.5)


@pytest.mark.parametrize(("width_mm", "lock"), [(0.5, "hidden"), (2.0, "gone")])
def test_a_lock_of_a_few_points_may_have_been_a_glint(width_mm, lock):
    wired = hexagon(0)
    x, y, _ = wired.T
    wired[(x > 0) & (x < width_mm) & (y > RADIUS) & (y < RADIUS + 8), 2] = -2
    assert measured(wired, hexagon(1)).lock == lock


@pytest.mark.parametrize(
    ("x_mm", "y_mm", "z", "lock"),
    [((-1, 1), (RADIUS, 30), -2, "there"), ((-4, 4), (RADIUS, 18), -6, None), ((11, 13), (-30, 30), -2, None)],
    ids=["a wire", "a tab", "a cable that runs past"],
)
def test_only_what_comes_out_of_a_head_is_its_lock(x_mm, y_mm, z, lock):
    def with_it(seed):
        points = hexagon(seed)
        x, y, _ = points.T
        points[(x_mm[0] < x) & (x < x_mm[1]) & (y_mm[0] < y) & (y < y_mm[1]), 2] = z
        return points

    assert measured(with_it(0), with_it(1)).lock == lock


@pytest.mark.parametrize(
    ("start_mm", "sound_passes", "lock"), [(0, 1, "gone"), (0, 2, None), (6, 1, "doubtful"), (6, 2, None)]
)
def test_what_two_sound_passes_lack_is_no_lock(start_mm, sound_passes, lock):
    glinting = hexagon(0)
    x, y, _ = glinting.T
    glinting[(x > 0) & (x < 2) & (y > RADIUS + start_mm) & (y < RADIUS + 8), 2] = -2
    head = MeasuredHead(np.zeros(3), np.array([0.0, 0, 1]), RADIUS, "hex_head", "M12", HEIGHT)
    head, readings = with_patch(head, glinting, SPACING), SoundReadings()
    clean = [hexagon(seed) - head.center.astype(np.float32) for seed in (1, 2, 3)]
    readings.add(Look("", head, compare(head, SPACING, each, SPACING).measurement) for each in clean[:sound_passes])
    assert compare(readings.taught(head), SPACING, clean[-1], SPACING).measurement.lock == lock


@pytest.mark.parametrize(("kept", "lock"), [(0, "hidden"), (1, "gone")])
def test_of_two_wires_the_loss_of_the_smaller_only_casts_doubt(kept, lock):
    def wired(seed, which):
        points = hexagon(seed)
        x, y, _ = points.T
        for side, width_mm in (((1, 2.0), (-1, 1.0))[at] for at in which):
            points[(x > 0) & (x < width_mm) & (side * y > RADIUS) & (side * y < RADIUS + 8), 2] = -2
        return points

    assert measured(wired(0, [0, 1]), wired(1, [kept])).lock == lock


def raised(points, x_mm, y_mm):
    """With a box at a lock's height."""
    x, y, z = points.T
    is_on_it = (x_mm[0] < x) & (x < x_mm[1]) & (y_mm[0] < y) & (y < y_mm[1])
    return np.column_stack([x, y, np.where(is_on_it, -2, z)])


@pytest.mark.parametrize(("is_kept", "lock"), [(True, None), (False, "doubtful")])
def test_a_wire_whose_start_glare_hid_in_the_reference_cannot_vanish_unnoticed(is_kept, lock):
    def wired(seed):
        return raised(hexagon(seed), (-1, 1), (RADIUS, 30))

    stored = wired(0)
    is_in_glare = np.hypot(stored[:, 0], stored[:, 1] - RADIUS - 4) < 5
    assert measured(stored[~is_in_glare], wired(1) if is_kept else hexagon(1)).lock == lock


@pytest.mark.parametrize(("end", "lock"), [(1.6, "gone"), (2.15, "gone"), (3, "doubtful")])
def test_a_pin_may_have_long_legs_but_what_runs_on_may_be_a_pipe(end, lock):
    pinned = raised(hexagon(0), (-3, 3), (RADIUS, end * RADIUS))
    assert measured(pinned, hexagon(1), "castle_nut").lock == lock


def test_a_clod_on_the_top_may_fall_off():
    x, y = np.meshgrid(STEPS, STEPS, indexing="ij")
    assert measured(hexagon(0, on_top=1.5 * (np.hypot(x - 6, y) < 2)), hexagon(1)).lock is None


def test_stray_returns_where_a_pin_was_are_not_the_pin():
    pinned = raised(hexagon(0), (-2, 2), (RADIUS, RADIUS + 6))
    with_strays = raised(hexagon(1), (-2, 2), (RADIUS + 1, RADIUS + 3))
    assert measured(pinned, with_strays, "castle_nut").lock == "hidden"


@pytest.mark.parametrize(
    ("on_type_from_mm", "enrolled_from_mm", "lock"), [(30, 6, None), (6, 6, "doubtful"), (30, 0, "gone")]
)
def test_a_glint_in_a_baseline_casts_no_doubt_where_its_type_has_no_lock(
    pipeline, on_type_from_mm, enrolled_from_mm, lock
):
    def with_a_strip(seed, start_mm):
        return raised(hexagon(seed), (0, 2), (RADIUS + start_mm, RADIUS + 8))

    placed = MeasuredHead(np.zeros(3), np.array([0.0, 0, 1]), RADIUS, "hex_head", "M12", HEIGHT)
    of_type = with_patch(placed, with_a_strip(0, on_type_from_mm), SPACING)
    first = compare(of_type, SPACING, with_a_strip(1, enrolled_from_mm) - of_type.center, SPACING)
    look = Look("B1", of_type, first.measurement.but(enrolment=Enrolment()), first.offsets, SPACING)
    baseline = with_candidate(look, SPACING, pipeline).candidate
    assert compare(baseline, SPACING, hexagon(2) - baseline.center, SPACING).measurement.lock == lock
