"""What no sound pass explains."""

from dataclasses import replace

import numpy as np
import pytest
from inspection.plates import inspected
from inspection.vehicles import roll, vehicle
from scipy import ndimage

from boltsight import geometry
from boltsight.frame import Frame
from boltsight.inspection import Inspector, inspect, inspect_frame, make_reference
from boltsight.inspection.changes import differences
from boltsight.inspection.changes.boxes import LEAST_CELLS
from boltsight.inspection.changes.regions import groups_of
from boltsight.inspection.changes.steps import MOVING, STILL, HeightRanges, new_steps, unexplained
from boltsight.reference.heads import points_of
from boltsight.reference.surface import SURFACE_VOXEL_MM, TiledSurface

SOUND = vehicle()


def floor(*blocks):
    """Each block is a row, a column, a side in cells, and a height."""
    heights = np.random.default_rng(len(blocks)).normal(0, 0.1, (60, 60))
    for row, column, side, height in blocks:
        heights[row : row + side, column : column + side] += height
    return heights


def left_over(now, *sound, play=MOVING):
    own, others = HeightRanges.of(now), list(map(HeightRanges.of, sound))
    return unexplained(own, new_steps(own, others[0], np.ones(now.shape, bool), play), others, play)


def with_block(points, center, half_sides, height):
    is_on_it = (abs(points[:, :2] - center) < half_sides).all(axis=1)
    return points + np.outer(is_on_it, (0, 0, height))


def changes_of(pipeline, reference, points):
    return list(inspect(pipeline, pipeline.prepare(Frame(points, "mm")), None, reference).changes)


@pytest.fixture(scope="module")
def car(pipeline):
    return make_reference(pipeline, [roll(SOUND).frame()], with_sites=False)


@pytest.fixture(scope="module")
def later():
    points = roll(SOUND, 1).frame().points.reshape(-1, 3)
    return points[np.isfinite(points).all(axis=1)]


@pytest.mark.parametrize("shape", [(1, 1), (2, 30), (17, 23)])
def test_the_ranges_of_heights_are_those_of_brute_force(shape):
    rng = np.random.default_rng(0)
    heights = np.where(rng.random(shape) < 0.25, np.nan, rng.normal(0, 9, shape)).astype(np.float32)
    ranges = HeightRanges.of(heights)
    for row, column in np.ndindex(shape):
        near = heights[max(0, row - 1) : row + 2, max(0, column - 1) : column + 2].ravel()
        low = np.fmin.reduce(near) if np.isnan(near).sum() < 3 else np.nan
        np.testing.assert_equal((ranges.lows[row, column], ranges.highs[row, column]), (low, np.fmax.reduce(near)))


def test_a_part_that_swings_and_rides_is_explained_only_where_parts_move():
    before, now = floor((20, 20, 7, 30)), floor((29, 14, 7, 55))
    assert (len(left_over(now, before)), len(left_over(before, now))) == (0, 0)
    assert len(left_over(now, before, play=STILL)) == 49


def test_a_head_that_is_still_in_its_place_does_not_explain_its_like_beside_it():
    cells = left_over(floor((20, 20, 5, 12), (20, 31, 5, 12)), floor((20, 20, 5, 12)))
    assert cells.tolist() == [[row, column] for row in range(20, 25) for column in range(31, 36)]


def test_any_sound_pass_explains_but_only_the_same_shape():
    now = floor((20, 20, 7, 12))
    assert not len(left_over(now, floor(), floor((20, 20, 7, 12)), play=STILL))
    # Only its middle has the shape of the larger lid, which is flat too.
    assert len(left_over(now, floor(), floor((19, 19, 9, 25)), play=STILL)) == 7 * 7 - 3 * 3


def test_a_floor_that_was_in_shadow_is_no_step():
    now = floor((0, 0, 30, 100))
    before = now.copy()
    before[30:45] = np.nan
    assert not len(left_over(now, before, play=STILL))


def test_a_cover_between_two_beams_is_missed_though_only_its_ends_were_steps():
    now = floor()
    now[16:23] = now[32:39] = 25
    before = now.copy()
    before[23:32, 20:38] = 12
    regions = differences._regions(HeightRanges.of(now), [HeightRanges.of(before)], MOVING)
    assert [(each.is_added, len(each.cells) > 100) for each in regions] == [(False, True)]


def test_a_cube_that_nearly_touches_a_head_is_found_whole(pipeline, reference, sound):
    (change,) = inspected(pipeline, reference, with_block(sound, (3 + 19, 27), (7, 7), 14)).changes
    assert (change.change, change.center[:2]) == ("added", pytest.approx((22, 27), abs=2))


def test_a_flush_cover_that_leaves_a_pit_is_removed(pipeline, reference, sound):
    (change,) = inspected(pipeline, reference, with_block(sound, (30, 0), (15, 15), -12)).changes
    assert (change.change, change.center) == ("removed", pytest.approx((30, 0, -6), abs=3))


