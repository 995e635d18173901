"""One vehicle through each way in: its reference, and a later pass as a file and as a stream."""

import json
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.scenes import HeightMap, Scene
from benchmarks.serving import message, run, serving
from benchmarks.timing import seconds_of, table

_METRES = 10
_WIDE_METRES = 6
_STONES = 1000
_COLUMNS = ["way", "seconds", "million points/s", "profiles/s"]
_BLOCK_ROWS = 200


def measure(_: Scene) -> Iterator[str]:
    first, later = HeightMap.of_vehicle(_METRES), HeightMap.of_vehicle(_METRES, later=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for each, stem in ((first, "first"), (later, "later")):
            Image.fromarray(each.steps).save(folder / f"{stem}.png", compress_level=1)
        run("compile")
        inspect = "inspect", folder / "later.png", "--reference", (reference := folder / "car.yaml"), *later.flags
        detect = "detect", folder / "first.png", "--task", "bolts", *first.flags
        commands = {
            "`reference`": (first, ("reference", folder / "first.png", "--out", reference, *first.flags)),
            "`inspect`": (later, inspect),
            "`inspect --only-verdicts`": (later, (*inspect, "--only-verdicts")),
            "`inspect --report`": (later, (*inspect, "--report", folder / "inspected.html")),
            "`detect --task bolts`": (first, detect),
            "`detect --task bolts --report`": (first, (*detect, "--report", folder / "detected.html")),
        }
        rows = [_row(title, scan, seconds_of(partial(run, *words))) for title, (scan, words) in commands.items()]
        for task in ("inspect", "bolts"):
            for form, messages in (("blocks", _blocks(later)), ("single profiles", _profiles(later))):
                rows.append(_row(f"the daemon, task {task}, {form}", later, _streamed(messages, task, reference)))
    title = f"A vehicle of {_METRES} m and {first.count / 1e6:.1f} million points"
    yield table(title, _COLUMNS, rows)
    yield _wide()


def _wide() -> str:
    first, later = (HeightMap.of_vehicle(_WIDE_METRES, later=each, wide=True) for each in (False, True))
    with tempfile.TemporaryDirectory() as name:
        Image.fromarray(first.steps).save(scan := Path(name, "first.png"), compress_level=1)
        reference = Path(name, "car.yaml")
        rows = [
            _row("`reference`", first, seconds_of(partial(run, "reference", scan, "--out", reference, *first.flags)))
        ]
        for form, scanned, messages in (
            ("blocks", later, _blocks),
            (f"blocks with {_STONES:,} stones", _with_stones(later), _blocks),
            ("single profiles", later, _profiles),
        ):
            seconds = _streamed(messages(scanned), "inspect", reference)
            rows.append(_row(f"the daemon, task inspect, {form}", scanned, seconds))
    title = f"A vehicle of {_WIDE_METRES} m and {first.count / 1e6:.1f} million points, under a wide scanner"
    return table(title, _COLUMNS, rows)


def _row(title: str, scan: HeightMap, seconds: float) -> list[object]:
    return [title, seconds, scan.count / seconds / 1e6, int(round(len(scan.steps) / seconds, -2))]


def _with_stones(scan: HeightMap) -> HeightMap:
    """They are 16 mm wide, and lie where the surface is plain."""
    steps = scan.steps.copy()
    rows, columns = np.ogrid[-30:31, -36:37]
    stone = (np.hypot(columns * scan.scale[0], rows * scan.scale[1]) < 8) * np.uint16(10 / scan.scale[2])
    places = product(range(900, len(steps) - 900, 70), range(40, steps.shape[1] - 40, 95))
    grounds = [steps[row - 30 : row + 31, column - 36 : column + 37] for row, column in places]
    plain = [
        ground
        for ground in grounds
        if np.mean(ground > 0) > 0.9 and np.ptp(np.percentile(ground[ground > 0], [1, 99])) * scan.scale[2] < 1.5
    ]
    for at in np.random.default_rng(0).choice(len(plain), _STONES, replace=False):
        plain[at] += stone * (plain[at] > 0)
    return replace(scan, steps=steps)


def _blocks(scan: HeightMap) -> list[list[bytes]]:
    starts = range(0, len(scan.steps), _BLOCK_ROWS)
    return [
        message(scan.steps[start : start + _BLOCK_ROWS], scan.header("profiles") | _tags(seq, len(starts)))
        for seq, start in enumerate(starts)
    ]


def _profiles(scan: HeightMap) -> list[list[bytes]]:
    return [
        message(row, scan.header("profile") | _tags(seq, len(scan.steps)) | {"y": seq * scan.scale[1]})
        for seq, row in enumerate(scan.steps)
    ]


def _tags(seq: int, count: int) -> dict[str, object]:
    return {"seq": seq, "pass": "A", "pass_end": seq == count - 1}


def _streamed(messages: list[list[bytes]], task: str, reference: Path) -> float:
    """Seconds from the first message to the summary, with all sent at once."""
    with serving(task=task, inspection={"reference": str(reference)}) as client:
        start = time.perf_counter()
        for parts in messages:
            client.send(parts)
        counts = client.receive(b"pass")["counts"]
        if counts["ok"] < 0.9 * counts["expected"]:
            raise RuntimeError(f"the pass was not inspected in full: {json.dumps(counts)}")
        return time.perf_counter() - start
