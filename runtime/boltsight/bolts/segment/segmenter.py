"""Which points are a fastener's: the paper's network, and clustering."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from boltsight import geometry
from boltsight.bolts.classify.identify import Identity
from boltsight.bolts.segment.crops import Crop, Preprocessing, cut_crop
from boltsight.geometry.survey import Survey
from boltsight.inference import Graph
from boltsight.inference.session import Arrays

Outcome = TypeVar("Outcome")

# In radii. Seen along the axis, a shadow parts a head from its washer by less than this.
_CLUSTER_GAP = 0.3


@dataclass(frozen=True, eq=False)
class Segmentation:
    identity: Identity
    crop: Crop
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
    #: Whether it has a say of its own in what is a fastener.
    judges = False

    def __init__(self, network: Graph, settings: Preprocessing) -> None:
        self._network, self._settings = network, settings

    def look(
        self, survey: Survey, identities: Sequence[Identity], then: Callable[[Segmentation], Outcome]
    ) -> list[Outcome]:
        """What `then` makes of each look. An identity with too few points about it gives none."""

        def prepare(identity: Identity) -> tuple[Arrays, tuple[Identity, Crop]] | None:
            crop = self._cut(survey, identity)
            return (crop.inputs, (identity, crop)) if crop else None

        outcomes = self._network.run_each(identities, prepare, lambda pair, said: then(self._read(*pair, said)))
        return [each for each in outcomes if each is not None]

    def _cut(self, survey: Survey, identity: Identity) -> Crop | None:
        return cut_crop(survey, identity.pose, self._settings)

    def _read(self, identity: Identity, crop: Crop, said: Arrays) -> Segmentation:
        return Segmentation(identity, crop, said["labels"] > 0)
