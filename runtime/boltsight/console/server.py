"""Serving the console from a thread of its own."""

import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from boltsight.config import Config, is_local
from boltsight.errors import InputError

if TYPE_CHECKING:
    from boltsight.console.site import Depot

_MOST_CONNECTIONS, _CLOSE_S = 200, 2


def check_console(config: Config) -> None:
    settings = config.console
    if not settings.address:
        return
    is_open = not is_local(settings.address)
    if (is_open or settings.hosts) and not settings.users:
        what = f"console.address {settings.address}" if is_open else "console.hosts"
        raise InputError(f"{what} opens the console to the network: set console.users, with `boltsight password`")
    if is_open and not (settings.certificate or config.security.allow_unencrypted):
        raise InputError(
            "the console's passwords would cross the network unencrypted: set console.certificate and console.key,"
            " or security.allow_unencrypted"
        )
    if settings.key and not settings.certificate:
        raise InputError("console.key needs console.certificate too")
    if settings.certificate:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(settings.certificate, settings.key, lambda: b"")
        except OSError as error:
            raise InputError(f"{settings.certificate}: it and its key cannot be used ({error.strerror})") from None


def url_of(config: Config) -> str:
    return f"{'https' if config.console.certificate else 'http'}://{config.console.address}/"


@contextmanager
def serving_console(depot: "Depot") -> Iterator[None]:
    """The address is bound before this yields. The framework loads meanwhile, in the thread."""
    settings, stop = depot.config.console, threading.Event()
    host, _, port = (settings.address or "").rpartition(":")
    try:
        family = socket.AF_INET6 if "[" in host else socket.AF_INET
        listener = socket.create_server((host.strip("[]*"), int(port)), family=family)
        # Or each answer's last piece would wait 40 ms for the client's acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    except OSError as error:
        raise InputError(f"cannot bind console.address {settings.address}: {error.strerror}") from None

    def serve() -> None:
        import uvicorn

        from boltsight.console.app import make_app

        class Server(uvicorn.Server):
            async def on_tick(self, counter: int) -> bool:
                return await super().on_tick(counter) or stop.is_set()

        options = uvicorn.Config(
            make_app(depot),
            ssl_certfile=settings.certificate,
            ssl_keyfile=settings.key,
            limit_concurrency=_MOST_CONNECTIONS,
            timeout_graceful_shutdown=_CLOSE_S,
            loop="asyncio",
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
        )
        Server(options).run([listener])

    with listener:
        (thread := threading.Thread(target=serve, name="console", daemon=True)).start()
        try:
            yield
        finally:
            stop.set()
            depot.type_maker.stop()
            thread.join(_CLOSE_S)
