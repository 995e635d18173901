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
from boltsight.bolts.proposals import propose
from boltsight.bolts.retries import RETRIES, retry_poses
from boltsight.bolts.survey import Survey
from boltsight.threads import set_thread_count, thread_count
from boltsight_training.bolts.examples import Examples, example, jittered, stack
from boltsight_training.simulator import Part, Scan, random_scan

_SCANS_A_SHARD = 8
_RAYS_A_SCAN = 120_000
# The share of scans in which the runtime's own search runs. In the rest the truth says where to look, for less.
_SEARCHED = 0.4
_MOST_BOLTS_A_SCAN = 5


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
    if rng.random() < _SEARCHED:
        candidates = find_candidates(survey)
        candidates += retry_poses(survey, candidates[:RETRIES])
    else:
        candidates = [jittered(rng, each) for each in _tops(part, scan)]
    examples, poses = list[Examples](), list[Pose]()
    for place in rng.permutation(len(candidates)):
        proposal = propose(survey, candidates[place])
        if proposal is None or any(proposal.pose.is_near(pose, 0.1) for pose in poses):
            continue
        poses.append(proposal.pose)
        kind = _kind(proposal.pose, scan)
        if kind and sum(each["kind"] > 0 for each in examples) >= _MOST_BOLTS_A_SCAN:
            continue
        if crop := cut_crop(survey, proposal, settings):
            examples.append(example(crop, _labels(crop, scan), kind))
    return examples


def _tops(part: Part, scan: Scan) -> Iterator[Pose]:
    tops = [(bolt.T_scan_top, bolt.fastener.width) for bolt in scan.bolts if bolt.seen > 0.15]
    for T_scan_top, width in tops + [(scan.T_scan_part @ each.T_part_top, each.width) for each in part.lookalikes]:
        yield Pose(T_scan_top[:3, 3], T_scan_top[:3, 2], width / 2)


def _kind(pose: Pose, scan: Scan) -> int:
    """A pose that is on a fastener but does not fit it is no bolt: it would be published in the wrong place."""
    for bolt in scan.bolts:
        if bolt.axis @ pose.axis > 0.95 and Pose(bolt.center, bolt.axis, bolt.fastener.width / 2).is_near(pose, 0.4):
            return CLASSES.index(bolt.fastener.kind)
    return 0


def _labels(crop: Crop, scan: Scan) -> np.ndarray | None:
    """None where a fastener is seen from the side or from behind: no labels are ever taken from such a crop."""
    instance = scan.instance[crop.indices]
    inside = (scan.bolts[place] for place in np.flatnonzero(np.bincount(instance)[1:]))
    return instance > 0 if all(bolt.axis @ crop.pose.axis > 0.8 for bolt in inside) else None
