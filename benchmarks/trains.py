"""What a metre of a train costs as the train grows, and what it costs to do without labels. It simulates its passes."""

import multiprocessing
import resource
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import chain, pairwise
from pathlib import Path

import numpy as np

from benchmarks.recognition import cost_of_recognition
from benchmarks.scenes import LATER, HeightMap, Scene
from benchmarks.serving import message
from benchmarks.timing import table
from boltsight.config import load_config
from boltsight.formats import read_frames
from boltsight.formats.feed import read_arrivals
from boltsight.formats.recording import Recorder
from boltsight.inspection import make_reference
from boltsight.reference import save_reference
from boltsight.station import Engine, FrameJob, PassSummary, Station
from boltsight_training.simulator import Scanner
from boltsight_training.simulator.rolling import Motion, Roll
from boltsight_training.simulator.vehicles import random_vehicle

_METRES = (20, 200)
_SCANNER = Scanner((0.7, 0.8), triangulation_deg=14, noise=0.04, glare=0.001)


def measure(_: Scene) -> Iterator[str]:
    rows = []
    with tempfile.TemporaryDirectory() as name:
        for metres in _METRES:
            (folder := Path(name, str(metres))).mkdir()
            with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
                points = max(
                    pool.map(_record, *zip(*((folder, metres, later) for later in (False, True)), strict=True))
                )
            (bolts, making_s), making_mb = _alone(_commission, folder)
            (verdicts, seconds), mb = _alone(_inspect, folder)
            ratio = seconds / metres / (rows[0][4] / 1000) if rows else 1.0
            rows.append(
                [
                    metres,
                    bolts,
                    making_s,
                    making_mb,
                    1000 * seconds / metres,
                    ratio,
                    points / seconds / 1e6,
                    mb,
                    verdicts,
                ]
            )
    header = ["metres", "bolts", "making, s", "MB", "a pass, ms a metre", "ratio", "million points/s", "MB", "verdicts"]
    yield table("A train", header, rows)
    yield cost_of_recognition()


def _record(folder: Path, metres: int, later: bool) -> int:
    """Returns its points. Both trains are made of the same eight designs."""
    train = random_vehicle(np.random.default_rng(1), 1000 * metres, sizes=("M10", "M12", "M12"))
    roll, points = Roll(train, LATER if later else Motion(), _SCANNER, np.random.default_rng(int(later))), 0
    with Recorder(folder / ("later.mcap" if later else "first.mcap")) as recorder:
        for seq, (block, following) in enumerate(pairwise(chain(HeightMap.of_blocks(roll), [None]))):
            told = block.header("profiles") | {"seq": seq, "pass": "A", "pass_end": following is None}
            recorder.write(message(block.steps, told), seq)
            points += block.count
    return points


def _alone(step: Callable[[Path], object], folder: Path) -> tuple[object, int]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak_mb, step, folder).result()


def _with_peak_mb(step: Callable[[Path], object], folder: Path) -> tuple[object, int]:
    return step(folder), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 // 10**6


def _commission(folder: Path) -> tuple[int, float]:
    pipeline, start = load_config(None, {"task": "bolts"}).pipeline(), time.perf_counter()
    save_reference(made := make_reference(pipeline, read_frames(folder / "first.mcap")), folder / "train.yaml")
    return len(made.bolts), time.perf_counter() - start


def _inspect(folder: Path) -> tuple[str, float]:
    def work(job: FrameJob) -> None:
        if job.work:
            job.settle(job.work(False).without_points)

    config = load_config(None, {"task": "inspect", "inspection": {"reference": folder / "train.yaml"}})
    (engine := Engine.load(config)).warm_up()
    start, feed = time.perf_counter(), read_arrivals([folder / "later.mcap"], config.read_options())
    (summary,) = (event for event in Station(engine, config, work).run(feed) if isinstance(event, PassSummary))
    seconds, said = time.perf_counter() - start, Counter(finding.verdict for finding in summary.findings)
    return ", ".join([*(f"{n:,} {word}" for word, n in said.most_common()), f"{len(summary.changes)} changes"]), seconds
