"""The bolt paper's segmentation network, and PointNet as its baseline.

Both give `labels` (a logit a point), `kind` (logits of none and of each kind, for a fastener in the crop's middle) and
`pose` (that fastener's centre, the x and y of its axis, and the logarithm of its radius, all in the crop's frame).
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

_POINT_FEATURES = 12
_HARMONICS = 8


class Layer(nn.Module):
    """Linear, batch norm and ReLU over the last axis."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs)

    def forward(self, features: Tensor) -> Tensor:
        norm = self.norm
        if self.training:
            mapped = self.linear(features)
            return norm(mapped.flatten(0, -2)).view(mapped.shape).relu()
        # Written so, the norm folds into the weights when the model is loaded.
        assert norm.running_mean is not None and norm.running_var is not None
        scale = norm.weight / (norm.running_var + norm.eps).sqrt()
        weight, bias = self.linear.weight * scale[:, None], norm.bias - norm.running_mean * scale
        return functional.linear(features, weight, bias).relu()


def layers(*widths: int) -> nn.Sequential:
    return nn.Sequential(*(Layer(inputs, outputs) for inputs, outputs in pairwise(widths)))


def gather(features: Tensor, indices: Tensor) -> Tensor:
    """(B, N, C) at (B, ...) indices gives (B, ..., C), as one lookup in the flattened batch."""
    starts = torch.arange(features.shape[0], device=features.device) * features.shape[1]
    flat = indices + starts.view(-1, *[1] * (indices.ndim - 1))
    return features.flatten(0, 1).index_select(0, flat.flatten()).view(*indices.shape, features.shape[-1])


