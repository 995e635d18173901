"""From the input socket to arrivals: receive, record and decode."""

import json
import math
import time
import traceback
from collections import Counter
from collections.abc import Sequence
from typing import Any

from boltsight.config import MB, Config
from boltsight.formats.arrivals import Arrival
from boltsight.formats.wire.decoder import Decoder
from boltsight.formats.wire.header import MAX_HEADER_BYTES, Part, identify
from boltsight.formats.wire.packed import open3d_reply
from boltsight.formats.wire.profiles import MAX_SENDERS
from boltsight.formats.wire.results import RECEIPT
from boltsight.stream import logs
from boltsight.stream.disk import Spool
from boltsight.stream.sockets import Network, Receiver

#: The way back to the sender of a request.
Route = list[bytes]

_UNKNOWN = identify(None, {})
# A rate is a mean over about this long.
_RATE_S = 2.0


def make_decoder(config: Config) -> Decoder:
    return Decoder(config.wire, config.units, config.viewpoint, config.max_points)


def open_receiver(network: Network, config: Config) -> Receiver:
    return Receiver(network, config.input, small_messages=config.wire.content == "profile")


def receipt(config: Config, error: str | None = None) -> list[bytes]:
    """The reply to a request that does not get its result."""
    return open3d_reply(error) if config.wire.format == "open3d" else [RECEIPT, json.dumps({"error": error}).encode()]


class Intake:
    def __init__(
        self, network: Network, config: Config, decoder: Decoder, recording: Spool | None, counts: Counter[str]
    ) -> None:
        self.receiver = open_receiver(network, config)
        self.last_arrival: float | None = None
        # By topic and sensor, the latest last: when it was heard, and its points a second then.
        self._scanners: dict[tuple[str | None, str | None], tuple[float, float]] = {}
        self._config, self._decoder, self._recording, self._counts = config, decoder, recording, counts

    def next_message(self) -> tuple[Arrival | None, Route | None] | None:
        """What one waiting message comes to, which is no arrival if it is ignored. None when there is no message."""
        if (message := self.receiver.receive()) is None:
            return None
        parts, route = message
        arrival = self._arrival(parts, time.time_ns()) if self.receiver.wants(parts) else None
        self._counts["messages"] += 1
        self._counts["ignored"] += arrival is None
        if arrival:
            self.last_arrival = now = time.monotonic()
            self._hear(arrival, now)
        return arrival, route

    @property
    def scanners(self) -> list[dict[str, Any]]:
        now = time.monotonic()
        return [
            {"topic": topic, "sensor": sensor, "last_frame_age_s": round(now - heard, 1)}
            | {"points_per_s": round(rate * math.exp((heard - now) / _RATE_S))}
            for (topic, sensor), (heard, rate) in sorted(self._scanners.items(), key=str)
        ]

    def _hear(self, arrival: Arrival, now: float) -> None:
        if arrival.refusal:  # which may be no scanner's at all
            return
        message, points = arrival.message, arrival.message.count
        heard, rate = self._scanners.pop(key := (message.source, message.tags.sensor), (now, 0.0))
        self._scanners[key] = now, rate * math.exp((heard - now) / _RATE_S) + points / _RATE_S
        if len(self._scanners) > MAX_SENDERS:
            del self._scanners[next(iter(self._scanners))]

    def watch(self) -> Arrival | None:
        """Word of a message that was cut off."""
        if not self.receiver.connection.watch():
            return None
        self._record([b""], now_ns := time.time_ns())
        limit_mb = self.receiver.cut_off_bytes // MB
        return Arrival(_UNKNOWN, now_ns, f"a message was cut off unread: it is over {limit_mb:,} MB, or not ZMTP")

    def _arrival(self, parts: Sequence[Part], received_ns: int) -> Arrival | None:
        if (size := sum(map(len, parts))) > (limit_mb := self._config.input.max_message_mb) * MB:
            # Its topic and header stand in for it, so that the recording loses the same frame.
            self._record([*(bytes(part[:MAX_HEADER_BYTES]) for part in parts[:-1][:2]), b""], received_ns)
            cause = f"the message has {size / MB:,.1f} MB, more than input.max_message_mb ({limit_mb:g})"
            return Arrival(self._decoder.identify(parts), received_ns, cause)
        self._record(parts, received_ns)
        try:
            return self._decoder.arrival(parts, received_ns)
        except Exception as error:  # no message may end the daemon
            logs.warning("decoding failed", traceback=traceback.format_exc())
            return Arrival(_UNKNOWN, received_ns, f"decoding failed: {error!r}")

    def _record(self, parts: Sequence[Part], received_ns: int) -> None:
        if self._recording:
            self._recording.put(sum(map(len, parts)), parts, received_ns)
