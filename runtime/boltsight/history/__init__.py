"""What is remembered: passes under way, summaries, each vehicle's baselines and trends, and the alarms."""

from boltsight.history.schema import FILE, opened
from boltsight.history.store import History, SummaryKey, summary_key

__all__ = ["FILE", "History", "SummaryKey", "opened", "summary_key"]
