import numpy as np
import pytest

from boltsight.errors import InputError
from boltsight.geometry import awgf, guided_filter, knn, normals


def plain_filter(points, k, strength, adaptive):
    indices, _ = knn(points, k)
    points = points.astype(float)
    around = points[indices]
    variance = around.var(axis=1).sum(axis=1)
    median = np.sort(variance)[len(points) // 2]
    if not median:
        return points
    unevenness = np.linalg.norm(around - points[:, None], axis=2).var(axis=1) + 0.001 * median
    weight = (unevenness[:, None] / unevenness[indices]).mean(axis=1) if adaptive else 1
    kept = (variance / (variance + strength * median / weight))[:, None]
    return kept * points + (1 - kept) * around.mean(axis=1)


@pytest.mark.parametrize("k", [7, 16])
def test_normals_match_an_eigendecomposition(cloud, k):
    directions, curvature = normals(cloud, k)
    around = cloud[knn(cloud, k)[0]].astype(float)
    around -= around.mean(axis=1, keepdims=True)
    covariance = around.transpose(0, 2, 1) @ around
    covariance /= np.maximum(np.trace(covariance, axis1=1, axis2=2), 1e-300)[:, None, None]
    least = np.linalg.eigvalsh(covariance)[:, 0]
    assert np.allclose(np.linalg.norm(directions, axis=1), 1, atol=1e-5)
    assert np.allclose(curvature, least, atol=1e-5)
    # Where the least eigenvalue is repeated any of its vectors is right, so judge by the variance along the normal.
    assert np.allclose(np.einsum("ni,nij,nj->n", directions, covariance, directions), least, atol=1e-5)


@pytest.mark.parametrize(("smooth", "adaptive"), [(awgf, True), (guided_filter, False)])
@pytest.mark.parametrize("k", [11, 16])
def test_filters_match_their_formulas(cloud, smooth, adaptive, k):
    size = np.sqrt(knn(cloud, k)[1][:, -1:])
    error = abs(smooth(cloud, k, 3.0) - plain_filter(cloud, k, 3.0, adaptive))
    assert (error <= 1e-4 * size + 1e-6 * abs(cloud)).all()


def test_awgf_calms_flats_and_spares_the_crease(sheet):
    def error(points, where):
        return np.sqrt(np.mean((points[where, 2] - abs(points[where, 0])) ** 2))

    flat, crease = abs(sheet[:, 0]) > 2, abs(sheet[:, 0]) < 0.1
    assert error(awgf(sheet), flat) < 0.5 * error(sheet, flat)
    assert error(awgf(sheet), crease) < error(guided_filter(sheet), crease)


def test_one_search_serves_all(sheet):
    points = sheet[:3000]
    neighbours = knn(points, 10)
    assert np.array_equal(awgf(points, neighbours=neighbours), awgf(points, 10))
    assert np.array_equal(normals(points, neighbours=neighbours)[0], normals(points, 10)[0])


@pytest.mark.parametrize("function", [awgf, normals])
def test_another_clouds_neighbours_are_refused(sheet, function):
    indices, squares = knn(sheet[:100], 8)
    for wrong in [
        (indices[:50], squares[:50]),
        (indices + 1, squares),
        (indices - 1, squares),
        (indices, squares[:, :4]),
    ]:
        with pytest.raises(InputError, match="result of knn"):
            function(sheet[:100], neighbours=wrong)
