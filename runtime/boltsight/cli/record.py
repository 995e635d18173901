"""`boltsight record`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from boltsight.cli.links import Bind, Count, InputSocket, Key, PeerKey, Seconds, Unencrypted, as_input, until_stopped
from boltsight.cli.options import settings
from boltsight.cli.terminal import complain

if TYPE_CHECKING:
    from boltsight.config import Config

_FLUSH_S = 0.25


@settings()
def record(
    config: "Config",
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The first MCAP file. None is overwritten.")],
    endpoint: Annotated[str | None, Argument(metavar="ENDPOINT", help="[default: the daemon's input]")] = None,
    socket: InputSocket = None,
    bind: Bind = None,
    max_mb: Annotated[float | None, Option(metavar="MB", min=0.001, help="A file's size. [default: 1000]")] = None,
    keep_idle: Annotated[bool, Option("--keep-idle", help="Store a line scanner's idle time too.")] = False,
    count: Count = None,
    seconds: Seconds = None,
    key: Key = None,
    peer_key: PeerKey = None,
    allow_unencrypted: Unencrypted = None,
) -> None:
    """Store a scanner's messages, without loss, in MCAP."""
    from boltsight.config import MB
    from boltsight.formats.recording import Recorder
    from boltsight.report.words import counted
    from boltsight.station import views
    from boltsight.stream.clients import Tap
    from boltsight.stream.intake import arrival_of, make_decoder
    from boltsight.stream.recording import PassRecording
    from boltsight.stream.sockets import Network

    config = as_input(config, {"endpoint": endpoint, "socket": socket, "bind": bind}, key, peer_key, allow_unencrypted)
    decoder, max_bytes = make_decoder(config), int((max_mb or config.record.max_mb) * MB)
    views.warm_up()
    with Network(config.security, config.input) as network, until_stopped(seconds) as going:
        tap, received, flush_at = Tap(network, config), 0, float("inf")
        with Recorder(output, max_bytes=max_bytes, settings=decoder.settings()) as recorder:
            timeout_s, keep_idle = config.inspection.pass_timeout_s, keep_idle or config.record.keep_idle
            recording = PassRecording(recorder.write, recorder.cut, timeout_s, keeps_idle=keep_idle)
            complain(f"recording {config.input.endpoint} into {recorder.paths[0]}")
            try:
                while going() and received != count:
                    parts, now_ns = tap.next(), time.time_ns()
                    if parts:
                        recording.add(parts, now_ns, arrival_of(decoder, parts, now_ns))
                        received, flush_at = received + 1, min(flush_at, time.monotonic() + _FLUSH_S)
                    recording.tick(now_ns)
                    if time.monotonic() >= flush_at:
                        recorder.flush()
                        flush_at = float("inf")
            except OSError as error:
                cause = f"{error.strerror}; {recorder.stored:,} messages are stored"
                raise OSError(error.errno, cause, str(output)) from None
    idle = f", and left out {received - recorder.stored:,} idle ones" if received > recorder.stored else ""
    complain(f"stored {recorder.stored:,} messages in {counted(len(recorder.paths), 'file')}{idle}")
