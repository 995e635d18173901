import shutil
from contextlib import closing

import pytest
from fleet.yard import Yard, cover
from stream.conftest import rig, unconfigured_logs  # noqa: F401

from boltsight import Frame, Pipeline
from boltsight.inspection import load_reference, make_reference
from boltsight.reference import save_reference
from boltsight.station import Engine


@pytest.fixture(scope="session")
def pipeline():
    return Pipeline("inspect", device="cpu")


@pytest.fixture(scope="session")
def type_file(tmp_path_factory, pipeline):
    path = tmp_path_factory.mktemp("type") / "cover.yaml"
    save_reference(make_reference(pipeline, [Frame(cover(9), "mm")]), path)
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