def test_a_cube_between_a_vehicles_fasteners_is_found(pipeline, car, later):
    middle = np.mean(car.centers()[:4], axis=0)[:2]
    (change,) = changes_of(pipeline, car, with_block(later, middle, (7, 7), 14))
    assert (change.change, change.center[:2]) == ("added", pytest.approx(middle, abs=3))


def test_a_long_bar_is_one_change_across_windows_and_gaps(pipeline, car, later):
    points = later.copy()
    is_on_it = (abs(points[:, :2] - (70, 450)) < (6, 300)).all(axis=1)
    points[is_on_it, 2] = points[:, 2].max() + 10
    points = points[~(is_on_it & (abs(points[:, 1] - 300) < 20))]
    (change,) = changes_of(pipeline, car, points)
    assert (change.label, change.extent[1]) == ("bar", pytest.approx(600, abs=15))


@pytest.mark.parametrize("height", [14, -14])
def test_a_close_up_that_joins_the_sound_passes_explains_its_like_and_no_other(pipeline, car, later, height):
    spot = SOUND.units[1].free_spot[:2] + roll(SOUND).where(np.zeros(3))[:2]
    prepared = pipeline.prepare(Frame(changed := with_block(later, spot, (15, 11), height), "mm"))
    snapshots = inspect_frame(Inspector(pipeline, car, {}, alone=True, takes_snapshots=True), prepared).snapshots
    (close_up,) = (each.head for each in snapshots if each.shows in ("added", "removed"))
    points = (points_of(close_up) - car.origin_mm).astype(np.float32)
    piece = TiledSurface().with_points(geometry.voxel_grid(points, SURFACE_VOXEL_MM).centroids)
    taught = replace(car, later_passes=[piece])
    assert (changes_of(pipeline, taught, changed), changes_of(pipeline, taught, later)) == ([], [])
    assert len(changes_of(pipeline, taught, with_block(later, spot, (6, 6), 9))) == 1
    assert len(changes_of(pipeline, replace(taught, later_passes=()), changed)) == 1


@pytest.mark.parametrize("half_sides", [(90, 110), (90, 330), (200, 60)])
def test_a_large_sheet_is_not_taken_for_a_part_on_its_springs(pipeline, half_sides):
    """A plain floor lies beside the vehicle's own shapes, which are what it is tracked by."""
    first, later = (roll(SOUND, seed).frame().points.reshape(-1, 3) for seed in (0, 1))
    plain = np.mgrid[112:340:1.0, 0:890:1.0, 0:1].reshape(3, -1).T
    made = make_reference(pipeline, [Frame(np.concatenate([first, plain]), "mm")], with_sites=False)
    (change,) = changes_of(pipeline, made, np.concatenate([later, with_block(plain, (226, 440), half_sides, 12)]))
    assert (change.change, change.extent[1]) == ("added", pytest.approx(2 * half_sides[1], abs=12))


def regions_of(now, *sound):
    return list(differences._regions(HeightRanges.of(now), list(map(HeightRanges.of, sound)), MOVING))


def test_the_corner_of_a_tall_part_nearby_does_not_explain_a_cube():
    before = floor((10, 10, 12, 40))
    now = floor((10, 4, 12, 40), (30, 20, 5, 14))
    assert [(each.is_added, len(each.cells)) for each in regions_of(now, before)] == [(True, 25)]


@pytest.mark.parametrize(("heights", "count"), [([20] * 5, 1), ([20, 26, 17, 23, 20], 0), ([20] * 4, 0)])
def test_a_box_that_drops_is_a_change_where_five_sound_passes_show_it_fixed(heights, count):
    regions = regions_of(floor((20, 20, 14, 50)), *(floor((20, 20, 14, each)) for each in heights))
    assert [(each.is_added, round(np.median(each.rises))) for each in regions] == [(True, 30)] * count


def test_a_part_across_the_whole_view_may_drop_under_a_new_load():
    before, now = floor(), floor()
    before[20:34] += 20
    now[20:34] += 50
    assert regions_of(now, *[before] * 5) == []


@pytest.mark.parametrize(("heights", "count"), [([0, 0, 0], 1), ([0, 3, 5], 0)])
def test_a_rise_counts_only_beyond_the_range_of_the_sound_passes(heights, count):
    assert len(regions_of(floor((20, 20, 7, 12)), *(floor((20, 20, 7, each)) for each in heights))) == count


@pytest.mark.parametrize("share", [0.001, 0.2, 0.4, 1.0])
def test_the_groups_of_cells_are_those_that_scipy_finds(share):
    is_set = np.random.default_rng(0).random((40, 50)) < share
    labels, count = ndimage.label(is_set, np.ones((3, 3)))
    expected = [(np.argwhere(labels == label) - 7).tolist() for label in range(1, count + 1)]
    found = [sorted(group.tolist()) for group in groups_of(np.argwhere(is_set) - 7)]
    assert found == [group for group in expected if len(group) >= LEAST_CELLS]
