"""What the daemon remembers: passes under way, and every summary."""

from boltsight.history.store import FILE, History, SummaryKey, summary_key

__all__ = ["FILE", "History", "SummaryKey", "summary_key"]
