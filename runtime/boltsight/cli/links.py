"""The flags of the commands that talk to a daemon, or stand in for one."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

if TYPE_CHECKING:
    from boltsight.config import Config, Link, Security

InputSocket = Annotated[Literal["sub", "pull", "rep"] | None, Option(help="The input's socket type. [default: sub]")]
Bind = Annotated[bool | None, Option("--bind/--connect", help="Whether this side binds the endpoint, or connects.")]
Key = Annotated[Path | None, Option(metavar="FILE", help="This side's .key_secret file, for CURVE.")]
PeerKey = Annotated[Path | None, Option(metavar="FILE", help="The other side's .key file, for CURVE.")]
Unencrypted = Annotated[bool | None, Option("--allow-unencrypted", help="Bind a network address without keys.")]
Count = Annotated[int | None, Option(metavar="N", min=1, help="Stop after this many.")]
Seconds = Annotated[float | None, Option(metavar="S", min=0, help="Stop after this long.")]


def resolve(
    link: "Link",
    security: "Security",
    given: dict[str, Any],
    key: Path | None,
    peer_key: Path | None,
    plain: bool | None,
) -> tuple[Any, "Security"]:
    """`link` and `security` with the flags laid over them. `given` holds an endpoint, a socket and whether to bind."""
    from boltsight.config import Log, Security
    from boltsight.errors import InputError
    from boltsight.stream import logs
    from boltsight.yaml_file import load_yaml

    logs.to_stderr(Log(format="text", level="warning"))
    if bool(key) != bool(peer_key):
        raise InputError("--key and --peer-key go together")
    values = link.model_dump() | {name: value for name, value in given.items() if value is not None}
    if peer_key:
        security = Security(secret_key=key, allowed_keys=(peer_key,) if values["bind"] else ())
        values["server_key"] = None if values["bind"] else peer_key
    return load_yaml(None, type(link), values), security.model_copy(update={"allow_unencrypted": True} if plain else {})


def as_input(config: "Config", *flags: Any) -> "Config":
    """The config of a command that takes the daemon's place. `flags` are those of `resolve`."""
    link, security = resolve(config.input, config.security, *flags)
    return config.model_copy(update={"input": link, "security": security})


@contextmanager
def until_stopped(seconds: float | None) -> Iterator[Callable[[], bool]]:
    """Yields a test for whether to go on. Ctrl-C and SIGTERM end a command between messages, with status 0."""
    deadline = time.monotonic() + (float("inf") if seconds is None else seconds)

    def stop(*_: object) -> None:
        nonlocal deadline
        deadline = 0

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield lambda: time.monotonic() < deadline
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
