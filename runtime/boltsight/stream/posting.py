"""One event as one HTTP request, after the Standard Webhooks specification."""

import base64
import hmac
import html
import http.client
import json
import re
import ssl
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pydantic import HttpUrl

from boltsight.config import Config, is_local
from boltsight.errors import InputError
from boltsight.report.words import alarm_line
from boltsight.result import SCHEMA

_TIMEOUT_S = 20.0
# The specification asks for keys of 24 to 64 bytes.
_LEAST_KEY_BYTES = 24
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_OWN_HEADERS = re.compile(r"content-length|transfer-encoding|webhook-.*", re.IGNORECASE)


@dataclass(frozen=True)
class Reply:
    status: int
    #: How long the receiver asks to be left alone.
    retry_after_s: float = 0.0


class Poster:
    """Making one checks the settings. No redirect is followed."""

    def __init__(self, config: Config) -> None:
        assert config.webhook.url
        self._settings, self._url = config.webhook, config.webhook.url
        if self._url.username or self._url.password:
            raise InputError("webhook.url must not hold a login; put a bearer token into the file webhook.token")
        if not config.security.allow_unencrypted:
            self._check_encryption()
        if self._settings.proxy and self._settings.proxy.scheme != "http":
            raise InputError("webhook.proxy must begin with http://; an https url stays encrypted on its way through")
        for name, value in self._settings.headers.items():
            if not (_HEADER_NAME.fullmatch(name) and _is_one_line(value)) or _OWN_HEADERS.fullmatch(name):
                raise InputError(f"webhook.headers: {name!r} is not a header that can be set to one line of ASCII")
        try:
            self._tls = ssl.create_default_context(cafile=self._settings.ca)
        except OSError as error:
            raise InputError(f"{self._settings.ca}: it is not a readable file of certificates in PEM") from error
        self._headers("", b"")

    def post(self, event: dict[str, Any]) -> Reply:
        url, proxy, body = self._url, self._settings.proxy, _body_of(event)
        headers, target = self._headers(event["event_id"], body), url.path or "/"
        target += f"?{url.query}" if url.query else ""
        connection: http.client.HTTPConnection
        if url.scheme == "https":
            connection = http.client.HTTPSConnection(*_address(proxy or url), timeout=_TIMEOUT_S, context=self._tls)
            if proxy:
                connection.set_tunnel(*_address(url), _login_at(proxy))
        else:
            connection = http.client.HTTPConnection(*_address(proxy or url), timeout=_TIMEOUT_S)
            if proxy:
                target, headers = f"http://{url.host}:{url.port}{target}", headers | _login_at(proxy)
        with closing(connection):
            connection.request("POST", target, body, headers)
            response = connection.getresponse()
            return Reply(response.status, _seconds_until(response.getheader("Retry-After", "")))

    def _check_encryption(self) -> None:
        url, proxy = self._url, self._settings.proxy
        if url.scheme == "http" and not (_is_on_this_machine(url) and (not proxy or _is_on_this_machine(proxy))):
            raise InputError("webhook.url is not encrypted: use https, or set security.allow_unencrypted")

    def _headers(self, event_id: str, body: bytes) -> dict[str, str]:
        """The token and the keys are read each time, so that they can be replaced while the daemon runs."""
        settings, timestamp = self._settings, str(int(time.time()))
        headers = {"Content-Type": "application/json", "User-Agent": "boltsight"}
        if settings.token:
            headers["Authorization"] = f"Bearer {_token(settings.token)}"
        given = {name.lower() for name in settings.headers}
        headers = {name: value for name, value in headers.items() if name.lower() not in given} | settings.headers
        headers |= {"Webhook-Id": event_id, "Webhook-Timestamp": timestamp}
        if settings.secret:
            signed = f"{event_id}.{timestamp}.".encode() + body
            digests = (base64.b64encode(hmac.digest(key, signed, "sha256")).decode() for key in _keys(settings.secret))
            headers["Webhook-Signature"] = " ".join(f"v1,{digest}" for digest in digests)
        return headers


def _body_of(event: dict[str, Any]) -> bytes:
    """`type` and `timestamp` are the specification's, and `text` is what chat services show."""
    timestamp = datetime.fromtimestamp(event["time_ns"] / 1e9, UTC).isoformat()
    # Names are a sender's text, which must not become a mention or a link there.
    text = html.escape(alarm_line(event["alarm"]), quote=False)
    standard = {"type": f"alarm.{event['event']}", "timestamp": timestamp, "text": text}
    return json.dumps({"schema": SCHEMA, **standard, **event}).encode()


def _address(url: HttpUrl) -> tuple[str, int | None]:
    return (url.host or "").strip("[]"), url.port


def _is_on_this_machine(url: HttpUrl) -> bool:
    return is_local(f"{url.host}:{url.port}")


def _login_at(proxy: HttpUrl) -> dict[str, str]:
    login = f"{unquote(proxy.username or '')}:{unquote(proxy.password or '')}".encode()
    return {"Proxy-Authorization": f"Basic {base64.b64encode(login).decode()}"} if proxy.username else {}


def _seconds_until(retry_after: str) -> float:
    """It is a number of seconds, or a date."""
    with suppress(ValueError, TypeError, OverflowError):
        if retry_after.strip().isdecimal():
            return float(retry_after)
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0.0


def _is_one_line(text: str) -> bool:
    return text.isascii() and text.isprintable()


def _token(path: Path) -> str:
    token = path.read_text("utf-8-sig", "replace").strip()
    if not (token and _is_one_line(token)):
        raise InputError(f"{path}: a token is one line of ASCII text")
    return token


def _keys(path: Path) -> Iterator[bytes]:
    """One a line. While a key is being replaced, there are two."""
    for line in path.read_text("utf-8-sig", "replace").split() or [""]:
        key = b""
        with suppress(ValueError):
            key = base64.b64decode(line.removeprefix("whsec_"), validate=True)
        if len(key) < _LEAST_KEY_BYTES:
            raise InputError(f"{path}: a secret is whsec_ and then at least {_LEAST_KEY_BYTES} bytes in base64")
        yield key
