"""`boltsight password`."""

import getpass
import json
import sys
from typing import Annotated

from typer import Argument

from boltsight.errors import InputError


def password(name: Annotated[str, Argument(metavar="NAME", help="Who logs in with it.")]) -> None:
    """Print a line for console.users. The password is asked for, or read from standard input."""
    from boltsight.console.logins import LEAST_LETTERS, hashed

    if not name.strip() or ":" in name or not name.isprintable():
        raise InputError("a name is printable text without a colon")
    word = getpass.getpass() if sys.stdin.isatty() else sys.stdin.readline().rstrip("\r\n")
    if len(word) < LEAST_LETTERS or not word.isprintable():
        raise InputError(f"a password takes at least {LEAST_LETTERS} printable characters")
    if sys.stdin.isatty() and getpass.getpass("Again: ") != word:
        raise InputError("the two passwords differ")
    print(f"{json.dumps(name, ensure_ascii=False)}: {hashed(word)}")
