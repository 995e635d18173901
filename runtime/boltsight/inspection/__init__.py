"""Which bolts are loose or missing since a reference pass."""

from boltsight.inspection.inspector import Inspection, Sighting, inspect, warm_up
from boltsight.inspection.making import load_reference, make_reference
from boltsight.inspection.passes import Pass, Summary
from boltsight.inspection.reference import Limits, Reference

__all__ = [
    "Inspection",
    "Limits",
    "Pass",
    "Reference",
    "Sighting",
    "Summary",
    "inspect",
    "load_reference",
    "make_reference",
    "warm_up",
]
