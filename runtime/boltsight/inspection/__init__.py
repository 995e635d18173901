"""Which bolts are loose or missing since a reference pass, and what else has changed."""

from boltsight.inspection.building.making import load_reference, make_reference
from boltsight.inspection.inspector import Inspector, inspect
from boltsight.inspection.merging import Merger, Verdicts
from boltsight.inspection.observations import Inspection, Observation, Seen, Snapshot

__all__ = [
    "Inspection",
    "Inspector",
    "Merger",
    "Observation",
    "Seen",
    "Snapshot",
    "Verdicts",
    "inspect",
    "load_reference",
    "make_reference",
]
