"""From the input socket to arrivals: receive and decode."""

import json
import math
import time
import traceback
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from boltsight.config import MB, Config
from boltsight.formats.arrivals import Arrival, is_tag
from boltsight.formats.wire.decoder import Decoder
from boltsight.formats.wire.header import MAX_HEADER_BYTES, Part, identify
from boltsight.formats.wire.packed import open3d_reply
from boltsight.formats.wire.profiles import MAX_SENDERS
from boltsight.formats.wire.results import RECEIPT
from boltsight.stream import logs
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


class Incoming(NamedTuple):
    #: What a recording is to hold. Nothing, for a topic that is not listened to.
    parts: Sequence[Part]
    received_ns: int
    #: None where it is ignored.
    arrival: Arrival | None
    route: Route | None = None


class Intake:
    def __init__(self, network: Network, config: Config, decoder: Decoder, counts: Counter[str]) -> None:
        self.receiver = open_receiver(network, config)
        self.last_arrival: float | None = None
        # By topic and sensor, the latest last: when it was heard, and its points a second then.
        self._scanners: dict[tuple[str | None, str | None], tuple[float, float]] = {}
        self._config, self._decoder, self._counts = config, decoder, counts

    def next_message(self) -> Incoming | None:
        """None when no message waits."""
        if (message := self.receiver.receive()) is None:
            return None
        (parts, route), now_ns = message, time.time_ns()
        kept, arrival = self._decoded(parts, now_ns) if self.receiver.wants(parts) else ((), None)
        self._counts["messages"] += 1
        self._counts["ignored"] += arrival is None
        if arrival and not is_tag(arrival.message):
            self.last_arrival = now = time.monotonic()
            self._hear(arrival, now)
        return Incoming(kept, now_ns, arrival, route)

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

    def watch(self) -> Incoming | None:
        """Word of a message that was cut off."""
        if not self.receiver.connection.watch():
            return None
        now_ns, limit_mb = time.time_ns(), self.receiver.cut_off_bytes // MB
        cause = f"a message was cut off unread: it is over {limit_mb:,} MB, or not ZMTP"
        return Incoming([b""], now_ns, Arrival(_UNKNOWN, now_ns, cause))

    def _decoded(self, parts: Sequence[Part], received_ns: int) -> tuple[Sequence[Part], Arrival | None]:
        """With the parts to record."""
        if (size := sum(map(len, parts))) > (limit_mb := self._config.input.max_message_mb) * MB:
            # Its topic and header stand in for it, so that the recording loses the same frame.
            stand_in = [*(bytes(part[:MAX_HEADER_BYTES]) for part in parts[:-1][:2]), b""]
            cause = f"the message has {size / MB:,.1f} MB, more than input.max_message_mb ({limit_mb:g})"
            return stand_in, Arrival(self._decoder.identify(parts), received_ns, cause)
        return parts, arrival_of(self._decoder, parts, received_ns)


def arrival_of(decoder: Decoder, parts: Sequence[Part], received_ns: int) -> Arrival | None:
    try:
        return decoder.arrival(parts, received_ns)
    except Exception as error:  # no message may end the daemon
        logs.warning("decoding failed", traceback=traceback.format_exc())
        return Arrival(_UNKNOWN, received_ns, f"decoding failed: {error!r}")
