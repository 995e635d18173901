import pytest
from inspection.plates import plate, points_of
from station.depot import RememberingEngine

from boltsight import Frame, Pipeline
from boltsight.inspection import load_reference, make_reference
from boltsight.reference import save_reference


@pytest.fixture(scope="session")
def cover(tmp_path_factory):
    path = tmp_path_factory.mktemp("references") / "cover.yaml"
    save_reference(make_reference(Pipeline("bolts", device="cpu"), [Frame(points_of(plate(), 0), "mm")]), path)
    return path


@pytest.fixture(scope="session")
def engine(cover):
    """It knows the parts `cover` and `lid`, which look alike."""
    pipeline = Pipeline("bolts", device="cpu")
    return RememberingEngine(pipeline, {part: load_reference(cover, pipeline) for part in ("cover", "lid")})
