"""Training crops from simulated scans. The negatives are mined: they are what the runtime itself proposes."""

import hashlib
import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator

from boltsight.bolts.candidates import find_candidates
from boltsight.bolts.crops import Crop, Preprocessing, cut_crop
from boltsight.bolts.network import CLASSES
from boltsight.bolts.pose import Pose
from boltsight.bolts.survey import Survey
from boltsight.threads import set_thread_count, thread_count
from boltsight_training.bolts.examples import UNDECIDED, Examples, example, jittered, stack
from boltsight_training.simulator import Part, Scan, TrueBolt, random_scan

#: Below this share of its top face seen, a fastener need not be found.
LEAST_SEEN = 0.3

_SCANS_A_SHARD = 8
_CANDIDATES_A_SCAN = 14
_RAYS_A_SCAN = 160_000


def simulated_shards(settings: Preprocessing, seed: tuple[int, ...], scans: int, cache: Path) -> Iterator[Examples]:
    """The crops of about `scans` scans, a few scans at a time. Each shard is made once, and kept in `cache`."""
    folder = cache / hashlib.sha256(repr((settings, seed)).encode()).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)
    shards = range(-(-scans // _SCANS_A_SHARD))
    make = partial(_shard, settings, seed, folder)
    # The first shard compiles the kernels here, and not once in every worker.
    for shard in shards[:1]:
        yield dict(np.load(make(shard)))
    with ProcessPoolExecutor(thread_count(), multiprocessing.get_context("spawn"), set_thread_count, (1,)) as pool:
        for path in pool.map(make, shards[1:]):
            yield dict(np.load(path))


def _shard(settings: Preprocessing, seed: tuple[int, ...], folder: Path, shard: int) -> Path:
    path = folder / f"{shard:05}.npz"
    if not path.exists():
        rngs = (np.random.default_rng([*seed, shard, scan]) for scan in range(_SCANS_A_SHARD))
        examples = stack([each for rng in rngs for each in scan_examples(rng, settings)])
        with path.with_suffix(".part").open("wb") as file:
            np.savez(file, allow_pickle=False, **examples)
        path.with_suffix(".part").replace(path)
    return path


def scan_examples(rng: Generator, settings: Preprocessing) -> list[Examples]:
    part, _, scan = random_scan(rng, most_rays=_RAYS_A_SCAN)
    if len(scan.points) < 100:
        return []
    survey = Survey(scan.points)
    candidates = find_candidates(survey)
    poses = [candidates[i] for i in rng.permutation(len(candidates))[:_CANDIDATES_A_SCAN]]
    poses += [jittered(rng, pose) for pose in _true_poses(rng, part, scan)]
    crops = (cut_crop(survey, pose, settings) for pose in poses)
    return [_answered(crop, scan) for crop in crops if crop]


def _true_poses(rng: Generator, part: Part, scan: Scan) -> Iterator[Pose]:
    """Squarely on the fasteners and the look-alikes, as the runtime's second look is. Now and then from behind."""
    tops = [(bolt.T_scan_top, bolt.fastener.width) for bolt in scan.bolts if bolt.seen >= LEAST_SEEN]
    for T_scan_top, width in tops + [(scan.T_scan_part @ each.T_part_top, each.width) for each in part.lookalikes]:
        pose = Pose(T_scan_top[:3, 3], T_scan_top[:3, 2], width / 2)
        if np.linalg.norm(scan.points[::7] - pose.center, axis=1).min() < pose.radius:
            yield pose
            if rng.random() < 0.08:
                yield Pose(pose.center - pose.axis * pose.radius * rng.uniform(0, 1), -pose.axis, pose.radius * 0.6)


def _answered(crop: Crop, scan: Scan) -> Examples:
    pose, instance = crop.pose, scan.instance[crop.indices]
    inside = [scan.bolts[place - 1] for place in np.flatnonzero(np.bincount(instance)[1:]) + 1]
    facing = [bolt for bolt in inside if bolt.axis @ pose.axis > 0.8]
    # A fastener that is seen from the side or from behind is not labelled: no detection is taken from such a crop.
    is_bolt = instance > 0 if len(facing) == len(inside) else None
    if not facing:
        return example(crop, is_bolt, 0)
    bolt = min(facing, key=partial(_off_axis, pose))
    off, ratio = _off_axis(pose, bolt), bolt.fastener.width / 2 / pose.radius
    if off > 1.4 or bolt.seen < 0.05:
        return example(crop, is_bolt, 0)
    offset = pose.to_local(bolt.center) / pose.radius
    if off > 0.9 or bolt.seen < LEAST_SEEN or not 0.4 < ratio < 2.2 or abs(offset[2]) > 3.5:
        return example(crop, is_bolt, UNDECIDED)
    answer = [*offset, *(pose.basis @ bolt.axis)[:2], np.log(ratio)]
    return example(crop, is_bolt, CLASSES.index(bolt.fastener.kind), answer)


def _off_axis(pose: Pose, bolt: TrueBolt) -> float:
    """How far the crop's middle is from the fastener's axis, in the fastener's radii."""
    x, y, _ = (pose.center - bolt.center) @ bolt.T_scan_top[:3, :3]
    return float(np.hypot(x, y) / (bolt.fastener.width / 2))
