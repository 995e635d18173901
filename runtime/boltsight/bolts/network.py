"""What the segmentation network makes of the points about a pose."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from boltsight import geometry
from boltsight.bolts.crops import Crop, Preprocessing, cut_crop
from boltsight.bolts.pose import Pose
from boltsight.bolts.sizes import KINDS
from boltsight.bolts.survey import Survey
from boltsight.errors import InputError
from boltsight.inference import Backend, Model
from boltsight.result import Kind
from boltsight.threads import parallel_map

CLASSES = ("none", *KINDS)

# In radii. Seen along the axis, a shadow parts a head from its washer by less than this.
_CLUSTER_GAP = 0.3


@dataclass(frozen=True, eq=False)
class Look:
    """`odds` is the logit that a fastener stands in the crop's middle; `kind` and `pose` describe it."""

    crop: Crop
    odds: float
    kind: Kind
    pose: Pose
    #: For each of the network's points, whether it is on any fastener.
    on_fastener: np.ndarray

    def labels(self) -> tuple[np.ndarray, np.ndarray]:
        """For each full-resolution point: whether it is on any fastener, and whether in this one's cluster."""
        points = self.crop.inputs["points"][self.on_fastener] * np.float32([1, 1, 0])
        middle = self.crop.pose.to_local(self.pose.center)[:2] / self.crop.pose.radius
        within = np.linalg.norm(points[:, :2] - middle, axis=1) < self.pose.radius / self.crop.pose.radius
        clusters, codes = geometry.euclidean_clusters(points, _CLUSTER_GAP), self.on_fastener.astype(np.int8)
        codes[self.on_fastener] += np.isin(clusters, clusters[within])
        codes = self.crop.spread(codes)
        return codes > 0, codes > 1


class Segmenter:
    def __init__(self, path: Path | None, backend: Backend) -> None:
        self.model = Model(path, "bolts", backend)
        if tuple(self.model.metadata.classes) != CLASSES:
            raise InputError(f"{self.model.path}: a bolt model's classes are {', '.join(CLASSES)}")
        self._settings = Preprocessing.from_metadata(self.model.metadata.preprocessing, self.model.path)

    def look(self, survey: Survey, poses: Sequence[Pose]) -> list[Look]:
        """One batch. A pose with too few points about it gives no look."""
        crops = [crop for crop in parallel_map(partial(cut_crop, survey, settings=self._settings), poses) if crop]
        if not crops:
            return []
        said = self.model.run({name: np.stack([crop.inputs[name] for crop in crops]) for name in crops[0].inputs})
        return list(map(_read, crops, said["labels"], said["kind"], said["pose"]))


def _read(crop: Crop, labels: np.ndarray, kind: np.ndarray, pose: np.ndarray) -> Look:
    frame, pose = crop.pose, pose.astype(np.float64)
    axis = np.array([pose[3], pose[4], 1]) @ frame.basis
    radius = frame.radius * float(np.exp(np.clip(pose[5], -1, 1)))
    found = Pose(frame.from_local(pose[:3] * frame.radius), axis / np.linalg.norm(axis), radius)
    return Look(crop, float(np.logaddexp.reduce(kind[1:]) - kind[0]), KINDS[kind[1:].argmax()], found, labels > 0)
