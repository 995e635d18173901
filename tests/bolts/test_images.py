"""What the two finding networks are shown, against brute force."""

import numpy as np
import pytest

from boltsight.bolts.classify.patches import BEARINGS, RINGS, unroll
from boltsight.bolts.propose.channels import channels
from boltsight.bolts.propose.views import find_views
from boltsight.bolts.segment.crops import Preprocessing, prepare
from boltsight.geometry.height_maps import height_image
from boltsight.geometry.poses import Pose
from boltsight.geometry.survey import Survey
from boltsight.geometry.tiles import tiles_of
from boltsight_training.simulator import pose


def sheet(side=60.0, spacing=0.5):
    x, y = np.mgrid[0:side:spacing, 0:side:spacing].reshape(2, -1)
    return np.column_stack([x, y, 0 * x]).astype(np.float32)


def test_a_pixel_holds_the_mean_of_its_top_layer():
    points = np.random.default_rng(0).uniform((-2, -2, 0), (9, 7, 2), (150, 3)).astype(np.float32)
    floor = points - np.float32([0, 0, 20])
    image = height_image(np.vstack([floor, points]), 5, 7)
    for row, column in np.ndindex(5, 7):
        inside = points[(np.floor(points[:, :2]) == (column, row)).all(axis=1), 2]
        assert image[row, column] == pytest.approx(inside.mean() if len(inside) else np.nan, abs=1e-5, nan_ok=True)


def test_a_stray_over_a_dense_surface_leaves_no_spike():
    points = np.vstack([sheet(4, 0.25), [[1.5, 1.5, 30]]]).astype(np.float32)
    assert not height_image(points, 4, 4).any()


def test_channels_ignore_the_height_of_the_whole_and_mark_what_is_empty():
    heights = np.random.default_rng(0).normal(size=(30, 40)).astype(np.float32)
    heights[10:20, 10:20] = np.nan
    image = channels(heights)
    np.testing.assert_allclose(channels(heights + 100), image, atol=1e-3)
    assert (image[0, 5, 5], image[0, 10, 15], image[0, 15, 15]) == (1, 0, -1)


def test_a_ring_sample_is_the_nearest_point():
    points = np.random.default_rng(0).uniform((-2.8, -2.8, -0.001), (2.8, 2.8, 0.001), (3000, 3)).astype(np.float32)
    points = points[np.hypot(points[:, 0] - 1.5, points[:, 1]) > 0.5]
    inputs, level = unroll(points, 12.0)
    places = RINGS[:, None] * np.exp(2j * np.pi * np.arange(BEARINGS) / BEARINGS)
    gaps = abs(places[..., None] - (points[:, 0] + 1j * points[:, 1]))
    heights, nearness = inputs["rings"]
    assert np.mean(np.isclose(heights + level, points[gaps.argmin(-1), 2], atol=1e-6)[nearness > 0]) > 0.995
    assert nearness[gaps.min(-1) < 0.1].all()
    assert not nearness[gaps.min(-1) > 0.2].any()


def test_one_surface_needs_one_view_and_a_corner_three():
    turned = sheet() @ pose(pitch=25, roll=40)[:3, :3].T
    (view,) = find_views(Survey(turned.astype(np.float32)))
    assert abs(view.axis @ pose(pitch=25, roll=40)[:3, 2]) > 0.999
    views = find_views(Survey(np.vstack([np.roll(sheet(), shift, axis=1) for shift in range(3)])))
    assert sorted(abs(view.axis).argmax() for view in views) == [0, 1, 2]


def test_the_relief_and_the_creases_are_over_the_means_of_boxes():
    heights = np.random.default_rng(0).normal(size=(21, 27)).astype(np.float32)
    padded, image = np.pad(heights, 7, constant_values=np.nan), channels(heights)
    for channel, reach, step in ((3, 7, 4.0), (4, 1, 0.3)):
        boxes = np.lib.stride_tricks.sliding_window_view(padded, (15, 15))[
            ..., 7 - reach : 8 + reach, 7 - reach : 8 + reach
        ]
        over = (heights - np.nanmean(boxes, axis=(2, 3))) / step
        np.testing.assert_allclose(image[channel], 2 * over / (1 + abs(over)), atol=1e-4)


@pytest.mark.parametrize("pixel_mm", [0.4, 1.0, 2.3])
def test_each_point_is_in_one_tiles_own_part_and_in_every_tile_that_it_falls_on(pixel_mm):
    rng = np.random.default_rng(0)
    points = (rng.uniform(0, (700, 300, 20), (60_000, 3)) @ pose(yaw=20, pitch=15)[:3, :3]).astype(np.float32)
    survey, owned = Survey(points), np.zeros(len(points), int)
    survey.density[:] = 0  # so that no tile thins its points
    for tile in tiles_of(survey, np.array([0, 0.6, 0.8]), pixel_mm, 192, 16):
        out = abs((points - tile.corner) @ tile.basis[:2].T / pixel_mm - 96).max(axis=1)
        owned += out < 80
        inside = abs(tile.points(survey)[:, :2] - 96).max(axis=1) < 96
        assert np.count_nonzero(inside) == pytest.approx((out < 96).sum(), abs=1)
        held = [survey.fine.rows[survey.fine.starts[cell] : survey.fine.starts[cell + 1]] for cell in tile.cells]
        assert np.isin(np.flatnonzero(out < 96), np.concatenate(held)).all()
    assert np.mean(owned == 1) > 0.999


@pytest.mark.parametrize("pixel_mm", [0.4, 1.0])
def test_a_tiles_height_map_is_that_of_its_points(pixel_mm):
    points = np.random.default_rng(0).uniform(0, (90, 60, 2), (60_000, 3)).astype(np.float32)
    survey = Survey(points)
    for tile in tiles_of(survey, np.array([0, 0.6, 0.8]), pixel_mm, 96, 8):
        np.testing.assert_array_equal(tile.heights(survey), height_image(tile.points(survey), 96, 96))


def test_a_column_holds_the_points_in_its_cylinder():
    points = np.random.default_rng(0).uniform(-40, 40, (20_001, 3)).astype(np.float32)
    head = Pose(np.array([3.0, -5, 2]), np.array([0, 0.6, 0.8]), 10.0)
    rows, local = Survey(points).column(head, 2.0, 1.0, 3.0)
    x, y, z = head.to_local(points).T
    assert sorted(rows) == np.flatnonzero((np.hypot(x, y) < 20) & (z > -10) & (z < 30)).tolist()
    np.testing.assert_allclose(local, head.to_local(points[rows]), atol=1e-4)


@pytest.mark.parametrize("count", [100, 300, 6000])
def test_each_point_takes_its_label_from_the_nearest_that_the_network_sees(count):
    points = np.random.default_rng(0).uniform(0, (4, 4, 0.1), (count, 3)).astype(np.float32)
    sampled, sources, _ = prepare(points, Preprocessing(points=256, centers=(64, 32, 16)))
    gaps = np.linalg.norm(points[:, None] - points[sampled], axis=2)
    np.testing.assert_allclose(gaps[np.arange(count), sources], gaps.min(axis=1), atol=1e-6)
