import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from objects.scenery import box, camera_view, figure, lathe, lidar_view, table, turned
from scipy.spatial.transform import Rotation

from boltsight.cloud import admit
from boltsight.errors import InputError, NotSearched
from boltsight.objects import ObjectDetector
from boltsight.objects.boxes import upright_box
from boltsight.objects.scene import places_in


def matches(found, owners, things, least=0.8):
    """The detection of each of these solids."""
    best = []
    for thing in things:
        rows = np.flatnonzero(owners == thing)
        overlaps = [len(np.intersect1d(rows, one.rows)) / len(np.union1d(rows, one.rows)) for one in found]
        assert max(overlaps, default=0) >= least, f"solid {thing}: {overlaps}"
        best.append(found[np.argmax(overlaps)])
    return best


TABLES = {
    "apart": [box((0.2, 0.06, 0.15), (-0.15, 0, 0), 30), lathe([0.04, 0.04], [0, 0.2], (0.15, 0, 0))],
    "can on a tin": [lathe([0.09, 0.09], [0, 0.06]), lathe([0.035, 0.035], [0.06, 0.22])],
    "flush stack": [box((0.26, 0.15, 0.06)), box((0.12, 0.1, 0.12), (0, -0.025, 0.06))],
    "corner to face": [box((0.25, 0.06, 0.18), (0, 0.08, 0)), box((0.1, 0.1, 0.1), (0.02, -0.02, 0), 45)],
    "cup": [lathe([0.04, 0.045, 0.041, 0.036], [0, 0.1, 0.1, 0.01]), box((0.1, 0.1, 0.1), (0.2, 0, 0))],
    "hidden middle": [box((0.3, 0.1, 0.06), (0, 0.05, 0)), lathe([0.035, 0.035], [0, 0.25], (0, -0.08, 0))],
    "twins": [box((0.1, 0.1, 0.1), (x, 0, 0)) for x in (-0.065, 0.065)],
    "thin book": [box((0.3, 0.22, 0.018))],
    "bare": [],
}


@pytest.mark.parametrize("name", TABLES)
def test_each_thing_on_a_table_is_one_object(detector, name):
    points, owners, _ = table(*TABLES[name])
    found = detector.detect(admit(points, "m"))
    assert len(found) == len(TABLES[name])
    matches(found, owners, range(1, len(found) + 1))


@pytest.mark.parametrize("seed", range(3))
def test_a_box_follows_its_thing_in_any_frame_and_units(detector, seed):
    points, _, axes = table(box((0.24, 0.1, 0.16), (0.05, 0.02, 0), 25))
    rotation, shift = Rotation.random(random_state=seed).as_matrix(), np.array([5e8, 4e7, 1e3])
    moved = 1000 * points @ rotation.T + shift
    (found,) = detector.detect(admit(moved, "mm"))
    np.testing.assert_allclose(found.extent, [240, 100, 160], atol=9)
    assert np.dot(found.axes[2], rotation @ axes[2]) > 0.9999
    assert abs(np.dot(found.axes[0], rotation @ (turned(np.eye(3)[0], 25) @ axes))) > np.cos(np.radians(2))
    assert np.linalg.det(found.axes) == pytest.approx(1)
    assert (abs((moved[found.rows] - found.center) @ np.transpose(found.axes)) <= np.add(found.extent, 0.1) / 2).all()


def test_two_faces_give_the_true_heading():
    along = np.linspace(0, 1, 200)
    sides = np.r_[np.c_[4 * along, 0 * along, along], np.c_[0 * along, 2 * along, along]]
    np.testing.assert_allclose(upright_box(turned(sides, 120)).extent, [4, 2, 1], atol=0.01)


def test_a_table_and_the_floor_both_carry_things(detector):
    things = [lathe([0.06, 0.06], [0.7, 1.0]), box((0.2, 0.15, 0.2), (0.3, 0.1, 0.7)), box((0.3, 0.3, 0.4), (-1, 0, 0))]
    solids = [box((5, 5, 0.1), (0, 0, -0.1)), *things, box((1.2, 0.8, 0.01), (0.1, 0, 0.69))]
    points, owners, _ = camera_view(solids, 2.4, 40, (-0.2, 0, 0.5), 0.002)
    found = detector.detect(admit(points, "m"))
    heights = [one.extent[2] for one in matches(found, owners, (1, 2, 3))]
    np.testing.assert_allclose(heights, [0.3, 0.2, 0.4], atol=0.03)


@pytest.mark.parametrize("gap", [0.1, 0.3])
def test_people_side_by_side_before_a_wall_that_is_larger_than_the_floor(detector, gap):
    people = [figure(((0.46 + gap) * i, 0, 0), height) for i, height in ((-1, 1.6), (0, 1.85), (1, 1.7))]
    solids = [box((9, 9, 0.1), (0, 0, -0.1)), *people, box((9, 0.1, 5), (0, 3, 0))]
    points, owners, axes = camera_view(solids, 3.2, 3, (0, 0, 1), 0.005)
    assert (owners == 4).sum() > 1.5 * (owners == 0).sum()
    for one in matches(detector.detect(admit(points, "m")), owners, (1, 2, 3)):
        assert np.dot(one.axes[2], axes[2]) > 0.999


