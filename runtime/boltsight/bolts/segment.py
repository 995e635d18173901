"""Which points are a fastener's: the paper's network, and clustering."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boltsight import geometry
from boltsight.bolts.crops import Crop, Preprocessing, cut_crop
from boltsight.bolts.identify import Identity
from boltsight.bolts.survey import Survey
from boltsight.inference import Graph
from boltsight.threads import parallel_map

# In radii. Seen along the axis, a shadow parts a head from its washer by less than this.
_CLUSTER_GAP = 0.3


@dataclass(frozen=True, eq=False)
class Look:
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

    def look(self, survey: Survey, identities: Sequence[Identity]) -> list[Look]:
        """One batch. An identity with too few points about it gives no look."""
        cut = zip(identities, parallel_map(lambda each: self._cut(survey, each), identities), strict=True)
        pairs = [(identity, crop) for identity, crop in cut if crop]
        if not pairs:
            return []
        inputs = {name: np.stack([crop.inputs[name] for _, crop in pairs]) for name in pairs[0][1].inputs}
        said = self._network.run(inputs)
        return [
            self._read(*pair, {name: each[place] for name, each in said.items()}) for place, pair in enumerate(pairs)
        ]

    def _cut(self, survey: Survey, identity: Identity) -> Crop | None:
        return cut_crop(survey, identity.pose, self._settings)

    def _read(self, identity: Identity, crop: Crop, said: dict[str, np.ndarray]) -> Look:
        return Look(identity, crop, said["labels"] > 0)
