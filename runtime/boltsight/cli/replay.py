"""`boltsight replay`."""

from typing import TYPE_CHECKING, Annotated, Literal

from typer import Exit, Option

from boltsight.cli.links import Bind, Key, PeerKey, Unencrypted, resolve
from boltsight.cli.options import Scans, settings
from boltsight.cli.terminal import complain
from boltsight.errors import InputError

if TYPE_CHECKING:
    from boltsight.config import Config
    from boltsight.stream.clients import Sender
    from boltsight.stream.playlist import Pacer, Playlist


@settings("read")
def replay(
    paths: Scans,
    config: "Config",
    endpoint: Annotated[str | None, Option("--to", metavar="ENDPOINT", help="[default: the daemon's input]")] = None,
    socket: Annotated[Literal["pub", "push", "req"] | None, Option(help="[default: what fits the input]")] = None,
    bind: Bind = None,
    rate: Annotated[float | None, Option(metavar="HZ", min=1e-6, help="[default: as recorded; scans 1]")] = None,
    loop: Annotated[bool, Option("--loop", help="Start again at the end, until stopped.")] = False,
    timeout: Annotated[float | None, Option(metavar="S", min=0.1, help="Wait no longer for the receiver.")] = None,
    key: Key = None,
    peer_key: PeerKey = None,
    allow_unencrypted: Unencrypted = None,
) -> None:
    """Send scans or recordings as a scanner would."""
    from boltsight.config import Security
    from boltsight.formats.folders import list_scans
    from boltsight.formats.recording import with_their_runs
    from boltsight.stream.clients import Sender
    from boltsight.stream.playlist import Pacer, Playlist
    from boltsight.stream.sockets import Network, counterpart

    given = {"endpoint": endpoint, "socket": socket, "bind": bind}
    link, security = resolve(counterpart(config.input), Security(), given, key, peer_key, allow_unencrypted)
    options = config.read_options()
    scans = [scan for path in paths for scan in list_scans([path], options).scans]  # one given twice is sent twice
    playlist = Playlist(with_their_runs(scans), options, (*config.input.topics, "scan")[0])
    with Network(security, link) as network:
        sender = Sender(network, link, timeout)
        faults = _play(playlist, sender, Pacer(rate, sender.idle, config.inspection.pass_timeout_s), loop)
        sender.finish()
    if faults:
        raise Exit(2)


def _play(playlist: "Playlist", sender: "Sender", pacer: "Pacer", loop: bool) -> int:
    """Returns how many files or frames could not be read."""
    sent, faults = 0, set[str]()
    while True:
        before = sent
        for cue in playlist:
            if isinstance(cue, InputError):
                if str(cue) not in faults:
                    complain(str(cue))
                faults.add(str(cue))
                continue
            if not sent:
                complain(f"waiting for a receiver at {sender.connection.link.endpoint}")
                sender.wait_for_peer()
            pacer.wait_for(cue)
            sender.send(cue.parts)
            sent += 1
        if not loop or sent == before:
            if sent:
                complain(f"sent {sent:,} message{'s' * (sent != 1)}")
            return len(faults)
