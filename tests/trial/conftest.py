import pytest
from inspection.plates import plate, points_of

from boltsight.frame import Frame
from boltsight.inspection import make_reference
from boltsight.pipeline import Pipeline


@pytest.fixture(scope="package")
def pipeline():
    return Pipeline("inspect", device="cpu")


@pytest.fixture(scope="package")
def first():
    return points_of(plate(), 0)


@pytest.fixture(scope="package")
def reference(pipeline, first):
    return make_reference(pipeline, [Frame(first, "mm")])


@pytest.fixture(scope="package")
def sound():
    return points_of(plate(), 1)
