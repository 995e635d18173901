"""Posts each of the alarms' events to one URL, in order, until it is taken."""

import hashlib
import http.client
import json
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from boltsight.config import Config, is_local
from boltsight.database import usable_for
from boltsight.errors import InputError
from boltsight.history import FILE, outbox
from boltsight.history.schema import PURPOSE, Rows, connect
from boltsight.result import SCHEMA
from boltsight.stream import logs

_POLL_S, _TIMEOUT_S, _FIRST_RETRY_S, _LAST_RETRY_S, _HEARD_S = 0.25, 10.0, 0.5, 30.0, 3600.0


class Webhook:
    """Making one checks the settings. No redirect is followed, and no proxy is used."""

    def __init__(self, config: Config) -> None:
        assert config.webhook.url
        self._url = url = config.webhook.url
        if url.username or url.password:
            raise InputError("webhook.url must not hold a login; put a bearer token into the file webhook.token")
        if url.scheme == "http" and not (is_local(f"{url.host}:{url.port}") or config.security.allow_unencrypted):
            raise InputError("webhook.url is not encrypted: use https, or set security.allow_unencrypted")
        self._headers = {"Content-Type": "application/json", "User-Agent": "boltsight"}
        if path := config.webhook.token:
            self._headers["Authorization"] = f"Bearer {_token(path)}"
        # The URL may hold a secret, so it is neither stored nor logged.
        self._name, self._stop = f"webhook {hashlib.sha256(str(url).encode()).hexdigest()[:16]}", threading.Event()
        #: How many events wait, and why the last try failed.
        self.waiting = 0
        self.error: str | None = None

    def start(self, folder: Path) -> None:
        rows = connect(folder)
        with usable_for(folder / FILE, PURPOSE):
            rows.execute("PRAGMA synchronous = NORMAL")  # a place that is lost only repeats some events
            number = outbox.place_of(rows, self._name)
        threading.Thread(target=self._run, args=(rows, number), name="webhook", daemon=True).start()

    def close(self) -> None:
        self._stop.set()

    def _run(self, rows: Rows, number: int) -> None:
        wait_s, saved, saved_at = 0.0, number, time.monotonic()
        with closing(rows):
            while not self._stop.wait(wait_s):
                try:
                    self.waiting = outbox.latest(rows) - number
                    if number != saved or time.monotonic() > saved_at + _HEARD_S:
                        saved, saved_at = number, time.monotonic()
                        outbox.advance(rows, self._name, number)
                    for place, event in (events := outbox.events_after(rows, number, 1)):
                        self._post(event)
                        number = place
                    self.error, wait_s = None, 0.0 if events else _POLL_S
                except (OSError, ValueError, http.client.HTTPException, sqlite3.Error) as error:
                    self.error, wait_s = str(error) or repr(error), min(max(2 * wait_s, _FIRST_RETRY_S), _LAST_RETRY_S)
                    logs.warning("the webhook failed, and is tried again", error=self.error, waiting=self.waiting)

    def _post(self, event: dict[str, Any]) -> None:
        url, body = self._url, json.dumps({"schema": SCHEMA, **event})
        kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        with closing(kind((url.host or "").strip("[]"), url.port, timeout=_TIMEOUT_S)) as connection:
            target = f"{url.path}?{url.query}" if url.query else url.path or "/"
            connection.request("POST", target, body, self._headers | {"Webhook-Id": event["event_id"]})
            if not 200 <= (status := connection.getresponse().status) < 300:
                raise http.client.HTTPException(f"the receiver answered {status}")


def _token(path: Path) -> str:
    token = path.read_text("utf-8-sig", "replace").strip()
    if not (token and token.isascii() and token.isprintable()):
        raise InputError(f"{path}: a token is one line of ASCII text")
    return token
