"""Delivers the alarms' events to one URL, in order. One that is refused for good is parked, and blocks no other."""

import hashlib
import http.client
import sqlite3
import threading
import time
from contextlib import closing
from http import HTTPStatus
from pathlib import Path
from typing import Any

from boltsight.config import Config
from boltsight.database import usable_for
from boltsight.history import FILE, outbox
from boltsight.history.schema import PURPOSE, Rows, connect
from boltsight.stream import logs
from boltsight.stream.posting import Poster, Reply

_POLL_S, _FIRST_RETRY_S, _LAST_RETRY_S = 0.25, 0.5, 30.0
# No receiver may hold alarms back for longer than this by one answer.
_LONGEST_PAUSE_S = 3600.0
# These refuse one event. Any other answer is about the receiver, the URL or the login, and holds for all events alike.
_REFUSALS = {400, 409, 413, 415, 422}
# After so many server errors on one event, a later one shows whether it is that event's fault.
_SERVER_ERRORS = 5
# So many later ones take turns at that, since some may have the same fault.
_MOST_PROBED = 1000


class _Failed(Exception):
    def __init__(self, reply: Reply) -> None:
        super().__init__(_words_for(reply))
        self.reply = reply


class Webhook:
    """Making one checks the settings."""

    def __init__(self, config: Config) -> None:
        self._poster, self._stop = Poster(config), threading.Event()
        self._name, self._number, self._server_errors = "", 0, 0
        # The numbers of the events that were delivered out of order.
        self._ahead: set[int] = set()
        self._url_digest = hashlib.sha256(str(config.webhook.url).encode()).hexdigest()[:16]
        #: How many events wait and are parked, and why the last try failed.
        self.status: dict[str, Any] = {"waiting": 0, "parked": 0, "error": None}

    def start(self, folder: Path, station: str) -> None:
        """Its place goes by its station and not by its URL, so that a corrected URL gets all that waits."""
        rows, self._name = connect(folder), outbox.WEBHOOK + station
        with usable_for(folder / FILE, PURPOSE):
            rows.execute("PRAGMA synchronous = NORMAL")  # a place that is lost only repeats some events
            outbox.rename(rows, outbox.WEBHOOK + self._url_digest, self._name)  # as version 2 named it
            self._number = outbox.place_of(rows, self._name)
        threading.Thread(target=self._run, args=(rows,), name="webhook", daemon=True).start()

    def close(self) -> None:
        self._stop.set()

    def _run(self, rows: Rows) -> None:
        retry_s, due, error = 0.0, 0.0, None
        saved, saved_at = self._number, time.monotonic()
        with closing(rows):
            while not self._stop.wait(min(_POLL_S, due - time.monotonic())):
                try:
                    counts = {"waiting": outbox.latest(rows) - self._number, "parked": outbox.count_parked(rows)}
                    self.status = counts | {"error": error}
                    if time.monotonic() < due:
                        continue
                    if self._number != saved or time.monotonic() > saved_at + outbox.HEARD_S:
                        saved, saved_at = self._number, time.monotonic()
                        outbox.advance(rows, self._name, saved)
                    due = 0.0 if self._deliver_one(rows) else time.monotonic() + _POLL_S
                    retry_s, error = 0.0, None
                except (_Failed, OSError, ValueError, http.client.HTTPException, sqlite3.Error) as failure:
                    retry_s = min(max(2 * retry_s, _FIRST_RETRY_S), _LAST_RETRY_S)
                    due, error = time.monotonic() + max(retry_s, _pause_s(failure)), str(failure) or repr(failure)
                    self.status = self.status | {"error": error}
                    logs.warning("the webhook failed", error=error, waiting=self.status["waiting"])

    def _deliver_one(self, rows: Rows) -> bool:
        """Returns whether there was one. New events come before those that are sent again."""
        if events := outbox.events_after(rows, self._number, 1):
            self._deliver_next(rows, *events[0])
        elif again := outbox.next_again(rows, self._name):
            receiver, number, event = again
            reply = self._poster.post(event)
            if _is_taken(reply):
                outbox.unpark(rows, receiver, number)
            else:
                outbox.park(rows, receiver, number, _words_for(reply))
        return bool(events or again)

    def _deliver_next(self, rows: Rows, number: int, event: dict[str, Any]) -> None:
        if number not in self._ahead:
            takes_others = self._server_errors >= _SERVER_ERRORS and self._takes_a_later_one(rows, number)
            if not _is_taken(reply := self._poster.post(event)):
                if not (reply.status in _REFUSALS or takes_others):
                    self._server_errors += reply.status == HTTPStatus.INTERNAL_SERVER_ERROR
                    raise _Failed(reply)
                outbox.park(rows, self._name, number, _words_for(reply))
                logs.error("the webhook's receiver refused an event", event_id=event["event_id"], status=reply.status)
        self._ahead.discard(number)
        self._number, self._server_errors = number, 0

    def _takes_a_later_one(self, rows: Rows, number: int) -> bool:
        if not (later := outbox.events_after(rows, number, _MOST_PROBED)):
            return False
        number, event = later[(self._server_errors - _SERVER_ERRORS) % len(later)]
        if is_taken := _is_taken(self._poster.post(event)):
            self._ahead.add(number)
        return is_taken


def _is_taken(reply: Reply) -> bool:
    return 200 <= reply.status < 300


def _words_for(reply: Reply) -> str:
    if reply.status == HTTPStatus.GONE:
        return "the receiver answered 410, so nothing more is sent; correct webhook.url, and restart the daemon"
    return f"the receiver answered {reply.status}"


def _pause_s(failure: Exception) -> float:
    """How long the receiver wants to be left alone."""
    if not isinstance(failure, _Failed):
        return 0.0
    return (
        float("inf") if failure.reply.status == HTTPStatus.GONE else min(failure.reply.retry_after_s, _LONGEST_PAUSE_S)
    )
