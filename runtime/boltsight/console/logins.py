"""Passwords, as they are stored and as they are checked."""

import base64
import hashlib
import hmac
import secrets
from collections.abc import Mapping

LEAST_LETTERS = 8


def hashed(password: str, salt: bytes | None = None) -> str:
    """`scrypt1` stands for these parameters."""
    salt = salt or secrets.token_bytes(16)
    key = hashlib.scrypt(password.encode(errors="backslashreplace"), salt=salt, n=1 << 14, r=8, p=5, dklen=32)
    return f"scrypt1${salt.hex()}${key.hex()}"


class Logins:
    """Hashing takes a fifth of a second, so a login that was right once is remembered."""

    def __init__(self, users: Mapping[str, str]) -> None:
        self._users, self._known, self._secret = users, dict[str, str](), secrets.token_bytes(32)

    def remembered(self, authorization: str) -> str | None:
        return self._known.get(self._digest(authorization))

    def user_of(self, authorization: str) -> str | None:
        """From HTTP's Basic scheme."""
        scheme, _, encoded = authorization.partition(" ")
        try:
            name, _, password = base64.b64decode(encoded, validate=True).decode().partition(":")
        except ValueError:
            return None
        if not (scheme.lower() == "basic" and self.is_right(name, password)):
            return None
        self._known[self._digest(authorization)] = name
        return name

    def is_right(self, name: str, password: str) -> bool:
        # A name that is not known takes as long as one that is.
        stored = self._users.get(name, next(iter(self._users.values())))
        return (
            hmac.compare_digest(hashed(password, bytes.fromhex(stored.split("$")[1])), stored) and name in self._users
        )

    def _digest(self, authorization: str) -> str:
        return hmac.new(self._secret, authorization.encode(), "sha256").hexdigest()
