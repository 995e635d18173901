import pytest

from boltsight.objects import ObjectDetector


@pytest.fixture(scope="session")
def detector():
    return ObjectDetector()
