"""From the points of one upright thing to a classifier's inputs."""

from dataclasses import dataclass

import numpy as np

from boltsight import geometry

# Parts points at one distance from the middle, as a symmetric shape has them: far above rounding, and in no even ratio.
_TIE_BREAK = 1e-9 * np.sqrt([2, 3, 5])


@dataclass(frozen=True)
class ShapeLayout:
    """What a model takes: `points` points and, for each level of `centres`, the indices of so many `neighbours`."""

    points: int
    centres: tuple[int, ...] = ()
    neighbours: int = 0
    #: How many mirror images of a shape are averaged: 2, which is the half turn, or all 4.
    mirrors: int = 4

    def sample(self, cloud: np.ndarray) -> np.ndarray:
        """At most `points` of an (n, 3) cloud in random order, as float32 with zero mean and unit radius.

        They are drawn by their rank in distance from the middle, so the cloud's own order has no say.
        """
        cloud = np.ascontiguousarray(cloud.T, np.float64)
        offsets = cloud - cloud.mean(1, keepdims=True)
        squares = np.square(offsets).sum(0)
        ranked = np.argsort(squares + np.sqrt(squares.max()) * (_TIE_BREAK @ offsets))
        chosen = cloud.T[ranked[geometry.monte_carlo(cloud.T, min(len(ranked), self.points))]]
        centred = chosen - chosen.mean(0)
        return (centred / (np.linalg.norm(centred, axis=1).max() or 1)).astype(np.float32)

    def arrange(self, sample: np.ndarray) -> dict[str, np.ndarray]:
        """The inputs for one sample. A short one is repeated, which a maximum over points does not notice.

        With levels, the shape is first turned to one heading. A level's centres are the first points.
        `finerL` holds each centre's neighbours among the level before, and `peersL` those among its own.
        """
        if self.centres:
            sample = _along_main_axis(sample)
            spread = geometry.farthest_points(sample, min(len(sample), self.centres[0]))
            sample = np.concatenate([sample[spread], np.delete(sample, spread, axis=0)])
        inputs, size = {"points": np.resize(sample, (self.points, 3))}, self.points
        for level, centres in enumerate(self.centres):
            for name, among in ((f"finer{level}", sample[:size]), (f"peers{level}", sample[:centres])):
                indices, _ = geometry.nearest(among, sample[:centres], min(len(among), self.neighbours))
                padded = indices[:, np.arange(self.neighbours) % indices.shape[1]]
                inputs[name] = np.resize(padded, (centres, self.neighbours)).astype(np.int64)
            size = centres
        return inputs


def _along_main_axis(sample: np.ndarray) -> np.ndarray:
    """Turned about z so that its widest level spread lies along x."""
    plan = sample[:, 0] + 1j * sample[:, 1]
    plan *= np.exp(-0.5j * np.angle(np.square(plan).sum()))
    return np.stack([plan.real, plan.imag, sample[:, 2]], 1)
