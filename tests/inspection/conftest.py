import pytest
from inspection.plates import changed, moved, plate, points_of, without

from boltsight.frame import Frame
from boltsight.inspection import make_reference
from boltsight.pipeline import Pipeline


@pytest.fixture(scope="session")
def pipeline():
    return Pipeline("bolts", device="cpu")


@pytest.fixture(scope="session")
def first():
    return points_of(plate(), 0)


@pytest.fixture(scope="session")
def reference(pipeline, first):
    return make_reference(pipeline, [Frame(first, "mm")])


@pytest.fixture(scope="session")
def sound():
    """A later pass in which nothing has changed, still in the part's frame."""
    return points_of(plate(), 1)


@pytest.fixture(scope="session")
def faulty():
    """From another pose: ok, loose, missing, unseen, ok, ok."""
    return moved(without(points_of(changed(plate(), {1: (20, None), 2: None}), 2), (3, 27)))
