"""Each fastener's turn, lift, presence and lock, with their uncertainties. Nothing here gives a verdict."""

from boltsight.inspection.measurement.fastener import compare
from boltsight.inspection.measurement.looks import Look
from boltsight.inspection.measurement.readings import Candidate, Enrolment, Lift, Measurement, Reading
from boltsight.inspection.measurement.scan import MeasuredScan, measure, precheck

__all__ = [
    "Candidate",
    "Enrolment",
    "Lift",
    "Look",
    "MeasuredScan",
    "Measurement",
    "Reading",
    "compare",
    "measure",
    "precheck",
]
