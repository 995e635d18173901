"""A bolt model's scores on labelled scans, through the whole pipeline."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from boltsight import geometry
from boltsight.errors import InputError
from boltsight.formats.labelled import BOLT
from boltsight.inference import Backend
from boltsight.pipeline import Pipeline
from boltsight_training.bolts.labelled import list_labelled, load_labelled
from boltsight_training.bolts.scoring import point_scores

# In mm: how near to a detection labelled points count as found, and the widest gap within one missed bolt.
_NEAR, _GAP = 6.0, 12.0
_FEWEST_POINTS = 30


def evaluate_scans(model: Path | None, folder: Path, backend: Backend, units: str | None) -> Mapping[str, float]:
    """A detection is right where most of its points are labelled bolt. Labelled clusters far from any are misses."""
    paths = list_labelled(folder, units)
    if not paths:
        raise InputError(f"{folder}: holds no scans")
    pipeline = Pipeline("bolts", device=backend, bolt_model=model)
    # A model that was taught kinds knows their labels.
    bolt_labels = [BOLT, *pipeline.models["bolts"].metadata.recipe.get("data", {}).get("kinds", {}).values()]
    confusion, found, false, missed, not_searched = np.zeros(4, np.int64), 0, 0, 0, 0
    for path in paths:
        points, cloud, labels = load_labelled(path, units)
        is_bolt = np.isin(labels, bolt_labels)
        result = pipeline.detect(points, units)
        said = result.labels()["bolt"][cloud.rows]
        right = [place for place in range(1, len(result.bolts or ()) + 1) if is_bolt[said == place].mean() >= 0.5]
        confusion += np.bincount(2 * is_bolt + (said > 0), minlength=4)
        found, false = found + len(right), false + len(result.bolts or ()) - len(right)
        missed += _count_missed(cloud.points[is_bolt], cloud.points[np.isin(said, right)])
        not_searched += result.bolts is None
    counts = {"scans": len(paths), "not_searched": not_searched, "found": found, "missed": missed, "false": false}
    by_bolt = {"precision": found / max(1, found + false), "recall": found / max(1, found + missed)}
    return counts | by_bolt | point_scores(confusion.tolist())


def _count_missed(labelled: np.ndarray, found: np.ndarray) -> int:
    if len(found) and len(labelled):
        labelled = labelled[geometry.nearest(found, labelled, 1)[1][:, 0] > _NEAR**2]
    # Thinned first: a few stray points that carry a bolt's label are not a bolt.
    patches = geometry.voxel_grid(labelled, 1.0).centroids
    return int((np.bincount(geometry.euclidean_clusters(patches, _GAP)) >= _FEWEST_POINTS).sum())