class Grouping(nn.Module):
    """One level down: a shared MLP over each centre's ball, then a max-pool."""

    def __init__(self, inputs: int, hidden: int, outputs: int, radius: float) -> None:
        super().__init__()
        self.radius = radius
        self.content, self.offset = nn.Linear(inputs, hidden), nn.Linear(3, hidden, bias=False)
        self.shared, self.pooled = nn.Linear(hidden, hidden, bias=False), Layer(hidden + inputs, outputs)

    def forward(self, points: Tensor, features: Tensor, centers: Tensor, balls: Tensor) -> Tensor:
        # The first map is linear, so it is applied once a point, before the gather.
        with torch.autocast(points.device.type, enabled=False):
            place = self.offset(points / self.radius)
        grouped = gather(self.content(features) + place, balls) - gather(place, centers)[:, :, None]
        return self.pooled(torch.cat([self.shared(grouped.relu()).amax(2), gather(features, centers)], -1))


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(width, width // 4) for _ in range(3))
        self.out, self.scale = nn.Linear(width // 4, width), (width // 4) ** -0.5

    def forward(self, features: Tensor) -> Tensor:
        weights = (self.query(features) * self.scale) @ self.key(features).transpose(1, 2)
        return features + self.out(weights.softmax(-1) @ self.value(features))


def interpolate(coarse: Tensor, features: Tensor, fine: Tensor, nearest: Tensor) -> Tensor:
    """Features at the `fine` points, by inverse squared distance to their three nearest `coarse` ones."""
    weights = 1 / ((gather(coarse, nearest) - fine[:, :, None]).square().sum(-1, keepdim=True) + 1e-3)
    weights = (weights / weights.sum(2, keepdim=True)).to(features.dtype)
    first, second, third = (gather(features, nearest[:, :, k]) * weights[:, :, k] for k in range(3))
    return first + second + third


def describe(points: Tensor, normals: Tensor, log_radius: Tensor) -> tuple[Tensor, Tensor]:
    """Each point's input features, in which a normal's sign cancels; and cos and sin of multiples of its bearing."""
    x, y, z = points.unbind(-1)
    out = (x * x + y * y + 1e-4).sqrt()
    cos, sin = x / out, y / out
    nx, ny, up = normals.unbind(-1)
    away, around = nx * cos + ny * sin, ny * cos - nx * sin
    # The top face and the rim are where a head differs from its look-alikes, so both get a magnified copy.
    features = [x, y, z, out, (6 * z).tanh(), (5 * out - 5).tanh(), log_radius.expand_as(x)]
    features += [up * up, away * away, up * away, up * around, away * around]
    waves = [cos, sin]
    for _ in range(_HARMONICS - 1):
        waves += [waves[-2] * cos - waves[-1] * sin, waves[-2] * sin + waves[-1] * cos]
    return torch.stack(features, -1), torch.stack(waves[::2] + waves[1::2], 1)


class Heads(nn.Module):
    """The three outputs, from each point's features and the whole crop's."""

    def __init__(self, per_point: int, whole: int, classes: int) -> None:
        super().__init__()
        self.labels, self.rings = nn.Linear(per_point, 1), nn.Linear(per_point, 12)
        self.summary = layers(whole + per_point + 12 * _HARMONICS + 12 * 4, 256, 128)
        self.kind, self.pose = nn.Linear(128, classes), nn.Linear(128, 6)

    def forward(self, points: Tensor, waves: Tensor, features: Tensor, whole: Tensor) -> dict[str, Tensor]:
        with torch.autocast(points.device.type, enabled=False):
            # Learned sets of points, such as a rim: where each lies, and its symmetry about the axis. A max-pool sees
            # neither, and six-fold symmetry is what tells a head from a disc.
            features = features.float()
            rings = self.rings(features).transpose(1, 2).softmax(-1)
            cos, sin = (rings @ waves.transpose(1, 2)).chunk(2, -1)
            symmetry = (cos * cos + sin * sin + 1e-4).sqrt()
            middle = rings @ points
            spread = rings @ points[..., :2].square().sum(-1, keepdim=True) - middle[..., :2].square().sum(-1, True)
            shape = torch.cat([symmetry, middle, (spread.relu() + 1e-3).sqrt()], -1).flatten(1)
            summary = self.summary(torch.cat([whole.float(), features.amax(1), 2 * shape], -1))
            return {"labels": self.labels(features)[..., 0], "kind": self.kind(summary), "pose": self.pose(summary)}


class BoltNetwork(nn.Module):
    """Three levels down, and interpolation back up, with self-attention on the skip connections."""

    def __init__(self, classes: int, width: int, radii: Sequence[float], attention: bool) -> None:
        super().__init__()
        widths = [width, 2 * width, 4 * width, 6 * width]
        self.stem = layers(_POINT_FEATURES, width)
        self.down = nn.ModuleList(Grouping(widths[i], width << i, widths[i + 1], radii[i]) for i in range(3))
        # The full 2,048 points are left out: attention among them would cost more than all the rest.
        self.skips = nn.ModuleList(Attention(each) if attention else nn.Identity() for each in widths[1:])
        self.whole = layers(2 * widths[3], widths[3])
        self.narrow = nn.ModuleList(nn.Linear(widths[i + 1], widths[i], bias=False) for i in range(3))
        self.up = nn.ModuleList(layers(2 * each, each, each) for each in widths[:3])
        self.heads = Heads(width, widths[3] + widths[2], classes)

    def forward(
        self,
        points: Tensor,
        normals: Tensor,
        log_radius: Tensor,
        centers1: Tensor,
        balls1: Tensor,
        nearest1: Tensor,
        centers2: Tensor,
        balls2: Tensor,
        nearest2: Tensor,
        centers3: Tensor,
        balls3: Tensor,
        nearest3: Tensor,
    ) -> dict[str, Tensor]:
        described, waves = describe(points, normals, log_radius)
        places, features = [points], [self.stem(described)]
        for down, centers, balls in zip(
            self.down, (centers1, centers2, centers3), (balls1, balls2, balls3), strict=True
        ):
            features.append(down(places[-1], features[-1], centers, balls))
            places.append(gather(places[-1], centers))
        skips = [features[0], *(skip(each) for skip, each in zip(self.skips, features[1:], strict=True))]
        rising = [self.whole(torch.cat([skips[3], skips[3].amax(1, keepdim=True).expand_as(skips[3])], -1))]
        for level, nearest in ((2, nearest3), (1, nearest2), (0, nearest1)):
            spread = interpolate(places[level + 1], self.narrow[level](rising[-1]), places[level], nearest)
            rising.append(self.up[level](torch.cat([spread, skips[level]], -1)))
        return self.heads(points, waves, rising[3], torch.cat([rising[0].amax(1), rising[1].amax(1)], -1))


class PointNet(nn.Module):
    """A shared MLP, one max-pool over the crop, and each point's features joined with the pooled ones."""

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.local, self.deep = layers(_POINT_FEATURES, 2 * width, 2 * width), layers(2 * width, 4 * width, 10 * width)
        self.context, self.joined = layers(10 * width, 4 * width), layers(6 * width, 4 * width, width)
        self.heads = Heads(width, 10 * width, classes)

    def forward(self, points: Tensor, normals: Tensor, log_radius: Tensor) -> dict[str, Tensor]:
        described, waves = describe(points, normals, log_radius)
        local = self.local(described)
        whole = self.deep(local).amax(1)
        context = self.context(whole)[:, None].expand(-1, local.shape[1], -1)
        return self.heads(points, waves, self.joined(torch.cat([local, context], -1)), whole)
