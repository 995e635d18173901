"""Frames in, typed events out: gaps, seams and passes. The only frame loop."""

from boltsight.station.engine import Engine
from boltsight.station.events import Event, FrameDone, PassSummary, Progress, SenderRestarted
from boltsight.station.jobs import FrameJob
from boltsight.station.station import Station

__all__ = ["Engine", "Event", "FrameDone", "FrameJob", "PassSummary", "Progress", "SenderRestarted", "Station"]
