"""Files, recordings and wire messages to frames. One module a format."""

from boltsight.formats.folders import find_scans
from boltsight.formats.options import ReadOptions
from boltsight.formats.reader import is_scan, read_entries, read_frame, read_frames

__all__ = ["ReadOptions", "find_scans", "is_scan", "read_entries", "read_frame", "read_frames"]
