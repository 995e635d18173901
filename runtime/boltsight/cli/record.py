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
    count: Count = None,
    seconds: Seconds = None,
    key: Key = None,
    peer_key: PeerKey = None,
    allow_unencrypted: Unencrypted = None,
) -> None:
    """Store a scanner's messages, unchanged, in MCAP."""
    from boltsight.config import MB
    from boltsight.formats.recording import Recorder
    from boltsight.stream.clients import Tap
    from boltsight.stream.intake import make_decoder
    from boltsight.stream.sockets import Network

    config = as_input(config, {"endpoint": endpoint, "socket": socket, "bind": bind}, key, peer_key, allow_unencrypted)
    decoding, max_bytes = make_decoder(config).settings(), int((max_mb or config.record.max_mb) * MB)
    with Network(config.security, config.input) as network, until_stopped(seconds) as going:
        tap, stored, flush_at = Tap(network, config), 0, float("inf")
        with Recorder(output, max_bytes=max_bytes, settings=decoding) as recorder:
            complain(f"recording {config.input.endpoint} into {recorder.paths[0]}")
            try:
                while going() and stored != count:
                    if parts := tap.next():
                        recorder.write(parts, time.time_ns())
                        stored, flush_at = stored + 1, min(flush_at, time.monotonic() + _FLUSH_S)
                    if time.monotonic() >= flush_at:
                        recorder.flush()
                        flush_at = float("inf")
            except OSError as error:
                raise OSError(error.errno, f"{error.strerror}; {stored:,} messages are stored", str(output)) from None
    complain(f"stored {stored:,} messages in {len(recorder.paths):,} file{'s' * (len(recorder.paths) != 1)}")
