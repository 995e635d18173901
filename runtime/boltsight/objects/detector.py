"""A frame's points in, named things out."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from boltsight import geometry
from boltsight.cloud import Cloud, admit
from boltsight.errors import InputError
from boltsight.frame import Vector
from boltsight.inference import Backend
from boltsight.objects.boxes import Box, box_along, upright_box
from boltsight.objects.classifier import ObjectClassifier
from boltsight.objects.clusters import FEWEST_VOXELS, cluster
from boltsight.objects.creases import split_at_creases
from boltsight.objects.naming import LEAST_SCORE, UNKNOWN, Namer
from boltsight.objects.parts import FastenedPart
from boltsight.objects.people import split_people
from boltsight.objects.rejoin import rejoin
from boltsight.objects.scene import ObjectScene, places_in, survey
from boltsight.result import Bolt, DetectedObject
from boltsight.threads import parallel_map

# People, cars and tall furniture are full of creases, so only lower clusters are parted at them.
_TALLEST_PILE_MM = 900
_SURE = 0.85


@dataclass(frozen=True, eq=False)
class _Thing:
    """Some of a scene's voxels, with what the classifier makes of them among all its classes."""

    indices: np.ndarray
    box: Box
    fitting: np.ndarray
    probabilities: np.ndarray
    label: str
    score: float

    @property
    def sure(self) -> bool:
        return self.label != UNKNOWN and self.score >= _SURE