def test_a_street_with_a_hill_a_kerb_and_things_near_and_far(detector):
    hill = box((40, 40, 1), (0, 35, -1))
    hill[..., 2] += 0.04 * (hill[..., 1] - 15)
    pair = [figure((x, 9, 0)) for x in (-0.56 - 2, -2)]
    parked = [box((1.7, 4, 1.2), (3, y, 0.25)) for y in (8, 12.8)]
    far = box((1.8, 4.2, 1.3), (-1, 34, 0.95), 20)
    solids = [box((40, 40, 1), (0, 0, -1)), *pair, parked[0], far, parked[1], hill, box((8, 20, 0.15), (8, 5, 0))]
    points, owners = lidar_view(solids)
    found = detector.detect(admit(points, "m"))
    matches(found, owners, (1, 2, 3, 4), least=0.75)
    assert sum(one.extent[2] > 0.1 for one in found) == 5


def test_things_without_their_ground_are_kept_whole_and_up_can_be_set():
    points, owners, axes = table(
        lathe([0.05, 0.05], [0, 0.25], (-0.2, 0, 0)), lathe([0.05, 0.05], [0, 0.2], (0.2, 0, 0))
    )
    found = ObjectDetector(up=tuple(3 * axes[2])).detect(admit(points[owners > 0], "m"))
    heights = [one.extent[2] for one in matches(found, owners[owners > 0], (1, 2), least=0.98)]
    np.testing.assert_allclose(heights, [0.25, 0.2], atol=0.006)
    np.testing.assert_allclose(found[0].axes[2], axes[2], atol=1e-6)


def test_a_rim_that_falls_away_does_not_turn_a_plate_over(detector):
    x, y = np.mgrid[-110:110:0.7, -110:110:0.7].reshape(2, -1)
    stud = np.hypot(x - 20, y) < 12
    z = np.where(stud, 15, np.minimum(0, 3 * (100 - np.maximum(abs(x), abs(y)))))
    found = detector.detect(admit(np.c_[x, y, -z] + 1000, "mm"))
    assert matches(found, stud, [True])[0].axes[2][2] < -0.99


def test_strays_and_invalid_rows_change_nothing_and_a_frame_repeats(detector):
    points, owners, _ = table(*TABLES["apart"])
    spoiled = np.r_[[[np.nan] * 3, [1e9, 0, 0], [0, -1e6, -1e9], [0, 0, 0]], points]
    found = detector.detect(admit(spoiled, "m"))
    assert len(matches(found, np.r_[[0] * 4, owners], (1, 2))) == len(found)
    assert found == detector.detect(admit(spoiled, "m"))


@pytest.mark.parametrize(("points", "reason"), [(np.eye(3), "too few points"), (np.ones((5000, 3)), "one place")])
def test_what_cannot_be_searched_says_why(detector, points, reason):
    with pytest.raises(NotSearched, match=reason):
        detector.detect(admit(points, "mm"))


@pytest.mark.parametrize("up", [(0, 0, 0), (0, 1), (0, np.nan, 1)])
def test_up_must_be_a_direction(up):
    with pytest.raises(InputError, match="up must be"):
        ObjectDetector(up=up)


@settings(max_examples=40)
@given(
    st.integers(64, 3000),
    st.tuples(*[st.sampled_from([0, 1e-3, 1, 300, 2000, 1e7])] * 3),
    st.sampled_from([None, 2, 9]),
    st.sampled_from([None, (1, 1, 1), (0, 0, 1e5)]),
)
@pytest.mark.filterwarnings("error")
def test_lines_lattices_and_fog_give_disjoint_finite_objects(detector, count, spans, steps, viewpoint):
    points = np.random.default_rng(count).random((count, 3))
    points = 1 + spans * (points if steps is None else np.floor(points * steps) / steps)
    try:
        found = detector.detect(admit(points, "mm", viewpoint))
    except NotSearched:
        assert max(spans) < 1 or steps == 2
        return
    rows = np.concatenate([[], *(one.rows for one in found)])
    assert len(np.unique(rows)) == len(rows) == sum(one.points for one in found)
    assert all(np.isfinite([*one.center, *one.extent]).all() and 0 <= one.score <= 1 for one in found)


def test_no_frame_compiles_after_the_warm_up():
    script = """
import gc, numba
from boltsight.cloud import admit
from boltsight.objects import ObjectDetector
from objects import test_scenes as scenes
def compiled():
    kernels = [k for k in gc.get_objects() if type(k) is numba.core.registry.CPUDispatcher]
    return {(k.py_func.__name__, str(signature)) for k in kernels for signature in k.signatures}
detector = ObjectDetector()
detector.warm_up()
before = compiled()
scenes.test_each_thing_on_a_table_is_one_object(detector, "hidden middle")
scenes.test_a_table_and_the_floor_both_carry_things(detector)
scenes.test_a_street_with_a_hill_a_kerb_and_things_near_and_far(detector)
detector.detect(admit(scenes.np.random.default_rng(0).random((700_000, 3)), "m"))
assert before and compiled() == before, compiled() - before
"""
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[1], check=True)


def test_places_are_found_for_values_in_stretches_and_in_any_order():
    rng = np.random.default_rng(0)
    rising = np.flatnonzero(rng.random(300) < 0.6)
    values = np.r_[np.arange(-5, 310), rng.permutation(310)]
    assert rising[places_in(rising, values)].tolist() == sorted(values[np.isin(values, rising)])
    assert not len(places_in(rising[:0], values))
