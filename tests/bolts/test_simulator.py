from dataclasses import replace

import numpy as np
import pytest

from boltsight.fasteners import KINDS
from boltsight_training.simulator import (
    HELD_OUT_FAMILIES,
    TRAINING_FAMILIES,
    Scanner,
    random_part,
    random_pose,
    random_scan,
    scan,
)
from boltsight_training.simulator.raycast import cast, pack
from boltsight_training.simulator.solids import box, cylinder, ellipsoid, frustum, prism

PERFECT = Scanner(
    pitch=(0.6, 0.6), tilt_deg=0, triangulation_deg=0, distance=1e5, noise=0, dropout=0, glare=0, strays=0
)


def inside(solid, points):
    x, y, z = np.moveaxis((points - solid.T_part_solid[:3, 3]) @ solid.T_part_solid[:3, :3], -1, 0)
    tests = [solid.bottom <= z, z <= solid.top]
    tests += [a * x + b * y + c * z <= d for a, b, c, d in solid.planes]
    return np.all(tests + [x * x + y * y <= a + b * z + c * z * z for a, b, c in solid.profiles], axis=0)


@pytest.mark.parametrize("seed", range(4))
def test_rays_stop_where_marching_finds_the_surface(seed):
    rng = np.random.default_rng(seed)
    shapes = [box(9, 6, -3, 3), prism(6, 10, -4, 0).chamfered(4), frustum(12, 3, -4, 4), ellipsoid(11, 3)]
    solids = [shape.at(random_pose(rng, 5)) for shape in [*shapes, cylinder(6, -9, 9).hollow()]]
    directions = rng.normal(size=(200, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    origins, steps = rng.uniform(-6, 6, (200, 3)) - 30 * directions, np.arange(0, 60, 0.01)
    path = origins[:, None] + steps[:, None] * directions[:, None]
    filled = np.any([inside(each, path) for each in solids[:-1]], axis=0) & ~inside(solids[-1], path)
    marched = np.where(filled.any(axis=1), steps[filled.argmax(axis=1)], np.inf)
    distances, _ = cast(pack(solids), origins, directions)
    assert np.isfinite(marched).sum() > 50
    assert np.isclose(distances, marched, atol=0.011).mean() > 0.99  # a step can jump a sliver


@pytest.mark.parametrize("kind", ["hex_head", "nut", "socket_cap"])
def test_the_truth_describes_the_points(kind):
    rng = np.random.default_rng(1)
    seen = scan(random_part(rng, "crowd", kind, "M16"), PERFECT, rng).moved(random_pose(rng))
    in_view = [(place, bolt) for place, bolt in enumerate(seen.bolts, 1) if bolt.seen > 0.9]
    assert in_view
    for place, bolt in in_view:
        x, y, z = ((seen.points[seen.instance == place] - bolt.center) @ bolt.T_scan_top[:3, :3]).T
        head = z > -0.5 * bolt.fastener.head
        across = np.ptp(np.hypot(x, y)[head] * np.sign(y[head])) if kind == "socket_cap" else np.ptp(y[head])
        assert across == pytest.approx(bolt.fastener.width, abs=0.65)
        assert z.min() > -bolt.fastener.height - 0.01
        assert (abs(z) < 0.01).mean() > 0.05


def test_the_camera_leaves_shadows_and_a_removed_bolt_leaves_no_points():
    part = random_part(np.random.default_rng(2), "crowd", "hex_head", "M12")

    def scanned(part, **changes):
        return scan(part, replace(PERFECT, **changes), np.random.default_rng(0))

    whole = scanned(part)
    assert len(scanned(part, triangulation_deg=30).points) < len(whole.points) - 100 * len(part.fasteners)
    assert (whole.instance == 1).any()
    assert not (scanned(part.with_fastener(0, part.fasteners[0].removed())).instance == 1).any()


@pytest.mark.parametrize("family", [*TRAINING_FAMILIES, *HELD_OUT_FAMILIES])
def test_a_seed_gives_one_scan(family):
    first, again = (random_scan(np.random.default_rng(3), family, 10_000)[2] for _ in range(2))
    assert len(first.points) > 500
    assert np.isfinite(first.points).all()
    np.testing.assert_array_equal(first.points, again.points)


def test_training_never_draws_a_held_out_family():
    rng = np.random.default_rng(0)
    assert {random_part(rng).family for _ in range(120)} == set(TRAINING_FAMILIES)


@pytest.mark.parametrize("kind", KINDS)
def test_every_make_of_a_kind_has_its_top_where_the_truth_says(kind):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        part = replace(random_part(rng, "crowd", kind, "M12", plain=False), rust=0)
        seen = scan(part, replace(PERFECT, pitch=(0.3, 0.3)), rng)
        for place, bolt in ((place, bolt) for place, bolt in enumerate(seen.bolts, 1) if bolt.seen > 0.6):
            x, y, z = (seen.points[seen.instance == place] - bolt.center).T
            beside_stud = np.hypot(x, y) > (6.1 if bolt.fastener.stud else 0)
            assert z[beside_stud].max() == pytest.approx(0.2, abs=0.26)  # lettering stands a little higher


def test_stretched_travel_moves_points_and_truth_alike():
    part = random_part(np.random.default_rng(2), "crowd", "hex_head", "M12")
    true, long = (scan(part, replace(PERFECT, stretch=each), np.random.default_rng(0)) for each in (1, 1.3))
    np.testing.assert_allclose(long.points, true.points * [1, 1.3, 1], atol=1e-3)
    np.testing.assert_allclose(long.bolts[0].center, true.bolts[0].center * [1, 1.3, 1], atol=1e-9)
