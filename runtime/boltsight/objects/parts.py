"""Which of a scene's clusters are a fastened part's own: its fasteners, and the bosses and ribs among them."""

from collections.abc import Sequence

import numpy as np

from boltsight.objects.scene import ObjectScene

# A cluster with this share of its voxels on fasteners is nothing else: the rest is washer and wire.
_FASTENER_SHARE = 0.5
# Where a fastener comes this near to the support, that is the part, and what is lower than the second is its feature.
_SEATED_MM, _HIGHEST_FEATURE_MM = 25.0, 80.0


class FastenedPart:
    """`on_fasteners` has the indices in the cloud of each fastener's points."""

    def __init__(self, scene: ObjectScene, on_fasteners: Sequence[np.ndarray]) -> None:
        self._scene, voxels = scene, [scene.voxels_of(indices) for indices in on_fasteners]
        self._is_fastener = np.zeros(len(scene.points), bool)
        self._is_fastener[np.concatenate([np.empty(0, np.int32), *voxels])] = True
        self._is_in_view = bool(voxels)
        # A flush one has gone with the support.
        self._is_the_support = any(not len(each) or scene.heights[each].min() < _SEATED_MM for each in voxels)

    def holds_a_fastener(self, cluster: np.ndarray) -> bool:
        return bool(self._is_fastener[cluster].any())

    def may_own(self, cluster: np.ndarray) -> bool:
        """What does not stand on the support is a piece of the part between shadows."""
        heights, clearance = self._scene.heights[cluster], self._scene.clearance
        if clearance and 0 < heights.min() < 2 * clearance + self._scene.voxel:
            return self._is_the_support and bool(heights.max() < _HIGHEST_FEATURE_MM)
        return self._is_in_view

    def body(self, clusters: Sequence[np.ndarray]) -> np.ndarray:
        """The voxels of its clusters, but for its fasteners'."""
        kept = [each for each in clusters if self._is_fastener[each].mean() < _FASTENER_SHARE]
        voxels = np.concatenate([np.empty(0, np.int64), *kept])
        return voxels[~self._is_fastener[voxels]]
