import shutil
from contextlib import closing
from itertools import count

import pytest
from fleet.receiver import Receiver
from fleet.site import Clock, Site
from fleet.yard import Yard, cover, same_cover
from stream.conftest import rig, unconfigured_logs  # noqa: F401

from boltsight import Frame, Pipeline
from boltsight.inspection import load_reference, make_reference
from boltsight.reference import save_reference
from boltsight.station import Engine


@pytest.fixture(autouse=True)
def own_seeds(monkeypatch):
    """A test's scans do not depend on which tests ran before it."""
    monkeypatch.setattr("fleet.yard.SEEDS", count(1))
    # Far from those of the fixtures that tests share, or a scan could repeat one of theirs.
    monkeypatch.setattr("inspection.plates._RESCANS", count(10**6))


@pytest.fixture(scope="session")
def pipeline():
    return Pipeline("inspect", device="cpu")


@pytest.fixture(scope="session")
def type_file(tmp_path_factory, pipeline):
    path = tmp_path_factory.mktemp("type") / "cover.yaml"
    save_reference(make_reference(pipeline, [Frame(cover(9, seed=1000), "mm")]), path)
    return path


@pytest.fixture
def own_file(type_file, tmp_path):
    return shutil.copyfile(type_file, tmp_path / "cover.yaml")


@pytest.fixture(scope="session")
def engine(type_file, pipeline):
    return Engine(pipeline, {"cover": load_reference(type_file, pipeline)})


@pytest.fixture
def yard(engine, tmp_path):
    with closing(Yard(engine, tmp_path / "history")) as made:
        yield made


@pytest.fixture
def station(rig, type_file, tmp_path):  # noqa: F811
    def make(**settings):
        stored = {"inspection": {"reference": str(type_file)}, "history": {"path": str(tmp_path)}}
        return rig(task="inspect", device="cpu", **stored | settings)

    return make


@pytest.fixture
def site(station):
    """Its vehicle A is enrolled."""
    (made := Site(station())).roll(same_cover(1))
    return made


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


@pytest.fixture
def impatient(monkeypatch):
    """A locked history is given up on, and tried again, at once."""
    for name in ("history.store._BUSY_S", "history.store._RETRY_S"):
        monkeypatch.setattr(f"boltsight.{name}", 0.05)
    monkeypatch.setattr("boltsight.stream.daemon._LAST_WRITE_S", 0.3)


@pytest.fixture
def receiver():
    with Receiver() as made:
        yield made
