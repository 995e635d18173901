"""`boltsight listen`."""

import json
from typing import Annotated, Any, Literal

from typer import Argument, Option

from boltsight.cli.links import Bind, Count, Key, PeerKey, Seconds, Unencrypted, resolve, until_stopped
from boltsight.cli.options import AsJson, ConfigFile
from boltsight.cli.terminal import complain
from boltsight.errors import printable

_SILENCE_S = 5.0


def listen(
    endpoint: Annotated[str | None, Argument(metavar="ENDPOINT", help="[default: the daemon's output]")] = None,
    socket: Annotated[Literal["sub", "pull"] | None, Option(help="[default: what fits the output]")] = None,
    bind: Bind = None,
    details: Annotated[bool, Option("--details", help="Print a table of each frame's detections.")] = False,
    status: Annotated[bool, Option("--status", help="Print the status messages too.")] = False,
    count: Count = None,
    seconds: Seconds = None,
    as_json: AsJson = False,
    key: Key = None,
    peer_key: PeerKey = None,
    allow_unencrypted: Unencrypted = None,
    config: ConfigFile = None,
) -> None:
    """Print a daemon's results as they come."""
    from boltsight.config import Security, load_config
    from boltsight.formats.wire.results import DETECTIONS, STATUS
    from boltsight.stream.clients import Listener
    from boltsight.stream.sockets import Network, counterpart

    given = {"endpoint": endpoint, "socket": socket, "bind": bind}
    link, security = resolve(
        counterpart(load_config(config).output), Security(), given, key, peer_key, allow_unencrypted
    )
    with Network(security, link) as network, until_stopped(seconds) as going:
        listener, results, was_silent = Listener(network, link), 0, False
        while going() and results != count:
            message, missed = listener.next(0), listener.missed
            if listener.silent_s > _SILENCE_S and not was_silent:
                complain(f"nothing from {link.endpoint} for {_SILENCE_S:g} s: a daemon sends its status every second")
            was_silent = listener.silent_s > _SILENCE_S
            if message is None:
                continue
            topic, body = message
            if missed:
                complain(f"{missed:,} results did not reach this listener")
            results += topic == DETECTIONS
            if topic == STATUS and not status:
                continue
            if as_json:
                print(json.dumps(body), flush=True)
            else:
                _show(topic, body, details)


def _show(topic: bytes, body: dict[str, Any], details: bool) -> None:
    from rich.console import Console

    from boltsight.formats.wire.results import ALARM, DETECTIONS, PASS, parse_result
    from boltsight.report.tables import result_line, result_view
    from boltsight.report.words import alarm_line, pass_line

    if topic == DETECTIONS and details:
        Console().print(result_view(parse_result(body)))
    elif topic == DETECTIONS:
        print(result_line(parse_result(body)), flush=True)
    elif topic in (PASS, ALARM):
        print(printable(pass_line(body) if topic == PASS else alarm_line(body["alarm"])), flush=True)
    else:
        counts = ", ".join(f"{body.get(name)} {name}" for name in ("received", "ok", "error", "dropped", "missed"))
        print(printable(f"{body.get('state')}: {counts}"), flush=True)
