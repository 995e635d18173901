import numpy as np
import pytest

from boltsight.bolts.classify.identify import Identity
from boltsight.bolts.fit.edges import Rim
from boltsight.bolts.fit.heads import fit_head
from boltsight.bolts.fit.outlines import fit_outline
from boltsight.fasteners import ROUND
from boltsight.geometry.faces import fit_face
from boltsight.geometry.poses import Pose, basis_about, corner_angle_deg
from boltsight.geometry.survey import Survey
from boltsight_training.simulator import Scanner, random_part, random_pose, scan


def sheet(x_pitch, y_pitch):
    x, y = np.meshgrid(np.arange(0, 150, x_pitch), np.arange(0, 150, y_pitch))
    return np.column_stack([x.ravel(), y.ravel(), 0.2 * x.ravel()]).astype(np.float32)


@pytest.mark.parametrize("seed", range(3))
def test_a_column_holds_what_brute_force_finds(seed):
    rng = np.random.default_rng(seed)
    points = np.vstack([rng.normal(0, 30, (20_000, 3)) * rng.uniform(1, 3, 3), [[1e9, 0, 0]], np.zeros((5, 3))])
    survey = Survey(points := points.astype(np.float32))
    for center, axis, radius in zip(*rng.normal(0, 30, (2, 20, 3)), rng.uniform(1, 20, 20), strict=True):
        pose = Pose(center, axis / np.linalg.norm(axis), radius)
        indices, local = survey.column(pose, 2, 1, 3)
        x, y, z = pose.to_local(points).T / radius
        assert sorted(indices) == np.flatnonzero((np.hypot(x, y) < 2) & (z > -1) & (z < 3)).tolist()
        np.testing.assert_allclose(local, pose.to_local(points[indices]), atol=1e-4)


@pytest.mark.parametrize(("pitches", "expected"), [((0.3, 0.3), 0.3), ((0.5, 0.8), 0.63), ((3, 3), 3), ((0.2, 4), 4)])
def test_spacing_is_not_fooled_by_dense_lines(pitches, expected):
    points = sheet(*pitches)
    survey = Survey(points + np.random.default_rng(0).normal(0, 0.03, points.shape).astype(np.float32))
    assert (survey.spacing, survey.finest_spacing) == pytest.approx((expected, expected), rel=0.25)


def test_angles_count_from_x_or_else_from_y():
    corner = np.array([np.cos(1.2), np.sin(1.2), 0])
    assert corner_angle_deg(np.array([0, 0, 1.0]), corner) == pytest.approx(np.degrees(1.2) - 60)
    assert corner_angle_deg(np.array([0, 0, -1.0]), corner) == pytest.approx(120 - np.degrees(1.2))
    np.testing.assert_allclose(basis_about(np.array([1.0, 0, 0])), [[0, 1, 0], [0, 0, 1], [1, 0, 0]])


def test_a_face_ignores_lettering_and_strays():
    rng = np.random.default_rng(0)
    points = rng.uniform(-10, 10, (1500, 3))
    points[:, 2] = 0.3 + 0.02 * points[:, 0] + rng.normal(0, 0.03, 1500)
    points[:200, 2] += 0.3
    points[200:260, 2] += rng.normal(0, 5, 60)
    face = fit_face(points.astype(np.float32), 0.0, 1.0)
    assert face.height(face.slope) == pytest.approx(0.3, abs=0.01)
    assert face.noise == pytest.approx(0.03, rel=0.2)


@pytest.mark.parametrize("sides", [ROUND, 6])
def test_a_straight_edge_has_no_outline(sides):
    half = sheet(0.3, 0.3) * np.float32([1, 1, 0]) - np.float32([75, 142, 0])
    assert fit_outline(Rim(half[half[:, 1] > 6.5], half[:0], 1.0, 0.3, 0.02), sides, np.zeros(2), 8.0) is None


@pytest.mark.parametrize("kind", ["hex_head", "nut", "socket_cap", "square_head"])
@pytest.mark.parametrize("family", ["cover", "housing"])
def test_fits_recover_the_truth_from_a_rough_start(kind, family):
    rng = np.random.default_rng(4)
    seen = scan(random_part(rng, family, kind, "M16"), Scanner(tilt_deg=15), rng).moved(random_pose(rng))
    survey, clear = Survey(seen.points), [bolt for bolt in seen.bolts if bolt.seen > 0.7]
    assert clear
    for bolt in clear:
        axis = bolt.axis + rng.normal(0, 0.02, 3)
        start = Pose(bolt.center + rng.normal(0, 0.4, 3), axis / np.linalg.norm(axis), 12.5)
        indices, local = survey.column(start, 2.4, 4, 5)
        estimate = Identity(start, 5.0, kind, bolt.fastener.height + 0.5, 0.0, 0.5, 0.5, 0.5)
        head = fit_head(estimate, local, seen.instance[indices] > 0)
        assert np.linalg.norm(head.pose.center - bolt.center) < max(0.3, 3 * head.center_sigma)
        assert head.pose.axis @ bolt.axis > np.cos(np.radians(0.5))
        assert 2 * head.pose.radius == pytest.approx(bolt.fastener.width, abs=max(0.4, 3 * head.center_sigma))
        assert head.height == pytest.approx(bolt.fastener.height, abs=0.1)
        assert head.polygon.log_likelihood_ratio(ROUND) > 10
        if kind == "nut":
            assert head.stud() == pytest.approx(bolt.fastener.stud - bolt.fastener.height, abs=0.1)


def test_a_seat_that_the_two_networks_disagree_on_gives_no_height():
    rng = np.random.default_rng(4)
    seen = scan(random_part(rng, "cover", "hex_head", "M16"), Scanner(), rng)
    bolt = seen.bolts[0]
    start = Pose(bolt.center, bolt.axis, 12.0)
    indices, local = Survey(seen.points).column(start, 2.4, 4, 5)
    estimates = (Identity(start, 5.0, "hex_head", bolt.fastener.height + off, 0.0, 0.2, 0.2, 0.2) for off in (0, 3))
    heights = [fit_head(estimate, local, seen.instance[indices] > 0).height for estimate in estimates]
    assert heights == [pytest.approx(bolt.fastener.height, abs=0.05), None]
