"""One fastener's surface in a scan, held against the one that was stored."""

from boltsight.inspection.measurement.comparison import Comparison, Lift, compare
from boltsight.inspection.measurement.lifts import Reading
from boltsight.inspection.measurement.locks import Lock, has_lock
from boltsight.inspection.measurement.template import KEPT_TEMPLATES, settled, thinned

__all__ = [
    "KEPT_TEMPLATES",
    "Comparison",
    "Lift",
    "Lock",
    "Reading",
    "compare",
    "has_lock",
    "settled",
    "thinned",
]
