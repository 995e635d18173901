import numpy as np
import pytest
import trimesh
from formats import samples
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import cKDTree

from boltsight import InputError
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
