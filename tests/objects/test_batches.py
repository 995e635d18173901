import numpy as np
import pytest
import torch

from boltsight.objects.shapes import ShapeLayout
from boltsight_training.objects import augment
from boltsight_training.objects.batches import arrange, with_levels
from boltsight_training.objects.networks import AlignedPointNet, GlobalFeature, LocalNet, orthogonality_loss

LAYOUT = ShapeLayout(256, (96, 32, 12), 10)


def both_ways(count):
    sample = LAYOUT.sample(np.random.default_rng(count).normal(size=(count, 3)) * [3, 1, 2] + 7)
    counts = torch.tensor([count])
    normalised = arrange(ShapeLayout(256), torch.tensor(np.resize(sample, (1, 256, 3))) * 5 + 1, counts)
    batch = with_levels(LAYOUT, normalised["points"], counts)
    return {name: torch.tensor(array)[None] for name, array in LAYOUT.arrange(sample).items()}, batch


@pytest.mark.parametrize("count", [256, 150, 64, 20, 7])
def test_training_arranges_a_shape_as_the_runtime_does(count):
    runtime, training = both_ways(count)
    assert runtime.keys() == training.keys()
    np.testing.assert_allclose(runtime.pop("points"), training["points"], atol=1e-5)
    for name, indices in runtime.items():
        for ours, theirs in zip(indices[0].tolist(), training[name][0].tolist(), strict=True):
            assert {index % count for index in ours} == {index % count for index in theirs}


@pytest.mark.parametrize("kind", ["local", "pointnet"])
def test_the_fast_training_path_computes_what_is_exported(kind):
    torch.manual_seed(0)
    network = LocalNet(5, (16, 16, 32), 16, (1, 1, 1), 0, 0) if kind == "local" else AlignedPointNet(5, 0)
    inputs = both_ways(200)[0] if kind == "local" else {"points": torch.randn(2, 100, 3)}
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm1d):
            module.running_mean.normal_(0, 0.1)
            module.running_var.uniform_(0.5, 2)
            module.eval()
    trained = network(**inputs)
    torch.testing.assert_close(trained, network.eval()(**inputs), atol=1e-4, rtol=1e-4)


def test_the_winners_alone_give_the_whole_gradient():
    torch.manual_seed(0)
    pool, points = GlobalFeature(3, 8), torch.randn(4, 50, 3, requires_grad=True)
    plain = pool.norm(pool.widen(pool.mlp(points.flatten(0, 1))).view(4, 50, -1).amax(1)).relu()
    factors = points, pool.widen.weight
    gradients = [torch.autograd.grad(result.square().sum(), factors) for result in (pool(points), plain)]
    torch.testing.assert_close(*gradients, atol=1e-2, rtol=1e-3)


def test_orthogonality_loss():
    rotation = torch.linalg.qr(torch.randn(1, 4, 4)).Q
    assert orthogonality_loss(rotation) < 1e-9
    assert orthogonality_loss(2 * rotation) == pytest.approx(4 * 3**2, rel=1e-4)


def test_a_spliced_shape_has_as_much_of_its_neighbour_as_it_says():
    torch.manual_seed(0)
    points = torch.nn.functional.normalize(torch.randn(40, 200, 3), dim=2) * torch.arange(1.0, 41)[:, None, None]
    spliced, parts = augment.spliced(points, 0.5)
    foreign = (spliced.norm(dim=2) - points.roll(1, 0).norm(dim=2)).abs() < 1e-3
    torch.testing.assert_close(foreign.float().mean(1), parts[:, 0], atol=1 / 200, rtol=0)
    assert 10 < parts.count_nonzero() < 30
    assert torch.equal(spliced[parts[:, 0] == 0], points[parts[:, 0] == 0])


def test_a_view_of_a_ball_shows_one_side():
    torch.manual_seed(0)
    points, counts = augment.scanned(torch.nn.functional.normalize(torch.randn(32, 1024, 3), dim=2))
    for view, count in zip(points, counts, strict=True):
        assert augment.FEWEST_POINTS <= count < 700
        assert view[:count].mean(0).norm() > 0.25
