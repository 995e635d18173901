"""What a sound part looks like: its bolts and surface, their index, and the file that a user edits."""

from boltsight.reference.record import Expected, Limits, Reference
from boltsight.reference.storage import save_reference

__all__ = ["Expected", "Limits", "Reference", "save_reference"]
