"""What the segmentation network makes of the points about a pose."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from boltsight import geometry
from boltsight.bolts.crops import Crop, Preprocessing, cut_crop
from boltsight.bolts.proposals import Proposal
from boltsight.bolts.sizes import KINDS
from boltsight.bolts.survey import Survey
from boltsight.errors import InputError
from boltsight.inference import Backend, Model
from boltsight.result import Kind
from boltsight.threads import parallel_map

CLASSES = ("none", *KINDS)

# In radii. Seen along the axis, a shadow parts a head from its washer by less than this.
_CLUSTER_GAP = 0.3
# A searched frame holds more look-alikes than a training batch does. These are a logistic fit on 600 simulated frames.
_SLOPE, _PRIOR = 0.82, -0.81


@dataclass(frozen=True, eq=False)
class Look:
    """`odds` is the logit that a fastener stands in the crop's middle, and `kind` is its likeliest kind."""

    crop: Crop
    odds: float
    kind: Kind
    #: For each of the network's points, whether it is on any fastener.
    on_fastener: np.ndarray

    def labels(self) -> tuple[np.ndarray, np.ndarray]:
        """For each full-resolution point: whether it is on any fastener, and whether in this one's cluster."""
        points = self.crop.inputs["points"][self.on_fastener] * np.array([1, 1, 0], np.float32)
        within = np.linalg.norm(points, axis=1) < 1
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

    def look(self, survey: Survey, proposals: Sequence[Proposal]) -> list[Look]:
        """One batch. A proposal with too few points about it gives no look."""
        crops = [crop for crop in parallel_map(partial(cut_crop, survey, settings=self._settings), proposals) if crop]
        if not crops:
            return []
        said = self.model.run({name: np.stack([crop.inputs[name] for crop in crops]) for name in crops[0].inputs})
        return list(map(_read, crops, said["labels"], said["kind"]))


def _read(crop: Crop, labels: np.ndarray, kind: np.ndarray) -> Look:
    odds = float(np.logaddexp.reduce(kind[1:]) - kind[0])
    return Look(crop, _SLOPE * odds + _PRIOR, KINDS[kind[1:].argmax()], labels > 0)
