"""The size limit of a daemon's recordings. The oldest files go first, but none that an open alarm leads to."""

import shutil
import time
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import get_args

from boltsight.config import MB, Record
from boltsight.history.alarms import AlarmFilter, list_alarms
from boltsight.history.basis import BasisFolder, references_in
from boltsight.history.evidence import PassIndex, RecordedFile, Recordings, Which
from boltsight.history.schema import FILE, Rows, opened

# The disk is left with room for so many files of the largest size.
_SPARE_FILES = 2
# Within this time the history has heard of a pass, and its file is on the disk.
_SETTLED_NS = 600 * 10**9


class Expiry:
    """For one thread."""

    def __init__(self, path: Path, settings: Record, history: Path) -> None:
        self._path, self._settings, self._history = path, settings, history
        self._recordings, self._basis = Recordings(path), BasisFolder(path)

    def make_room(self, in_use: Collection[str]) -> int:
        """`in_use` are the hashes of the daemon's references. Returns the bytes that are still too many."""
        files, sizes = self._recordings.files(), self._basis.sizes()
        users = Counter([*in_use, *(owner for file in files for owner in _needs(file))])
        self._basis.delete(sizes.keys() - users.keys(), before_ns=time.time_ns() - _SETTLED_NS)
        excess = self._excess(sum(file.size for file in files) + sum(sizes[each] for each in sizes if users[each]))
        for file in self._spare(files) if excess > 0 else ():
            file.path.unlink()
            users.subtract(_needs(file))
            excess -= file.size + sum(sizes.get(owner, 0) for owner in _needs(file) if not users[owner])
            if excess <= 0:
                break
        self._basis.delete({owner for owner, count in users.items() if not count})
        return max(0, excess)

    def _excess(self, used: int) -> int:
        if not used:
            return 0
        lacking = _SPARE_FILES * self._settings.max_mb * MB - shutil.disk_usage(self._path.parent).free
        return int(max(lacking, used - self._settings.max_gb * 1e9) if self._settings.max_gb else lacking)

    def _spare(self, files: Sequence[RecordedFile]) -> list[RecordedFile]:
        """The last file may still be written to."""
        spare = [file for file in files[:-1] if file.description.expires]
        if not (spare and (self._history / FILE).exists()):
            return spare
        index, recent_ns = PassIndex(files), time.time_ns() - _SETTLED_NS
        with opened(self._history) as rows:
            # In this order, a pass that is judged meanwhile is still kept.
            kept = {
                key
                for key, own in index.by_key.items()
                if own.files[0].basis and _awaits_its_alarms(rows, key, own.files[-1].written_ns > recent_ns)
            }
            alarms = list_alarms(rows, AlarmFilter())
        alarming = (index.of_alarm(alarm, which) for alarm in alarms for which in get_args(Which))
        kept |= {own.recorded.key for own in alarming if own}
        return [file for file in spare if not any(each.key in kept for each in file.passes)]


def _needs(file: RecordedFile) -> set[str]:
    """Of the basis folder."""
    return {each.key for each in file.passes} | {each["sha256"] for each in references_in(file.basis)}


def _awaits_its_alarms(rows: Rows, key: str, is_recent: bool) -> bool:
    """A pass that the history does not know is still to come if it is recent, and else forgotten."""
    query = (
        "SELECT coalesce((SELECT carried_on_until_ns IS NULL FROM passes WHERE key = ?1),"
        " (SELECT 0 FROM summaries WHERE pass = ?1), ?2)"
    )
    return bool(rows.execute(query, (key, is_recent)).fetchone()[0])
