"""How long a command takes from launch to exit, with the compile cache empty and full."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.scenes import CROP, Scene
from benchmarks.serving import COMMAND
from benchmarks.timing import race, seconds_of, table


def measure(scene: Scene) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder) / "crop.npy", scene.of_size(CROP))
        environment = os.environ | {"NUMBA_CACHE_DIR": folder}
        run = partial(subprocess.run, env=environment, check=True, stdout=subprocess.DEVNULL)
        detect = partial(run, [COMMAND, "detect", path, "--units", "mm", "--json"])
        cold, cold_for_all = (
            seconds_of(detect),
            seconds_of(partial(run, [COMMAND, "compile"], env=os.environ | {"NUMBA_CACHE_DIR": f"{folder}/all"})),
        )
        warm, usage = race(detect, partial(run, [COMMAND, "--help"]), runs=5)
    rows = [
        [f"`detect` on {CROP:,} points, first ever", cold],
        ["`compile`: all kernels, as a daemon that inspects needs them", cold_for_all],
        [f"`detect` on {CROP:,} points, warm cache", warm / 1000],
        ["`--help`", usage / 1000],
    ]
    yield table("Start to exit", ["command", "seconds"], rows)
