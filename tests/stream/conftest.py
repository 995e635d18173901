import logging
import threading

import pytest
from stream.rig import PATIENCE_S, Rig

from boltsight.station import Engine


@pytest.fixture
def rig(tmp_path_factory):
    """Makes rigs from settings, and takes them down."""
    made = []

    def make(**settings):
        made.append(Rig(tmp_path_factory.mktemp("rig"), **settings))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture
def gate(rig, monkeypatch):
    """Until it is set, the workers of a daemon in this process are as slow as a test needs them to be."""
    gate, examine = threading.Event(), Engine.examine

    def held(*arguments):
        gate.wait(PATIENCE_S)
        return examine(*arguments)

    monkeypatch.setattr(Engine, "examine", held)
    yield gate
    gate.set()


@pytest.fixture(autouse=True)
def unconfigured_logs():
    """A command that runs in this process sets up logging as if it had the process to itself."""
    yield
    logging.getLogger("boltsight").handlers.clear()
    logging.getLogger("boltsight").setLevel(logging.NOTSET)
