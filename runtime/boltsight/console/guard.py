"""What every request has to pass: its Host, its Origin, its login and its size."""

import ipaddress
import socket
from collections.abc import Collection
from pathlib import Path
from urllib.parse import urlsplit

import anyio
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from boltsight.config import ConsoleSettings, is_local
from boltsight.console.logins import Logins
from boltsight.console.sessions import Sessions

_MOST_BYTES = 1 << 20
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


class Guard:
    """It puts itself into the scope as `guard`, and the name of whoever is logged in, or None, as `user`."""

    def __init__(self, app: ASGIApp, settings: ConsoleSettings, folder: Path, public: Collection[str]) -> None:
        """The `public` paths need no login. Sessions are kept in `folder`."""
        address = settings.address or ""
        host, _, port = address.rpartition(":")
        self._app, self._public, self._logins = app, public, Logins(settings.users) if settings.users else None
        own = [] if is_local(address) else [socket.gethostname()]
        self._names = {name.lower() for name in ("localhost", host, *own, *settings.hosts)}
        # One guess at a time, so that guessing is slow and cannot take every core.
        self._guessing = anyio.CapacityLimiter(1)
        self.sessions = Sessions(folder, settings.users)
        #: A browser sends a host's cookies to all of its ports.
        self.cookie = f"boltsight-{port}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            for name, value in _HEADERS.items() if message["type"] == "http.response.start" else ():
                MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        request, scope["guard"], scope["user"] = Request(scope, receive), self, None
        refusal = self._refusal(request.method, request.headers) or await self._log_in(request)
        if not refusal and request.method not in ("GET", "HEAD"):
            try:
                body = await _body_of(request)
            except ClientDisconnect:
                return
            refusal, receive = _too_large() if len(body) > _MOST_BYTES else None, _giving(body, receive)
        await (refusal or self._app)(scope, receive, with_headers)

    async def is_right(self, name: str, password: str) -> bool:
        if not self._logins:
            return False
        return await anyio.to_thread.run_sync(self._logins.is_right, name, password, limiter=self._guessing)

    def _refusal(self, method: str, headers: Headers) -> JSONResponse | None:
        host = headers.get("host", "")
        if not self._is_own(host):
            return _refused(421, "this host name is not the console's; list it under console.hosts")
        if method in ("GET", "HEAD"):
            return None
        is_foreign = headers.get("sec-fetch-site", "same-origin") != "same-origin"
        if is_foreign or not _is_of_host(headers.get("origin", f"http://{host}"), host):
            return _refused(403, "a page from elsewhere cannot change anything here")
        # A form or a plain fetch from another page cannot send this type without asking first.
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            return _refused(415, "the body must be application/json")
        return _too_large() if int(headers.get("content-length", 0)) > _MOST_BYTES else None

    def _is_own(self, host: str) -> bool:
        """Another site can make its own name lead here, but it cannot be an address."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._names or bool(ipaddress.ip_address(name))
        except ValueError:
            return False

    async def _log_in(self, request: Request) -> JSONResponse | None:
        """A browser cannot be made to forget a password. So once it has the cookie, only that counts."""
        if not self._logins or request.scope["path"] in self._public:
            return None
        token, authorization = request.cookies.get(self.cookie), request.headers.get("authorization")
        if token is not None:
            request.scope["user"] = await anyio.to_thread.run_sync(self.sessions.user_of, token)
        elif authorization:
            request.scope["user"] = self._logins.remembered(authorization) or await anyio.to_thread.run_sync(
                self._logins.user_of, authorization, limiter=self._guessing
            )
        # The pages have a form of their own, so the browser is not to ask.
        is_page = token is not None or "x-requested-with" in request.headers
        scheme = "Cookie" if is_page else "Basic"
        return None if request.scope["user"] else not_signed_in("it takes a name and a password", scheme)


def not_signed_in(cause: str, scheme: str = "Cookie") -> JSONResponse:
    return JSONResponse({"detail": cause}, 401, {"WWW-Authenticate": f'{scheme} realm="boltsight", charset="UTF-8"'})


def _is_of_host(origin: str, host: str) -> bool:
    """Many proxies pass the Host on without its port."""
    scheme, _, place = origin.lower().partition("://")
    name, _, port = place.rpartition(":")
    return scheme in ("http", "https") and (place == host.lower() or (name == host.lower() and port.isdecimal()))


async def _body_of(request: Request) -> bytes:
    """One in chunks does not say how long it is. So reading stops once it is too long."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MOST_BYTES:
            break
    return bytes(body)


def _giving(body: bytes, then: Receive) -> Receive:
    waiting = [{"type": "http.request", "body": body}]

    async def receive() -> Message:
        return waiting.pop() if waiting else await then()

    return receive


def _too_large() -> JSONResponse:
    return _refused(413, f"the body may have at most {_MOST_BYTES:,} bytes")


def _refused(status: int, cause: str) -> JSONResponse:
    return JSONResponse({"detail": cause}, status)
