"""A quick copy for the frozen records that are changed for every message or every fastener."""

from typing import Any, Self


class Copyable:
    def but(self, **changes: Any) -> Self:
        """As `dataclasses.replace`, in a fifth of the time. What it has cached is kept, unless that is given too."""
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), **changes)
        return changed
