import shutil
from contextlib import closing

import pytest
from trains.line import Line, roll, scan, vehicle

from boltsight import Pipeline
from boltsight.inspection import make_reference
from boltsight.station import Engine


@pytest.fixture(scope="session")
def engine():
    pipeline = Pipeline("inspect", device="cpu")
    first = {kind: roll(vehicle(kind, 0), lead_mm=30).frame() for kind in ("coach", "van", "wagon")}
    return Engine(pipeline, {kind: make_reference(pipeline, [each], with_sites=False) for kind, each in first.items()})


@pytest.fixture(scope="session")
def enrolled(engine, tmp_path_factory):
    """A history, and the summaries of its one train. The first coach had the tag `car 1`."""
    with closing(Line(engine, tmp_path_factory.mktemp("enrolled"))) as line:
        scans = scan("coach", 1), scan("stranger", 1), scan("van", 4, turned=True), scan("coach", 2), scan("wagon", 1)
        summaries = line.train(*scans, tags=["car 1"])
    return line.folder, summaries


@pytest.fixture
def line(engine, enrolled, tmp_path):
    with closing(Line(engine, shutil.copytree(enrolled[0], tmp_path / "history"))) as made:
        made.bridge.now_ns = 10**12
        yield made
