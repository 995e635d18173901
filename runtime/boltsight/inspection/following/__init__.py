"""Follows a pass along its reference, whatever its speed and direction."""

from boltsight.inspection.following.follower import Followed, Follower

__all__ = ["Followed", "Follower"]
