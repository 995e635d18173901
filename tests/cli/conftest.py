import json
from dataclasses import dataclass

import numpy as np
import pytest

from boltsight import Pipeline
from boltsight.cli.main import main
from boltsight_training.simulator import Scanner, random_part, scan


@dataclass
class Ran:
    status: int
    out: str
    #: The lines of standard error, but for those on progress, which depend on the cache and the machine.
    said: list[str]

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        status = main(line.split())
        out, err = capsys.readouterr()
        progress = ("waits for this", " scans done")
        return Ran(status, out, [text for text in err.splitlines() if not text.endswith(progress)])

    return run


@pytest.fixture(scope="session")
def plate():
    """A simulated plate with M16 bolts, in mm."""
    rng = np.random.default_rng(3)
    part = random_part(rng, "plate", kind="hex_head", size="M16")
    return scan(part, Scanner(pitch=(0.6, 0.6)), rng).points.astype(np.float32)


@pytest.fixture(scope="session")
def plate_bolts(plate):
    result = Pipeline("bolts", device="cpu").detect(plate, units="mm")
    assert result.bolts
    return result


@pytest.fixture(scope="session")
def table():
    """Two posts, 120 mm tall and 60 mm wide, on a table whose up is the frame's y. In mm."""
    steps = np.arange(-300, 300, 4.0)
    top = np.stack(np.meshgrid(steps, 0, steps), axis=-1).reshape(-1, 3)
    angle, height = (grid.ravel() for grid in np.meshgrid(np.arange(0, 6.28, 0.13), np.arange(0, 121, 4.0)))
    post = np.c_[30 * np.cos(angle), height, 30 * np.sin(angle)]
    points = np.vstack([top, post + np.array([100, 0, 0]), post - np.array([100, 0, 50])])
    return points + np.random.default_rng(0).normal(0, 0.2, points.shape) + 500
