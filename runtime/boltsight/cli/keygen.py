"""`boltsight keygen`."""

from pathlib import Path
from typing import Annotated

from typer import Argument


def keygen(name: Annotated[Path, Argument(metavar="NAME", help="Writes NAME.key and NAME.key_secret.")]) -> None:
    """Make a CURVE key pair for a daemon or a client."""
    from boltsight.stream.security import make_keys

    public, secret = make_keys(name)
    print(f"{public}: the public key; give it to the other side")
    print(f"{secret}: the secret key; keep it on this machine")
