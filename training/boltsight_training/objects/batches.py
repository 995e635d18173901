"""A whole batch's network inputs, made on the training device."""

import numpy as np
import torch
from torch import Tensor

from boltsight.objects.shapes import ShapeLayout
from boltsight_training.objects.augment import take


def arrange(layout: ShapeLayout, points: Tensor, counts: Tensor) -> dict[str, Tensor]:
    """The network's inputs for (B, N, 3) points in random order, of which each shape's first `counts` are real."""
    slots = torch.arange(points.shape[1], device=points.device)
    real, repeated = slots < counts[:, None], slots % counts[:, None]
    points = take(points, repeated)
    points = points - (points * real[..., None]).sum(1, keepdim=True) / counts[:, None, None]
    points = points / points.norm(dim=2).amax(1).clamp(min=1e-20)[:, None, None]
    if not layout.centres:
        return {"points": points}
    if not points.is_cuda:  # the runtime's kernels are several times faster there
        shapes = [layout.arrange(shape[:count]) for shape, count in zip(points.numpy(), counts.tolist(), strict=True)]
        return {name: torch.from_numpy(np.stack([shape[name] for shape in shapes])) for name in shapes[0]}
    return with_levels(layout, points, counts)


def with_levels(layout: ShapeLayout, points: Tensor, counts: Tensor) -> dict[str, Tensor]:
    """`ShapeLayout.arrange` in batched operators, for normalised points. A test holds the two equal."""
    slots = torch.arange(points.shape[1], device=points.device)
    real, repeated = slots < counts[:, None], slots % counts[:, None]
    x, y, z = points.unbind(2)
    angles = torch.atan2((2 * x * y * real).sum(1, keepdim=True), ((x * x - y * y) * real).sum(1, keepdim=True)) / 2
    points = torch.stack([x * angles.cos() + y * angles.sin(), y * angles.cos() - x * angles.sin(), z], 2)
    points = take(points, _spread_first(points, real, layout.centres[0]).gather(1, repeated))
    inputs, size = {"points": points}, points.shape[1]
    for level, centres in enumerate(layout.centres):
        distances = torch.cdist(points[:, :centres], points[:, :size]).masked_fill_(~real[:, None, :size], torch.inf)
        for name, among in ((f"finer{level}", distances), (f"peers{level}", distances[..., :centres])):
            inputs[name] = among.topk(layout.neighbours, largest=False, sorted=False).indices
        size = centres
    return inputs


def _farther(points: Tensor, nearest: Tensor, pick: Tensor) -> tuple[Tensor, Tensor]:
    x, y, z = (points - take(points, pick)).unbind(2)
    nearest = torch.minimum(nearest, x * x + y * y + z * z)
    return nearest, nearest.argmax(1, keepdim=True)


def _spread_first(points: Tensor, real: Tensor, count: int) -> Tensor:
    """An order with `count` farthest-point samples first, then the other real points as they were."""
    nearest = torch.full_like(points[..., 0], torch.inf)
    farther = torch.compile(_farther, dynamic=True) if points.is_cuda else _farther
    picks = [torch.zeros_like(real[:, :1], dtype=torch.long)]
    for _ in range(count - 1):
        nearest, pick = farther(points, nearest, picks[-1])
        picks.append(pick)
    ranks = torch.arange(count + points.shape[1], device=points.device).expand(len(points), -1)
    keys = ranks[:, count:].scatter_reduce(1, torch.cat(picks, 1), ranks[:, :count], "amin")
    return keys.masked_fill(~real, ranks.shape[1]).argsort(dim=1)
