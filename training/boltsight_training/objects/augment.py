"""Random changes to (B, N, 3) upright shapes of unit radius, batched on their device and without a host sync."""

import math

import torch
from torch import Tensor

FEWEST_POINTS = 48
_GRID = 96


def _uniform(like: Tensor, low: float, high: float, columns: int = 1) -> Tensor:
    return torch.empty(len(like), columns, device=like.device).uniform_(low, high)


def _chance(like: Tensor, share: float) -> Tensor:
    return _uniform(like, 0, 1) < share


def _rotate(points: Tensor, angles: Tensor, first: int, second: int) -> Tensor:
    """Turn axis `first` toward axis `second` by (B, 1) angles."""
    columns, cos, sin = list(points.unbind(2)), angles.cos(), angles.sin()
    a, b = columns[first], columns[second]
    columns[first], columns[second] = a * cos - b * sin, a * sin + b * cos
    return torch.stack(columns, 2)


def take(points: Tensor, indices: Tensor) -> Tensor:
    """Each shape's points at its own (B, M) indices."""
    return points.gather(1, indices[..., None].expand(-1, -1, 3))


def shuffled(points: Tensor, counts: Tensor) -> Tensor:
    """Each shape's first `counts` points in a new order, before the repeats that fill it up."""
    keys = torch.rand_like(points[..., 0]) + (torch.arange(points.shape[1], device=points.device) >= counts[:, None])
    return take(points, keys.argsort(dim=1))


def turned(points: Tensor, share: float = 1.0) -> Tensor:
    """A `share` of the shapes at a random heading."""
    return _rotate(points, _uniform(points, 0, math.tau) * _chance(points, share), 0, 1)


def stretched(points: Tensor, most: float) -> Tensor:
    """Each axis scaled by a factor between 1 / `most` and `most`, and half of the shapes mirrored."""
    return mirrored(points * _uniform(points, -math.log(most), math.log(most), 3).exp()[:, None], 1)


def mirrored(points: Tensor, axes: int) -> Tensor:
    """Each of the first `axes` axes reversed in half of the shapes."""
    signs = 1 - 2 * (_uniform(points, 0, 1, axes) < 0.5).float()
    return torch.cat([points[..., :axes] * signs[:, None], points[..., axes:]], 2)


