"""The one place that decides: on a fastener, on several looks at it, on a whole pass, and over many passes."""

from boltsight.inspection.verdicts.passes import decide, observation_of
from boltsight.inspection.verdicts.records import WORST_FIRST, Observation, Verdicts

__all__ = ["WORST_FIRST", "Observation", "Verdicts", "decide", "observation_of"]