class ObjectDetector:
    """`up` overrides the direction that the supports give. `classes` narrows the labels; the rest are `unknown`."""

    def __init__(
        self,
        model: Path | None = None,
        backend: Backend | None = None,
        *,
        up: Vector | None = None,
        classes: Sequence[str] | None = None,
    ) -> None:
        if up is not None and not (np.shape(up) == (3,) and 0 < np.linalg.norm(up) < np.inf):
            raise InputError(f"up must be a direction of three numbers, not {up}")
        self._up = None if up is None else np.array(up) / np.linalg.norm(up)
        self._classifier = ObjectClassifier(model, backend)
        self._namer = Namer(self._classifier, classes)
        self.model = self._classifier.model

    def detect(self, cloud: Cloud, bolts: Sequence[Bolt] = ()) -> list[DetectedObject]:
        """The things in a frame, largest first. Raises NotSearched where it has too few points.

        Its `bolts` are not listed again, and the part that they are in is one thing.
        """
        scene = survey(cloud, self._up)
        part = FastenedPart(scene, [places_in(cloud.rows, bolt.rows) for bolt in bolts])
        things, body = self._beside(part, scene)
        low = [thing for thing in things if thing.box.extent[2] < _TALLEST_PILE_MM]
        tall = [thing for thing in things if thing.box.extent[2] >= _TALLEST_PILE_MM]
        things = self._part_piles(scene, low)
        things += chain(*parallel_map(lambda thing: self._part_people(scene, thing), tall))
        found = parallel_map(lambda thing: self._report(cloud, scene, thing), [*things, *body])
        return sorted(found, key=lambda detection: -detection.points)

    def warm_up(self) -> None:
        """Compile every kernel that a frame can reach, and run the model."""
        self.model.warm_up()
        towers = admit(_warm_up_points(), "mm")
        self.detect(towers)
        places_in(towers.rows, towers.rows[:1])  # which only a frame with bolts needs
        self._classifier.logits([towers.points])
        geometry.voxel_grid(np.tile(towers.points, (3, 1)), 10.0)  # enough points to be shared among threads

    def _beside(self, part: FastenedPart, scene: ObjectScene) -> tuple[list[_Thing], list[_Thing]]:
        """The things that are not the part's; and its body, if enough of that stands clear of the support."""
        free, own, things = list[np.ndarray](), list[np.ndarray](), list[_Thing]()
        for each in cluster(scene):
            (own if part.holds_a_fastener(each) else free).append(each)
        for thing in self._describe(scene, free):
            if thing.sure or not part.may_own(thing.indices):
                things.append(thing)
            else:
                own.append(thing.indices)
        if len(body := part.body(own)) < FEWEST_VOXELS:
            return things, []
        fitting = np.zeros(len(self._classifier.classes), bool)
        nameless = self._namer.probabilities([scene.points[body]], [fitting])[0]
        return things, [_Thing(body, upright_box(scene.points[body]), fitting, nameless, UNKNOWN, 1.0)]

    def _describe(self, scene: ObjectScene, clusters: Sequence[np.ndarray]) -> list[_Thing]:
        clouds = [scene.points[indices] for indices in clusters]
        boxes = [_grounded(scene, i, upright_box(points)) for i, points in zip(clusters, clouds, strict=True)]
        fitting = [self._namer.fitting(b.extent, scene.heights[i].max()) for i, b in zip(clusters, boxes, strict=True)]
        rows = zip(clusters, boxes, fitting, self._namer.probabilities(clouds, fitting), strict=True)
        return [_Thing(i, box, fits, p, *self._namer.name(p, fits, narrowed=False)) for i, box, fits, p in rows]

    def _part_piles(self, scene: ObjectScene, things: Sequence[_Thing]) -> list[_Thing]:
        """What is surely named is one thing, whatever its creases."""
        splits = parallel_map(lambda t: [t.indices] if t.sure else split_at_creases(scene, t.indices), things)
        pieces = [piece for parts in splits for piece in parts]
        wholes = [
            thing if len(parts) == 1 else None for thing, parts in zip(things, splits, strict=True) for _ in parts
        ]
        kept, changed = [], []
        for places in rejoin(scene, pieces):
            if len(places) == 1 and (whole := wholes[places[0]]):
                kept.append(whole)
            else:
                changed.append(np.concatenate([pieces[place] for place in places]))
        return kept + self._describe(scene, changed)

    def _part_people(self, scene: ObjectScene, thing: _Thing) -> list[_Thing]:
        if thing.sure and thing.label != "person":
            return [thing]
        figures, rest = split_people(scene, thing.indices)
        if len(rest) < FEWEST_VOXELS:
            return self._describe(scene, figures) if len(figures) > 1 else [thing]
        # A car's corner has a figure's build too, so to be cut out of something else it must surely be a person.
        people = [part for part in self._describe(scene, figures) if part.label == "person" and part.sure]
        if not people:
            return [thing]
        others = np.setdiff1d(thing.indices, np.concatenate([person.indices for person in people]))
        return people + self._describe(scene, [others])

    def _report(self, cloud: Cloud, scene: ObjectScene, thing: _Thing) -> DetectedObject:
        members = scene.members(thing.indices)
        box = box_along(cloud.points.take(members, axis=0), thing.box.axes @ scene.axes)
        box = _grounded(scene, thing.indices, box)
        # With neither a support nor a setting, up is a guess, and the thing may be a piece of something larger.
        guessed = self._up is None and not scene.clearance
        label, score = self._namer.name(thing.probabilities, thing.fitting, least=_SURE if guessed else LEAST_SCORE)
        extent, (along, across, up) = tuple((box.extent / cloud.mm_per_unit).tolist()), box.axes.tolist()
        center, axes = cloud.to_input(box.center), (tuple(along), tuple(across), tuple(up))
        return DetectedObject(label, score, center, extent, axes, len(members), cloud.rows[members])


def _grounded(scene: ObjectScene, indices: np.ndarray, box: Box) -> Box:
    """The box with the foot that went with the support, if the thing reaches down to that."""
    lowest = float(scene.heights[indices].min())
    foot = min(lowest, scene.clearance) if 0 < lowest < 2 * scene.clearance else 0.0
    return Box(box.center - box.axes[2] * foot / 2, box.extent + np.array([0, 0, foot]), box.axes)


def _warm_up_points() -> np.ndarray:
    """A floor with two stepped towers on it."""
    x, y = (axis.ravel() for axis in np.mgrid[-200:200:2.5, -200:200:2.5])
    spread = np.hypot(abs(x) - 60, y)
    return np.c_[x, y, np.where(spread < 50, np.minimum(150, 300 - 6 * spread), 0) + 1]