def spliced(points: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """A `share` of the shapes with up to half cut off by a plane, and the same side of the shape before in its place.

    Returns the points, in random order, and (B, 1) how much of each shape is the other's.
    """
    direction, other = torch.randn_like(points[:, :1]), points.roll(1, 0)
    own, other = (take(each, (each * direction).sum(2).argsort(dim=1)) for each in (points, other))
    part, ranks = _uniform(points, 0, 0.5) * _chance(points, share), torch.rand_like(points[..., 0]).argsort(dim=1)
    whole = torch.where((ranks < part * ranks.shape[1])[..., None], take(other, ranks), take(own, ranks))
    return torch.where(part[..., None] > 0, whole, points), part


def point_counts(points: Tensor, sparse: float) -> Tensor:
    """(B,) counts: all points, or for a `sparse` share of the shapes a log-uniform number of them."""
    fewer = _uniform(points, math.log(FEWEST_POINTS), math.log(points.shape[1])).exp().long()
    return torch.where(_chance(points, sparse), fewer, points.shape[1])[:, 0]


def scanned(points: Tensor) -> tuple[Tensor, Tensor]:
    """Each shape as one sensor would see it in a scene: the points, those seen first, and (B,) counts of those."""
    steep = _chance(points, 0.4)
    elevation = torch.where(steep, _uniform(points, 0.2, 1.4), _uniform(points, -0.05, 0.25))
    points, kept = _on_floor(turned(points))
    view = _rotate(points, elevation, 1, 2)  # x across the image, y away from the sensor, z up the image
    seen = _visible(view, kept)
    view, on_line = _scan_lines(view, seen)
    for fewer in (on_line, _unobstructed(view)):
        seen = torch.where((seen & fewer).sum(1, keepdim=True) >= FEWEST_POINTS, seen & fewer, seen)
    view[..., 1] += torch.randn_like(view[..., 1]) * _uniform(view, 0, 0.025)
    # The estimate of "up" is a little off, and the sensor may stand on any side.
    points = turned(_rotate(view, _uniform(view, -0.06, 0.06) - elevation, 1, 2))
    order = (~seen).to(torch.uint8).argsort(dim=1, stable=True)
    return take(points, order), seen.sum(1).clamp(min=8)


def _fractions(values: Tensor) -> tuple[Tensor, Tensor]:
    """(B, N) values as shares of their range, and that (B, 1) range."""
    low, high = values.aminmax(dim=1, keepdim=True)
    span = (high - low).clamp(min=1e-3)
    return (values - low) / span, span


def _on_floor(points: Tensor) -> tuple[Tensor, Tensor]:
    """Most shapes lose their feet with the floor; a few keep some floor. Returns the points and which are kept."""
    heights, _ = _fractions(points[..., 2])
    with_floor = _chance(points, 0.1)
    floor = torch.cat([points[..., :2] * 1.3, points[..., 2:].amin(1, keepdim=True).expand_as(points[..., 2:])], 2)
    moved = with_floor & (torch.rand_like(heights) < _uniform(points, 0, 0.15))
    return torch.where(moved[..., None], floor, points), with_floor | (heights >= _uniform(points, -0.03, 0.2))


def _nearest_in_cell(depths: Tensor, kept: Tensor, columns: Tensor, rows: Tensor) -> Tensor:
    cells = rows.long().clamp(0, _GRID - 1) * _GRID + columns.long().clamp(0, _GRID - 1)
    nearest = depths.new_full((len(depths), _GRID * _GRID), torch.inf)
    return nearest.scatter_reduce_(1, cells, depths.masked_fill(~kept, torch.inf), "amin").gather(1, cells)


def _visible(view: Tensor, kept: Tensor) -> Tensor:
    """A depth buffer whose cells are wide enough for the front of the shape to fill them."""
    (across, width), (up, height) = _fractions(view[..., 0]), _fractions(view[..., 2])
    cell = (width * height * _uniform(view, 4, 8) / view.shape[1]).sqrt()
    nearest = _nearest_in_cell(view[..., 1], kept, across * width / cell, up * height / cell)
    return kept & (view[..., 1] <= nearest + 1.5 * cell)


def _scan_lines(view: Tensor, seen: Tensor) -> tuple[Tensor, Tensor]:
    """One return a ray, so that grazing faces are sparse. Half of the views lie in a lidar's rows."""
    (across, width), (up, height) = _fractions(view[..., 0]), _fractions(view[..., 2])
    lidar = _chance(view, 0.5)
    rows = torch.where(lidar, _uniform(view, math.log(8), math.log(48)).exp(), _uniform(view, 30, 90))
    columns = (rows * width / height * torch.where(lidar, _uniform(view, 1.5, 4), 1.0)).clamp(max=_GRID - 1)
    first = view[..., 1] <= _nearest_in_cell(view[..., 1], seen, across * columns, up * rows)
    view = view.clone()
    view[..., 2] += lidar * (0.5 - (up * rows).frac()) * height / rows
    return view, first


def _unobstructed(view: Tensor) -> Tensor:
    """Something in front hides one side of some shapes, and glass or gloss leaves holes in some."""
    direction = _uniform(view, 0, math.tau)
    along, _ = _fractions(view[..., 0] * direction.cos() + view[..., 2] * direction.sin())
    hidden = _chance(view, 0.35) & (along < _uniform(view, 0, 0.45))
    gaps = (view[:, :, None, ::2] - view[:, None, :3, ::2]).norm(dim=3)
    size = (_fractions(view[..., 0])[1] * _fractions(view[..., 2])[1]).sqrt()
    holes = _chance(view, 0.4) & (gaps < (size * _uniform(view, 0, 0.18, 3))[:, None]).any(2)
    return ~(hidden | holes)
