"""One fastener's surface in a scan, held against the one that was stored."""

from boltsight.inspection.comparing.comparison import Comparison, Lift, compare
from boltsight.inspection.comparing.lifts import Reading
from boltsight.inspection.comparing.locks import Lock, has_lock
from boltsight.inspection.comparing.template import KEPT_TEMPLATES, PATCH_REACH, settled, thinned

__all__ = [
    "KEPT_TEMPLATES",
    "PATCH_REACH",
    "Comparison",
    "Lift",
    "Lock",
    "Reading",
    "compare",
    "has_lock",
    "settled",
    "thinned",
]
