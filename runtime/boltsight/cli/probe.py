"""`boltsight probe`."""

import time
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from boltsight.cli.links import Bind, Count, Key, PeerKey, Seconds, Unencrypted, as_input, until_stopped
from boltsight.cli.options import AsJson, ConfigFile
from boltsight.errors import InputError, printable

if TYPE_CHECKING:
    from boltsight.config import Input
    from boltsight.formats.wire.guess import Guess
    from boltsight.formats.wire.header import Part


def probe(
    endpoint: Annotated[str, Argument(metavar="ENDPOINT", help="Where the scanner's messages come from.")],
    socket: Annotated[Literal["sub", "pull", "rep"] | None, Option(help="[default: what the sender accepts]")] = None,
    bind: Bind = None,
    count: Count = 3,
    seconds: Seconds = 10,
    as_json: AsJson = False,
    key: Key = None,
    peer_key: PeerKey = None,
    allow_unencrypted: Unencrypted = None,
    config: ConfigFile = None,
) -> None:
    """Show what a scanner sends, and suggest a config.

    The output is itself YAML. Messages taken from a PUSH or a REQ do not reach any other receiver.
    """
    from boltsight.config import Log, load_config
    from boltsight.stream import logs
    from boltsight.stream.clients import Tap
    from boltsight.stream.sockets import Network

    given = {"endpoint": endpoint, "socket": socket, "bind": bind}
    loaded = as_input(load_config(config), given, key, peer_key, allow_unencrypted)
    # One endpoint can be connected to many times, but bound only once.
    sockets = () if socket or loaded.input.bind else ("sub", "pull", "rep")
    if sockets:
        logs.to_stderr(Log(format="text", level="error"))
    messages, times = list[list["Part"]](), []
    with Network(loaded.security, loaded.input) as network, until_stopped(seconds) as going:
        tap = Tap(network, loaded, sockets)
        while going() and len(messages) != count:
            if parts := tap.next():
                messages.append(parts)
                times.append(time.monotonic())
        if not messages:
            hint = (
                "if the sender connects, pass --bind and --socket" if not loaded.input.bind else "try another --socket"
            )
            raise InputError(
                f"{endpoint}: " + ("a sender is there, but silent" if tap.connected else f"no sender; {hint}")
            )
    rate = (len(times) - 1) / (times[-1] - times[0]) if times[-1] > times[0] else None
    _report(messages, rate, tap.link, as_json)


def _report(messages: list[list["Part"]], rate: float | None, link: "Input", as_json: bool) -> None:
    import json

    import yaml

    from boltsight.formats.wire.guess import guess

    guesses = [guess(parts) for parts in messages]
    seen = [_describe(parts, found) for parts, found in zip(messages, guesses, strict=True)]
    best = next((found for found in reversed(guesses) if found.wire), guesses[-1])
    notes = [best.note] if best.note else []
    if best.frame and not best.frame.units:
        notes.append("the messages do not state their units: add `units: mm` or `units: m`")
    source = {"endpoint": link.endpoint, "socket": link.socket, "bind": link.bind}
    suggestion = {"version": 1, "input": source} | ({"wire": best.wire} if best.wire else {})
    if as_json:
        print(json.dumps({"messages": seen, "rate_hz": rate, "notes": notes, "config": suggestion}))
        return
    lines = ["; ".join(f"{name} {value}" for name, value in message.items()) for message in seen]
    for line in (*lines, *([f"{rate:,.1f} messages a second"] if rate else []), *notes):
        print("#", printable(line))
    print(yaml.safe_dump(suggestion, sort_keys=False), end="")


def _describe(parts: list["Part"], found: "Guess") -> dict[str, Any]:
    import numpy as np

    from boltsight.formats.wire.profiles import ProfileBlock

    seen: dict[str, Any] = {"part_bytes": [len(part) for part in parts[:10]]}
    if not (frame := found.frame):
        return seen | {"part_starts": [repr(bytes(part[:24])) for part in parts[:10]]}
    seen |= {"topic": frame.source, "seq": frame.seq, "units": frame.units, "header_keys": list(frame.header) or None}
    points = frame.points
    if isinstance(frame, ProfileBlock):
        xs, zs = frame.lines(slice(None))
        ys = frame.offset[1] + frame.scale[1] * np.arange(len(zs))[:, None]
        points = np.stack(np.broadcast_arrays(xs, ys, zs), axis=-1).reshape(-1, 3)
    points = points[np.isfinite(points).all(axis=1)]
    seen["points"] = len(points)
    for name, extreme in (("min", np.min), ("max", np.max)) if len(points) else ():
        seen[name] = [float(f"{value:.6g}") for value in extreme(points, axis=0)]
    return {name: value for name, value in seen.items() if value is not None}
