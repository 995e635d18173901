"""CURVE keys, and the rule that nothing is opened to the network unprotected by accident."""

import os
from pathlib import Path

import zmq
import zmq.auth
from zmq.auth.thread import ThreadAuthenticator
from zmq.utils import z85

from boltsight.config import Link, Security, is_local
from boltsight.errors import InputError

_DOMAIN = "boltsight"
_KEY_CHARS = 40


def make_keys(stem: Path) -> tuple[Path, Path]:
    """Write STEM.key and STEM.key_secret, in the format that every ZeroMQ binding reads."""
    public, secret = Path(f"{stem}.key"), Path(f"{stem}.key_secret")
    for path in (public, secret):
        if path.exists() or path.is_symlink():
            raise InputError(f"{path}: it exists, and a key is never overwritten")
    stem.parent.mkdir(parents=True, exist_ok=True)
    os.close(os.open(secret, os.O_CREAT | os.O_EXCL, 0o600))  # private before anything is in it
    zmq.auth.create_certificates(stem.parent, stem.name)
    return public, secret


class Keys:
    """The keys of one process. A socket that binds admits only the allowed ones; one that connects names its server."""

    def __init__(self, security: Security, *links: Link) -> None:
        self._own = _read(security.secret_key, secret=True) if security.secret_key else None
        self._allowed = {_read(file)[0] for path in security.allowed_keys for file in _key_files(path)}
        self._servers = {link.server_key: _read(link.server_key)[0] for link in links if link.server_key}
        if self._servers and not self._own:
            raise InputError("server_key needs security.secret_key too; `boltsight keygen` makes one")
        if self._own and not (self._servers or self._allowed):
            raise InputError("a secret key alone encrypts nothing: add security.allowed_keys, or a server_key")
        for link in links:
            if link.bind and not (is_local(link.endpoint) or self._allowed or security.allow_unencrypted):
                raise InputError(
                    f"binding {link.endpoint} opens it to the network without keys: set security.secret_key and "
                    "security.allowed_keys, or security.allow_unencrypted (--allow-unencrypted)"
                )

    def guard(self, context: zmq.Context) -> ThreadAuthenticator | None:
        """Start checking clients' keys. Without this, a CURVE server admits anyone."""
        if not self._allowed:
            return None
        authenticator = ThreadAuthenticator(context)
        authenticator.configure_curve_callback(_DOMAIN, self)
        authenticator.start()
        return authenticator

    def callback(self, domain: str, key: bytes) -> bool:
        """The authenticator's question."""
        return key in self._allowed

    def protect(self, socket: zmq.Socket, link: Link) -> None:
        if self._own and (link.server_key or (link.bind and self._allowed)):
            socket.curve_publickey, socket.curve_secretkey = self._own
            if link.server_key:
                socket.curve_serverkey = self._servers[link.server_key]
            else:
                socket.curve_server, socket.zap_domain = True, _DOMAIN.encode()


def _key_files(path: Path) -> list[Path]:
    files = sorted(path.glob("*.key")) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path}: the folder holds no .key file")
    return files


def _read(path: Path, secret: bool = False) -> tuple[bytes, bytes]:
    try:
        public, private = zmq.auth.load_certificate(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or 'there is no such key file'}") from None
    except (ValueError, IndexError):
        public, private = b"", None
    for key in (public, private or public):
        if len(key) != _KEY_CHARS or not set(key) <= set(z85.Z85CHARS):
            raise InputError(f"{path}: it is not a key file; `boltsight keygen` makes them")
    if secret and not private:
        raise InputError(f"{path}: it holds only a public key; name the .key_secret file")
    return public, private or b""
