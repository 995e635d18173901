"""Which points belong to a fastener: the segmentation network, and then clustering."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from boltsight import geometry
from boltsight.bolts.classify.identify import Identity
from boltsight.bolts.segment.crops import Crop, Preprocessing, cut_crop
from boltsight.geometry.rings import distances_from_axis
from boltsight.geometry.survey import Survey
from boltsight.inference import Graph
from boltsight.inference.session import Arrays

Outcome = TypeVar("Outcome")

# In radii: the widest gap within a cluster. Seen along the axis, a shadow parts a head from its washer by less.
_CLUSTER_GAP = 0.3
# A few crops in a row find each step's code still in the processor's cache, and share the overhead of a run.
_CPU_BATCH = 4
# Multiplying points by this drops their heights.
_FLATTEN = np.array([1, 1, 0], np.float32)


class PointLabels(NamedTuple):
    """Masks of a crop's points at full resolution."""

    on_any_fastener: np.ndarray
    #: Those of them that are in the cluster about the crop's axis.
    on_this_fastener: np.ndarray


@dataclass(frozen=True, eq=False)
class Segmentation:
    identity: Identity
    crop: Crop
    #: For each of the network's points, whether it is on any fastener.
    on_fastener: np.ndarray

    def labels(self) -> PointLabels:
        points = self.crop.inputs["points"][self.on_fastener] * _FLATTEN
        clusters = geometry.euclidean_clusters(points, _CLUSTER_GAP)
        is_own = np.zeros(len(points), bool)
        is_own[clusters[distances_from_axis(points) < 1]] = True
        # One code holds both masks, so that it is spread only once: 0 on no fastener, 1 on another, 2 on this one.
        codes = self.on_fastener.astype(np.int8)
        codes[self.on_fastener] += is_own[clusters]
        codes = self.crop.spread(codes)
        return PointLabels(on_any_fastener=codes > 0, on_this_fastener=codes > 1)


class Segmenter:
    #: Whether its network also decides what is a fastener.
    classifies = False

    def __init__(self, network: Graph, settings: Preprocessing) -> None:
        self._network = network
        self._settings = settings

    def segment(
        self, survey: Survey, identities: Sequence[Identity], then: Callable[[Segmentation], Outcome]
    ) -> list[Outcome]:
        """Segment each identity, and call `then` on that in the same thread. One with too few points is left out."""

        def prepare(identity: Identity) -> tuple[Arrays, tuple[Identity, Crop]] | None:
            crop = self._cut(survey, identity)
            if crop is None:
                return None
            return crop.inputs, (identity, crop)

        def finish(prepared: tuple[Identity, Crop], outputs: Arrays) -> Outcome:
            identity, crop = prepared
            return then(self._read(identity, crop, outputs))

        outcomes = self._network.run_each(identities, prepare, finish, cpu_batch=_CPU_BATCH)
        return [each for each in outcomes if each is not None]

    def _cut(self, survey: Survey, identity: Identity) -> Crop | None:
        return cut_crop(survey, identity.pose, self._settings)

    def _read(self, identity: Identity, crop: Crop, outputs: Arrays) -> Segmentation:
        return Segmentation(identity, crop, outputs["labels"] > 0)
