"""Which bolts are loose or missing since a reference pass, and what else has changed. `inspect.py` has the method."""

from boltsight.inspection.building.making import load_reference, make_reference
from boltsight.inspection.fusion import Fusion, Seen
from boltsight.inspection.inspect import inspect, inspect_frame
from boltsight.inspection.inspector import Inspector
from boltsight.inspection.provenance import TracedPoints, traced_looks, traced_places
from boltsight.inspection.results import Inspection
from boltsight.inspection.snapshots import Snapshot
from boltsight.inspection.verdicts import Observation, Verdicts, decide

__all__ = [
    "Fusion",
    "Inspection",
    "Inspector",
    "Observation",
    "Seen",
    "Snapshot",
    "TracedPoints",
    "Verdicts",
    "decide",
    "inspect",
    "inspect_frame",
    "load_reference",
    "make_reference",
    "traced_looks",
    "traced_places",
]
