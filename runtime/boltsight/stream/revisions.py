"""What is published is what is stored. A summary that has to go out sooner is followed by a revision."""

from dataclasses import replace

from boltsight.station import PassSummary

# No more passes than this can still be carried on.
_MOST_REMEMBERED = 10_000


class Revisions:
    """For the daemon's loop."""

    def __init__(self) -> None:
        # Those that wait to go out, each with itself as it was stored, once it is.
        self._waiting: dict[PassSummary, PassSummary | None] = {}
        #: By key: those that went out, and are not stored.
        self.pending: dict[tuple[str, int], PassSummary] = {}
        # By key: how many revisions there were that the station knows nothing of.
        self._added: dict[tuple[str, int], int] = {}

    def take(self, summary: PassSummary) -> PassSummary:
        """A station's summary, under the number that it is to be stored and published with."""
        if added := self._added.get(summary.key):
            summary = replace(summary, revision=summary.revision + added)
        self._waiting[summary] = None
        return summary

    def note_stored(self, summary: PassSummary, stored: PassSummary) -> PassSummary | None:
        """Returns the revision that has to follow, if it went out before, and no later one is on its way."""
        if summary in self._waiting:
            self._waiting[summary] = stored
        elif self.give_up(summary) and not any(each.key == summary.key for each in self._waiting):
            self._added[summary.key] = self._added.pop(summary.key, 0) + 1
            if len(self._added) > _MOST_REMEMBERED:
                del self._added[next(iter(self._added))]
            return replace(stored, revision=stored.revision + 1)
        return None

    def give_up(self, summary: PassSummary) -> bool:
        """Wait no longer for it to be stored. Returns whether it was waited for."""
        return self.pending.get(summary.key) is summary and bool(self.pending.pop(summary.key))

    def to_publish(self, summary: PassSummary) -> PassSummary:
        """It is due. A revision that follows another is published as it is."""
        stored = self._waiting.pop(summary, summary)
        if stored is None:
            self.pending[summary.key] = summary
            return replace(summary, pending=True)
        self.pending.pop(summary.key, None)
        return stored
