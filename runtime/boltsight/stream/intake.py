"""From the input socket to tickets: record, decode, notice gaps, and answer the requests that cannot wait."""

import json
import time
import traceback
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from boltsight.config import MB, Config
from boltsight.formats.wire.decoder import BadMessage, Decoder
from boltsight.formats.wire.header import Part, identify
from boltsight.formats.wire.packed import open3d_reply
from boltsight.formats.wire.results import RECEIPT
from boltsight.frame import Frame
from boltsight.stream import logs
from boltsight.stream.backlog import Ticket, failed
from boltsight.stream.disk import Spool
from boltsight.stream.gaps import Gaps
from boltsight.stream.sockets import Network, Receiver

_UNKNOWN = identify(None, {})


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
        self._config, self._decoder, self._recording, self._counts = config, decoder, recording, counts
        self._gaps = Gaps(config.input.gaps)
        self._replies_with_result = config.input.reply == "result" and config.wire.format != "open3d"

    def next_message(self) -> list[Ticket] | None:
        """What one waiting message comes to. None when there is none."""
        if (message := self.receiver.receive()) is None:
            return None
        parts, route = message
        self._counts["messages"] += 1
        tickets, own = self._tickets(parts)
        if own and self._replies_with_result:
            own.route = route
        elif route:
            self.receiver.reply(route, receipt(self._config, own.result.error if own and own.result else None))
        return tickets

    def watch(self) -> list[Ticket]:
        """What time alone brings: the last frame of an idle run of profiles, and word of a message that was cut off."""
        tickets = [Ticket(frame) for frame in self._decoder.flush(time.time_ns())]
        if self.receiver.connection.watch():
            limit_mb = self.receiver.cut_off_bytes // MB
            tickets.append(_refuse(_UNKNOWN, f"a message was cut off unread: it is over {limit_mb:,} MB, or not ZMTP"))
        return tickets

    def finish(self) -> list[Ticket]:
        return [Ticket(frame) for frame in self._decoder.flush()]

    def _tickets(self, parts: Sequence[Part]) -> tuple[list[Ticket], Ticket | None]:
        """All that follows from a message, and among it the one that stands for the message itself."""
        size, received_ns, message = sum(map(len, parts)), time.time_ns(), None
        try:
            if not self.receiver.wants(parts) or (message := self._read(parts, size, received_ns)) is None:
                self._counts["ignored"] += 1
                return [], None
            frames = self._decoder.assemble(message, received_ns)
            tickets = [Ticket(frame, size) for frame in frames]
            own = tickets[0] if frames and frames[0] is message else None
        except BadMessage as refusal:
            message, tickets = refusal.frame, [own := _refuse(refusal.frame, str(refusal))]
        except Exception as error:  # no message may end the daemon
            logs.warning("decoding failed", traceback=traceback.format_exc())
            message, tickets = _UNKNOWN, [own := _refuse(_UNKNOWN, f"decoding failed: {error!r}")]
        self.last_arrival = time.monotonic()
        if gap := self._gaps.before(message):
            tickets.insert(0, Ticket(replace(_UNKNOWN, header=gap.header or {}), result=gap, received=False))
        return tickets, own

    def _read(self, parts: Sequence[Part], size: int, received_ns: int) -> Frame | None:
        if size > (limit_mb := self._config.input.max_message_mb) * MB:
            cause = f"the message has {size / MB:,.1f} MB, more than input.max_message_mb ({limit_mb:g})"
            raise BadMessage(cause, self._decoder.identify(parts))
        if self._recording:
            self._recording.put(size, parts, received_ns)
        message = self._decoder.read(parts)
        if message and message.units is None:
            raise BadMessage("the units are not known: send units in the header, or pass --units mm or m", message)
        return message


def _refuse(frame: Frame, cause: str) -> Ticket:
    return Ticket(frame, result=failed(frame, cause))
