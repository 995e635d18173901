"""Browsers that are signed in. Each has an empty file, so that it stays signed in when the daemon restarts."""

import hashlib
import os
import secrets
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

#: A browser that has not been heard of for so long has to sign in again.
IDLE_S = 30 * 24 * 3600

# To note each request would wear the disk.
_NOTED_EVERY_S = 3600


class Sessions:
    """A file's name is a hash of its token and its user's password, so it gives neither away, and ends with that."""

    def __init__(self, folder: Path, users: Mapping[str, str]) -> None:
        self._folder, self._users = folder / "sessions", users

    def begin(self, user: str) -> str:
        """Returns its token."""
        self._folder.mkdir(exist_ok=True)
        for path in self._folder.iterdir():
            with suppress(OSError):
                if _idle_s(path) > IDLE_S:
                    path.unlink()
        token = secrets.token_urlsafe()
        self._path(user, token).touch()
        return token

    def user_of(self, token: str) -> str | None:
        for user in self._users:
            with suppress(FileNotFoundError):
                idle_s = _idle_s(path := self._path(user, token))
                if _NOTED_EVERY_S < idle_s <= IDLE_S:
                    with suppress(OSError):
                        os.utime(path)
                return user if idle_s <= IDLE_S else None
        return None

    def end(self, token: str) -> None:
        for user in self._users:
            self._path(user, token).unlink(missing_ok=True)

    def _path(self, user: str, token: str) -> Path:
        return self._folder / hashlib.sha256(ascii((user, self._users[user], token)).encode()).hexdigest()


def _idle_s(path: Path) -> float:
    return time.time() - path.stat().st_mtime
