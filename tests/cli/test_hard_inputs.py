"""Files of the kinds that broke other tools. The odd PCD headers are in tests/formats."""

from pathlib import Path

import numpy as np
import pytest
from formats.samples import pcd
from numpy.testing import assert_allclose

from boltsight.formats.ply import write_ply

SURVEY = np.array([500_000, 5_400_000, 0])


def detect(run, name, units="mm", task="bolts"):
    ran = run(f"detect {name} --units {units} --task {task} --device cpu --json")
    assert (ran.status, ran.said) == (0, [])
    return ran.lines[0]


def assert_same_bolts(result, expected, to_mm=lambda centers: centers):
    found = to_mm(np.array([bolt["center"] for bolt in result["bolts"]]))
    centers = np.array([bolt.center for bolt in expected.bolts])
    assert len(found) == len(centers)
    assert_allclose(np.linalg.norm(found[:, None] - centers, axis=2).min(axis=0), 0, atol=0.5)


def test_nan_holes_in_an_organised_cloud(run, plate, plate_bolts):
    holed = np.stack([plate, np.full_like(plate, np.nan)], axis=1).reshape(-1, 3)
    Path("a.pcd").write_bytes(pcd("binary_compressed", points=holed, height=2))
    result = detect(run, "a.pcd")
    assert (result["points"], result["invalid"]) == (len(plate), len(plate))
    assert_same_bolts(result, plate_bolts)


@pytest.mark.parametrize(
    "extra",
    [lambda plate: plate, lambda plate: np.zeros((3 * len(plate), 3)), lambda plate: [[1e9, 0, 0]]],
    ids=["every point twice", "most points at the origin", "a stray 1e9 away"],
)
def test_further_rows_change_no_bolt(run, plate, plate_bolts, extra):
    write_ply(Path("a.ply"), np.vstack([extra(plate), plate]))
    assert_same_bolts(detect(run, "a.ply", task="both"), plate_bolts)


def test_survey_coordinates_in_text(run, plate, plate_bolts):
    np.savetxt("a.xyz", plate.astype(float) / 1000 + SURVEY, "%.6f")
    assert_same_bolts(detect(run, "a.xyz", "m"), plate_bolts, lambda centers: (centers - SURVEY) * 1000)


@pytest.mark.parametrize(
    "points",
    [np.empty((0, 3)), np.eye(3), np.ones((5000, 3)), np.indices((12, 12, 12)).reshape(3, -1).T * 1e6 + 1],
    ids=["none", "fewer than any sample", "one point 5,000 times", "no neighbour in any ball"],
)
def test_what_cannot_be_searched_is_said_not_to_be(run, points):
    write_ply(Path("a.ply"), points)
    result = detect(run, "a.ply", task="both")
    assert result["bolts"] is None and result["skipped"]["bolts"]
    assert all(found["label"] == "unknown" for found in result["objects"] or ())
