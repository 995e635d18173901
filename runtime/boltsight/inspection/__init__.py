"""Which bolts are loose or missing since a reference pass."""

from boltsight.inspection.inspector import Inspection, Observation, inspect
from boltsight.inspection.making import load_reference, make_reference
from boltsight.inspection.merging import Merger, Verdicts

__all__ = ["Inspection", "Merger", "Observation", "Verdicts", "inspect", "load_reference", "make_reference"]
