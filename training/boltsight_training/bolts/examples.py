"""A crop with its answers, in the compact arrays that a training set is made of."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from boltsight.bolts.crops import Crop
from boltsight.bolts.pose import Pose

Examples = dict[str, np.ndarray]

#: In `kind`: the crop says nothing either way; a fastener of a kind that the labels do not name.
UNDECIDED, ANY_KIND = -1, -2
ANSWERS = ("labels", "kind")


def example(crop: Crop, is_bolt: np.ndarray | None, kind: int) -> Examples:
    """`is_bolt` has an entry for each of the crop's full-resolution points. None leaves them unlabelled."""
    arrays = {
        name: array.astype(np.float16 if array.dtype.kind == "f" else np.int16) for name, array in crop.inputs.items()
    }
    labels = np.full(len(crop.sampled), UNDECIDED)
    if is_bolt is not None:
        labels = (2 * np.bincount(crop.thinned.of_point, is_bolt) > crop.thinned.counts)[crop.sampled]
    return arrays | {"labels": labels.astype(np.int8), "kind": np.array(kind, np.int8)}


def jittered(rng: Generator, pose: Pose) -> Pose:
    """As far off as a candidate is."""
    spread = 0.05
    axis = pose.axis + rng.normal(0, 0.5 * spread, 3)
    center = pose.center + pose.radius * rng.normal(0, spread, 3)
    return Pose(center, axis / np.linalg.norm(axis), pose.radius * np.exp(rng.normal(0, 1.2 * spread)))


def stack(examples: Sequence[Examples]) -> Examples:
    return {name: np.stack([each[name] for each in examples]) for name in examples[0]} if examples else {}
