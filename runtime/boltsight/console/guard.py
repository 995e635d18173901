"""What every request has to pass: its Host, its Origin, its login and its size."""

import ipaddress
import socket
from collections.abc import Mapping
from urllib.parse import urlsplit

import anyio
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from boltsight.config import ConsoleSettings, is_local
from boltsight.console.logins import Logins

_MOST_BYTES = 1 << 20
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}
_ASK = {"WWW-Authenticate": 'Basic realm="boltsight", charset="UTF-8"'}


class Guard:
    """It puts the name of whoever is logged in, or None, into the scope as `user`."""

    def __init__(self, app: ASGIApp, settings: ConsoleSettings) -> None:
        address = settings.address or ""
        self._app, self._logins = app, Logins(settings.users) if settings.users else None
        own = [] if is_local(address) else [socket.gethostname()]
        self._names = {name.lower() for name in ("localhost", address.rpartition(":")[0], *own, *settings.hosts)}
        # One guess at a time, so that guessing is slow and cannot take every core.
        self._guessing = anyio.CapacityLimiter(1)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            for name, value in _HEADERS.items() if message["type"] == "http.response.start" else ():
                MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        headers, scope["user"] = Headers(scope=scope), None
        refusal = self._refusal(scope["method"], headers)
        if self._logins and not refusal:
            scope["user"] = await self._user(self._logins, headers.get("authorization"))
            refusal = None if scope["user"] else _refused(401, "it takes a name and a password", _ASK)
        await (refusal or self._app)(scope, receive, with_headers)

    def _refusal(self, method: str, headers: Headers) -> JSONResponse | None:
        host = headers.get("host", "")
        if not self._is_own(host):
            return _refused(421, "this host name is not the console's; list it under console.hosts")
        if method in ("GET", "HEAD"):
            return None
        is_foreign = headers.get("sec-fetch-site", "same-origin") != "same-origin"
        if is_foreign or headers.get("origin", f"http://{host}") not in (f"http://{host}", f"https://{host}"):
            return _refused(403, "a page from elsewhere cannot change anything here")
        # A form or a plain fetch from another page cannot send this type without asking first.
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            return _refused(415, "the body must be application/json")
        length = headers.get("content-length", "")
        if "transfer-encoding" in headers or not (length.isdecimal() and int(length) <= _MOST_BYTES):
            return _refused(413, f"the body needs a Content-Length, of at most {_MOST_BYTES:,} bytes")
        return None

    def _is_own(self, host: str) -> bool:
        """Another site can make its own name lead here, but it cannot be an address."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._names or bool(ipaddress.ip_address(name))
        except ValueError:
            return False

    async def _user(self, logins: Logins, authorization: str | None) -> str | None:
        if not authorization:
            return None
        known = logins.remembered(authorization)
        return known or await anyio.to_thread.run_sync(logins.user_of, authorization, limiter=self._guessing)


def _refused(status: int, cause: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"detail": cause}, status, headers)
