"""Training crops from a user's own scans, whose labels say only which points are on a bolt."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.random import Generator

from boltsight.bolts.candidates import find_candidates
from boltsight.bolts.crops import Crop, Preprocessing, cut_crop
from boltsight.bolts.pose import Pose
from boltsight.bolts.proposals import propose
from boltsight.bolts.survey import Survey
from boltsight.cloud import Cloud, admit
from boltsight.errors import InputError
from boltsight.formats import ReadOptions, find_scans
from boltsight.formats.labelled import read_labelled
from boltsight.threads import parallel_map
from boltsight_training.bolts.examples import ANY_KIND, UNDECIDED, Examples, example, jittered, stack

_NEGATIVES_A_SCAN = 32
_JITTERS_A_BOLT = 2


def list_labelled(folder: Path, units: str | None) -> list[Path]:
    if units is None:
        raise InputError("the scans' units are not known: pass --units to evaluate, or --set data.units=mm to train")
    return find_scans([folder], ReadOptions())


def load_labelled(path: Path, units: str | None) -> tuple[np.ndarray, Cloud, np.ndarray]:
    """The file's rows, its valid points, and which of those are on a bolt."""
    points, is_bolt = read_labelled(path)
    cloud = admit(points, units)
    if not len(cloud.points):
        raise InputError(f"{path}: has no valid points")
    return points, cloud, is_bolt[cloud.rows]


def labelled_shards(
    folder: Path, units: str | None, validation_share: float, settings: Preprocessing, seed: int
) -> tuple[list[Examples], list[Examples]]:
    """Crops for training and for validation. The split is by scan, so no bolt is on both sides."""
    paths = list_labelled(folder, units)
    if len(paths) < 2:
        raise InputError(f"{folder}: training needs at least two labelled scans, one of them to validate on")
    shards = []
    for place in np.random.default_rng(seed).permutation(len(paths)):
        _, cloud, is_bolt = load_labelled(paths[place], units)
        shards.append(stack(list(_scan_examples(np.random.default_rng([seed, place]), cloud, is_bolt, settings))))
    with_bolts = [shard for shard in shards if shard and (shard["kind"] == ANY_KIND).any()]
    without = [shard for shard in shards if shard and not (shard["kind"] == ANY_KIND).any()]
    if len(with_bolts) < 2:
        raise InputError(
            f"{folder}: fewer than two scans have a labelled bolt that stands out from its surroundings; "
            f"check that label 0 marks the bolts, and that the units are {units}"
        )
    # Scans with and without bolts are split apart, so that each side has some bolts.
    first = min(len(with_bolts) - 1, max(1, round(validation_share * len(with_bolts))))
    second = int(validation_share * len(without))
    return with_bolts[first:] + without[second:], with_bolts[:first] + without[:second]


def _scan_examples(rng: Generator, cloud: Cloud, is_bolt: np.ndarray, settings: Preprocessing) -> Iterator[Examples]:
    survey, negatives = Survey(cloud.points), 0

    def crop_at(candidate: Pose) -> Crop | None:
        proposal = propose(survey, candidate)
        return cut_crop(survey, proposal, settings) if proposal else None

    for crop in filter(None, parallel_map(crop_at, find_candidates(survey))):
        kind = _kind(crop, is_bolt[crop.indices])
        if kind == ANY_KIND:
            again = (crop_at(jittered(rng, crop.pose)) for _ in range(_JITTERS_A_BOLT))
            yield from (example(each, is_bolt[each.indices], kind) for each in (crop, *again) if each)
        elif kind == 0 and negatives < _NEGATIVES_A_SCAN:
            negatives += 1
            yield example(crop, is_bolt[crop.indices], kind)


def _kind(crop: Crop, is_bolt: np.ndarray) -> int:
    """A crop shows a bolt where its middle is labelled as one, and stands above the background that surrounds it."""
    x, y, z = (crop.local / crop.pose.radius).T
    middle = np.hypot(x, y) < 1
    if not middle.any() or is_bolt[middle].mean() < 0.05:
        return 0
    if is_bolt[middle].mean() < 0.9 or is_bolt.all():
        return UNDECIDED
    # From the side, the background runs up past the face; from behind, it lies above it.
    low, high = np.quantile(z[~is_bolt], [0.2, 0.6])
    return ANY_KIND if high < -0.4 and high - low < 0.6 else UNDECIDED
