"""The object classifier as the trainer sees it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
import yaml
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn import functional as F

from boltsight.errors import InputError
from boltsight.objects.shapes import ShapeLayout
from boltsight_training.checkpoint import load_start
from boltsight_training.objects import augment, street, synthetic
from boltsight_training.objects.batches import arrange
from boltsight_training.objects.networks import AlignedPointNet, LocalNet, orthogonality_loss
from boltsight_training.objects.shapes import Shapes, load_shapes
from boltsight_training.recipe import Recipe, Section

Share = Annotated[float, Field(ge=0, le=1)]
Triple = tuple[PositiveInt, PositiveInt, PositiveInt]

_VALIDATION_BATCH = 128
# How far the limits of a class's size lie beyond its smallest and largest example.
_SIZE_MARGIN = 1.4


class NetworkSettings(Section):
    kind: Literal["local", "pointnet"] = "local"
    points: int = Field(1024, ge=64)
    dropout: Share = 0.3
    #: One more output, for things of no class.
    reject: bool = True
    #: The rest is for `local`.
    centres: Triple = (384, 96, 24)
    neighbours: PositiveInt = 20
    widths: Triple = (80, 160, 256)
    blocks: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt] = (2, 3, 2)
    layout_width: int = Field(64, ge=2)
    drop_path: Share = 0.1
    #: How many mirror images of a shape the runtime averages.
    mirrors: Literal[2, 4] = 4

    @model_validator(mode="after")
    def _levels_shrink(self) -> Self:
        sizes = [self.points, *self.centres, self.neighbours]
        if self.kind == "local" and sizes != sorted(sizes, reverse=True):
            raise ValueError("points, the three centres and neighbours must not grow in that order")
        return self

    @property
    def layout(self) -> ShapeLayout:
        if self.kind == "pointnet":
            return ShapeLayout(self.points)
        return ShapeLayout(self.points, self.centres, self.neighbours, self.mirrors)


class DataSettings(Section):
    path: Path
    #: The share of each class that is held back to choose the checkpoint.
    validation: float = Field(0.08, gt=0, lt=1)
    #: Shares of a batch: one-sided views; whole shapes at a random heading; shapes with fewer points.
    views: Share = 0.35
    turned: Share = 1.0
    sparse: Share = 0.35
    #: The share of the whole shapes that have a part of another in place of their own.
    spliced: Share = 0.0
    #: Whole shapes are drawn in proportion to their class's size at 0, and equally by class at 1.
    balance: Share = 0.0
    #: Checkpoints of networks with the same inputs and classes, and how much their answers count beside the labels.
    teachers: list[Path] = Field(default_factory=list)
    taught: Share = 0.8
    #: For `pointnet`: train on this many of each shape's points, drawn anew at each step. Validation uses all.
    drawn_points: int | None = Field(None, ge=64)
    #: The largest scale factor of an axis, and the noise relative to the shape's radius.
    stretch: float = Field(1.3, ge=1)
    jitter: float = Field(0.0, ge=0)
    #: The share of the views that show things of no class.
    clutter: float = Field(0.15, ge=0, lt=1)
    #: The share of a batch that is generated lidar sweeps, and the weight of each class in them beside scenery's 3.
    sweeps: Share = 0.0
    street: dict[Literal["person", "car"], PositiveInt] = Field(default_factory=dict)
    #: How many shapes are generated for each unit of weight.
    generated_shapes: PositiveInt = 1000
    #: Weights in the loss.
    label_smoothing: Share = 0.1
    orthogonality: float = Field(0.001, ge=0)
    #: Real sizes: everyday ones by class name, then those measured in the files' `units`, then `sizes_m`.
    typical_sizes: bool = False
    units: Literal["mm", "m"] | None = None
    #: By class: the least and the greatest height, the least and the greatest length, and the greatest width.
    sizes_m: dict[str, tuple[float, float, float, float, float]] = Field(default_factory=dict)


class ObjectJob:
    """Keeps every shape on the training device, where a step makes its views and neighbour indices."""

    replayable = True

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        network, self._data = NetworkSettings.parse(recipe.network, "network"), DataSettings.parse(recipe.data, "data")
        if self._data.drawn_points and network.kind != "pointnet":
            raise InputError("data: drawn_points is only for the network `pointnet`")
        self._layout, self._views = network.layout, round(self._data.views * recipe.batch_size)
        self._sweeps = round(self._data.sweeps * recipe.batch_size)
        self._whole = recipe.batch_size - self._views - self._sweeps
        shapes = load_shapes(self._data.path, "train", self._layout, self._data.units)
        held = shapes.validation_rows(self._data.validation)
        _check(shapes, held, self._data, recipe.batch_size)
        self._rows = np.setdiff1d(np.arange(len(shapes.labels)), held)
        self.classes: Sequence[str] = shapes.classes
        self._teachers = [self._teacher(path, network, device) for path in self._data.teachers]
        odds = np.bincount(shapes.labels)[shapes.labels[self._rows]] ** -self._data.balance
        self._whole_odds = odds / odds.sum() if self._data.balance else None
        self.preprocessing: Mapping[str, Any] = asdict(self._layout) | {"sizes_m": size_limits(shapes, self._data)}
        clouds, labels = list(map(self._layout.sample, shapes.clouds)), shapes.labels.tolist()
        self._generate(clouds, labels, network.reject, recipe.seed)
        self._examples = [self._layout.arrange(clouds[row]) for row in held[:: max(1, len(held) // 4)][:4]]
        self._points = torch.tensor(np.stack([np.resize(c, (network.points, 3)) for c in clouds]), device=device)
        self._counts = torch.tensor([len(cloud) for cloud in clouds], device=device)
        self._labels, self._held = torch.tensor(labels, device=device), torch.tensor(held, device=device)

    def _teacher(self, path: Path, pupil: NetworkSettings, device: torch.device) -> nn.Module:
        checkpoint = load_start(str(path), "objects")
        section, classes = checkpoint.metadata.recipe["network"], checkpoint.metadata.classes
        own = NetworkSettings.parse(section, path)
        if (own.layout, own.reject, classes) != (pupil.layout, pupil.reject, self.classes):
            raise InputError(
                f"{path}: a teacher must have its pupil's classes, points, centres, neighbours and mirrors"
            )
        teacher = self.build_network(section, classes)
        teacher.load_state_dict(checkpoint.weights)
        if device.type == "cuda":
            teacher.compile(dynamic=False)
        return teacher.to(device).eval().requires_grad_(False)

    def _generate(self, clouds: list[np.ndarray], labels: list[int], reject: bool, seed: int) -> None:
        """Add the generated shapes, and set what views and sweeps are drawn from."""
        rng, count, none = np.random.default_rng(seed), self._data.generated_shapes, len(self.classes)

        def add(make: Callable[[], np.ndarray], label: int, weight: int) -> np.ndarray:
            clouds.extend(self._layout.sample(make()) for _ in range(weight * count))
            labels.extend([label] * weight * count)
            return np.arange(len(clouds) - weight * count, len(clouds))

        # Views are equal by class, as scenes favour none.
        by_row = np.array(labels)[self._rows]
        self._viewed, odds = self._rows, 1 / np.bincount(by_row)[by_row]
        if reject and self._views and self._data.clutter:
            rows = add(partial(synthetic.clutter, rng, self._layout.points), none, 4)
            each = odds.sum() * self._data.clutter / (1 - self._data.clutter) / len(rows)
            self._viewed, odds = np.append(self._viewed, rows), np.append(odds, np.full(len(rows), each))
        self._view_odds = odds / odds.sum()
        bodies = [(street.MAKERS[name], self.classes.index(name), n) for name, n in self._data.street.items()]
        bodies += [(street.scenery, none, 3)] * reject
        pools = [add(partial(street.swept, make, rng), *rest) for make, *rest in bodies if self._sweeps]
        self._swept = np.concatenate([np.empty(0, np.int64), *pools])

    @staticmethod
    def build_network(section: Mapping[str, Any], classes: Sequence[str]) -> nn.Module:
        settings = NetworkSettings.parse(section, "network")
        outputs = len(classes) + settings.reject
        if settings.kind == "pointnet":
            return AlignedPointNet(outputs, settings.dropout)
        return LocalNet(
            outputs, settings.widths, settings.layout_width, settings.blocks, settings.dropout, settings.drop_path
        )

    def batch(self, rng: np.random.Generator) -> Mapping[str, np.ndarray]:
        whole, swept = rng.choice(self._rows, self._whole, p=self._whole_odds), rng.choice(self._swept, self._sweeps)
        return {"rows": np.concatenate([whole, swept, rng.choice(self._viewed, self._views, p=self._view_odds)])}

    def loss(self, network: nn.Module, batch: Mapping[str, Tensor]) -> Tensor:
        rows, penalty = batch["rows"], torch.zeros((), device=self._points.device)
        with torch.autocast(rows.device.type, enabled=False):
            points, counts, foreign = self._augmented(rows)
            inputs = arrange(self._layout, points, counts)
        if isinstance(network, AlignedPointNet):
            logits, transforms = network.logits_and_transforms(**inputs)
            penalty = self._data.orthogonality * sum(map(orthogonality_loss, transforms), penalty)
        else:
            logits = network(**inputs)
        own = (self._labels[rows, None] == torch.arange(logits.shape[1], device=rows.device)).float()
        other = torch.cat([own[: self._whole].roll(1, 0), own[self._whole :]])
        wanted = own.lerp(other, foreign) * (1 - self._data.label_smoothing) + self._data.label_smoothing / own.shape[1]
        if self._teachers:
            wanted = wanted.lerp(self._taught(inputs), self._data.taught)
        return F.cross_entropy(logits.float(), wanted) + penalty

    def _taught(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Each teacher sees a mirror image of its own, so that the pupil learns their mean over those too."""
        said = [each(**{**inputs, "points": augment.mirrored(inputs["points"], 2)}) for each in self._teachers]
        return torch.stack(said).float().softmax(2).mean(0)

    def _augmented(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Points, their counts, and (B, 1) how much of each shape was taken from the one before."""
        counts, whole = self._counts[rows], self._whole + self._sweeps
        points = augment.stretched(augment.shuffled(self._points[rows], counts), self._data.stretch)
        foreign = torch.zeros_like(points[:, 0, :1])
        if self._data.spliced:
            points[: self._whole], foreign[: self._whole] = augment.spliced(points[: self._whole], self._data.spliced)
        points[:whole] = augment.turned(points[:whole], self._data.turned)
        if self._views:
            points[whole:], seen = augment.scanned(points[whole:])
            counts[whole:] = torch.minimum(counts[whole:], seen)
        points += self._data.jitter * torch.randn_like(points)
        points = points[:, : self._data.drawn_points]
        return points, torch.minimum(counts, augment.point_counts(points, self._data.sparse)), foreign

    def validate(self, network: nn.Module) -> Mapping[str, float]:
        """`overall` weighs whole shapes against the harder cases as the recipe's batches do."""
        hits: dict[str, list[Tensor]] = {"accuracy": [], "any_heading": [], "at_64_points": [], "one_sided": []}
        device = self._points.device
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(0)
            for rows in self._held.split(_VALIDATION_BATCH):
                points, counts = self._points[rows], self._counts[rows]
                cases = (points, counts), (augment.turned(points), counts), (points, counts.clamp(max=64))
                for name, case in zip(hits, (*cases, augment.scanned(points)), strict=True):
                    logits = network(**arrange(self._layout, *case))[:, : len(self.classes)]
                    hits[name].append(logits.argmax(1) == self._labels[rows])
        scores = {name: torch.cat(parts).float().mean().item() for name, parts in hits.items()}
        weights = [1, self._data.turned, self._data.sparse, self._data.views]
        return {"overall": float(np.average(list(scores.values()), weights=weights)), **scores}

    def examples(self) -> Mapping[str, np.ndarray]:
        return {name: np.stack([inputs[name] for inputs in self._examples]) for name in self._examples[0]}


def _check(shapes: Shapes, held: np.ndarray, data: DataSettings, batch_size: int) -> None:
    if len(shapes.classes) < 2 or not len(held):
        raise InputError(f"{data.path}: training needs at least two classes, and two shapes in one of them")
    if strange := {*data.street, *data.sizes_m} - set(shapes.classes):
        raise InputError(f"data: {', '.join(sorted(strange))} is not among the classes of {data.path}")
    if round(data.views * batch_size) + round(data.sweeps * batch_size) > batch_size or (
        data.sweeps and not data.street
    ):
        raise InputError("data: views and sweeps must fit in one batch, and sweeps need a class under `street`")
    if batch_size < 2:
        raise InputError("batch_size must be at least 2")


def size_limits(shapes: Shapes, data: DataSettings) -> dict[str, list[float]]:
    """By class: least and most height, least and most length, and most width, in metres."""
    typical = yaml.safe_load(Path(__file__).with_name("typical_sizes.yaml").read_bytes()) if data.typical_sizes else {}
    limits = {name: typical[name] for name in shapes.classes if name in typical}
    for label, name in enumerate(shapes.classes):
        extents = shapes.extents_m[shapes.labels == label]
        if len(extents) and np.isfinite(extents).all():
            (long, wide, high), most = extents.min(0) / _SIZE_MARGIN, extents.max(0) * _SIZE_MARGIN
            # From one side, a thing may show no more than its width.
            limits[name] = np.array([high, most[2], min(long, wide), most[0], most[1]]).round(4).tolist()
    return limits | {name: list(limit) for name, limit in data.sizes_m.items()}
