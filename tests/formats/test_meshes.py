import numpy as np
import pytest
import trimesh
from formats import samples
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import cKDTree

from boltsight import InputError, Pipeline
from boltsight.formats.mesh_scan import scan_mesh

BOX = trimesh.creation.box((6, 4, 2))


@pytest.mark.parametrize("kind", ["stl", "stl_ascii"])
def test_stl_gives_each_vertex_once_and_samples_only_for_detection(read, kind):
    content = samples.stl(BOX, kind)
    assert sorted(map(tuple, read("a.stl", content).points)) == sorted(map(tuple, BOX.vertices))
    in_mm, in_m = read("a.stl", content, units="mm").points, read("a.stl", content, units="m", max_points=50_000).points
    assert len(in_mm) == pytest.approx(8 + BOX.area / 0.3**2, rel=0.1)
    assert 20_000 < len(in_m) <= 50_000


@pytest.mark.parametrize("kind", ["stl", "stl_ascii"])
def test_a_cut_stl_is_an_error(read, kind):
    content = samples.stl(BOX, kind).rstrip()
    for size in range(0, len(content) - 1, 13):
        with pytest.raises(InputError):
            read("a.stl", content[:size])


def test_obj_keeps_the_order_of_its_vertices_and_samples_whole_polygons(read):
    points = read("a.obj", samples.OBJ, units="mm").points
    assert_array_equal(points[:5], [[0, 0, 0], [3, 0, 0], [3, 2, 0], [0, 2, 0], [9, 9, 9]])
    assert len(points[5:]) == 10 * 7 and not points[5:, 2].any()
    for face, cause in (("f 1 2 6", "lacks vertices"), ("f 0 1 2", "line 9"), ("f 1 2", "line 9")):
        with pytest.raises(InputError, match=cause):
            read("a.obj", f"{samples.OBJ}{face}\n")


@pytest.mark.parametrize("seed", range(4))
def test_samples_cover_the_outside_and_lie_nowhere_else(seed):
    turn = trimesh.transformations.random_rotation_matrix(np.random.default_rng(seed).random(3))
    body = trimesh.util.concatenate(BOX, trimesh.creation.icosphere(1, 0.8)).apply_transform(turn)
    points = scan_mesh(body.triangles, 0.1, 10**6) @ turn[:3, :3]
    assert_allclose(np.abs(points / (3, 2, 1)).max(axis=1), 1, atol=1e-9)
    assert cKDTree(points).query(trimesh.sample.sample_surface(BOX, 2000, seed=seed)[0])[0].max() < 0.25
    assert len(points) <= 1.05 * BOX.area / 0.1**2


def test_the_bolts_of_a_mesh_are_found_although_its_plate_has_two_faces(read):
    def prism(radius, low, high, sections, x):
        return trimesh.creation.cylinder(radius, segment=[(x, 0, low), (x, 0, high)], sections=sections)

    bolts = [part for x in (-30, 30) for part in (prism(15, 5, 8, 64, x), prism(24 / 3**0.5, 8, 18, 6, x))]
    frame = read(
        "a.stl", samples.stl(trimesh.util.concatenate([trimesh.creation.box((130, 70, 10)), *bolts])), units="mm"
    )
    found = sorted(Pipeline("bolts").detect_frame(frame).bolts, key=lambda bolt: bolt.center)
    assert [bolt.size for bolt in found] == ["M16", "M16"]
    assert_allclose([bolt.center for bolt in found], [(-30, 0, 18), (30, 0, 18)], atol=0.2)
